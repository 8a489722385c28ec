"""Conditional tables, mutual information and sensitivity: the questions put to finite models."""
