"""A synthetic scan that the code draws, to try a model with no download."""
