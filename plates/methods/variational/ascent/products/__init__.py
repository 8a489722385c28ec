"""Noise about sums of products of Gaussian unknowns, as in a factorisation. Begin with `squares`."""
