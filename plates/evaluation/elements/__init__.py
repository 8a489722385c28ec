"""Which elements of a plate are evaluated together, and in what order."""
