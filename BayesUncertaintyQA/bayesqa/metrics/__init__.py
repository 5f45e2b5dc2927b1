"""Contours and uncertainty against a reference. Needs numpy and scipy, never torch. Start at `comparison.compare`."""
