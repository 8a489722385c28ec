"""A model's params as one vector."""
