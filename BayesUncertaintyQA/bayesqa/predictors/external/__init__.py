"""Predictions that other software made: nnU-Net's output, probability images and contour sets. No torch."""
