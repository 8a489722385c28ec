"""From values back to tables and files."""
