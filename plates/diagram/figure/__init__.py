"""What a diagram shows, before anything has a position."""
