"""Vectorised evaluation of a checked program's expressions."""
