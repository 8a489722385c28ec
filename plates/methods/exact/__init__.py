"""Answers by elimination alone."""
