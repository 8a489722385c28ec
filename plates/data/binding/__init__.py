"""From tables to the values of a program's declarations."""
