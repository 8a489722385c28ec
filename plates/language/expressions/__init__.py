"""Resolving and typing one expression."""
