"""From a problem to its factors."""
