"""Learning the arcs of a network."""
