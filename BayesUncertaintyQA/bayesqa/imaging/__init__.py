"""Reading, writing and geometry. Needs SimpleITK, never torch."""
