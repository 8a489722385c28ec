"""Example models, installed with the package."""
