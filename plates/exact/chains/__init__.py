"""The steps that eliminate a whole chain in one sweep."""
