"""From a figure, which says what to draw, to a scene, which says where."""
