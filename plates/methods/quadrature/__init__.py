"""Answers from a grid over the few numbers that elimination leaves."""
