"""Labeled cases on disk, in the common directory layouts."""
