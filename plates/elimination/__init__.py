"""Exact elimination over plates, chains and continuous variables."""
