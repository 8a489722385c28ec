"""A model as a story, as LaTeX and as coloured text."""
