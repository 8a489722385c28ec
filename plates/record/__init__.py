"""Recorded array programs: numpy code runs on `Node`s once, and is then differentiated and replayed."""

from plates.record import numpy_calls  # noqa: F401  (tells nodes what numpy's functions mean)
