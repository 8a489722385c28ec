"""Variational inference: the nearest simple distribution to a posterior, and a bound on the evidence."""
