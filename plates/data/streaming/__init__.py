"""Tables too large to hold."""
