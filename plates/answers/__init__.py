"""What queries return."""
