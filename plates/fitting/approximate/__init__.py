"""Fits that do not work out the likelihood: by a lower bound, or by sampling."""
