"""Answers as charts and plots."""
