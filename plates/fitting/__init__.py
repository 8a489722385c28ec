"""Fitting params and learning structure."""
