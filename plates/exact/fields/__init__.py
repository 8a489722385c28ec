"""Finite variables too tangled to eliminate: minimum cuts, message passing, and branch and bound."""
