"""Answers from independent draws, weighted or not."""
