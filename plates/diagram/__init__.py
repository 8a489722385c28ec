"""Plate diagrams: layout, scene and writers."""
