"""Finite variables too tangled to eliminate: cuts, messages, and branch and bound.

`maximum` and `propagation` are the ways in. Both turn factors into a `field`, which the other modules work on.
"""
