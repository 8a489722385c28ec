"""The steps that eliminate a variable element by element, or prepare for that."""
