"""Organ terminology: the organ table and the parser of structure names."""
