"""Sources of predictions. Importing this package does not load torch."""
