"""A model for people to read: as a story, as formulas in text or LaTeX, and as coloured text."""
