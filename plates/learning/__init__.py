"""Fitting parameters and learning structure."""
