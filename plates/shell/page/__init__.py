"""A model in a browser: the live page, and the report."""
