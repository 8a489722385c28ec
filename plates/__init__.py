"""Probabilistic programming in plate notation."""
