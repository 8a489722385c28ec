"""Reparameterised gradients of the bound, for any model whose density can be recorded."""
