"""From statements to a checked program."""
