"""The ways to compute a posterior, and the registry that chooses among them."""
