"""Readers and writers for other tools' network files."""
