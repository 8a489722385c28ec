"""Layout of small figures, and of any with crossed plates, slices or pins, on a grid."""
