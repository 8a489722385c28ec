"""Closed-form updates, for models in which each unknown is conjugate once the others are known."""
