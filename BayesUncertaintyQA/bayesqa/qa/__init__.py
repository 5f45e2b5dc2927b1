"""Quality assurance of contours. Nothing in this package imports torch."""
