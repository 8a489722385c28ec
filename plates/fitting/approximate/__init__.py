"""Fits whose hidden variables cannot be summed out as they stand: under ceilings, by a lower bound, or by sampling."""
