"""Gradients, Jacobians and Hessians of a record."""
