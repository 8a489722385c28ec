"""Variable elimination over finite tables."""
