"""Sampling and quadrature over what elimination leaves."""
