"""Where a fit starts from."""
