"""Summing out continuous latents that have no closed form, by Laplace's method or adaptive quadrature."""
