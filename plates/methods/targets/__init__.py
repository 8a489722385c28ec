"""What a query asks about, and what it is given."""
