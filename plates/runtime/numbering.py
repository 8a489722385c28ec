"""Numbering the distinct keys of a long array."""

import numpy as np

from plates.runtime.arrays import Array


def numbered(keys: Array) -> tuple[Array, Array]:
    """As `np.unique` with the inverse, but whole numbers that are small or in order already are not sorted."""
    if keys.dtype.kind != "i" or keys.min(initial=0) < 0:
        return np.unique(keys, return_inverse=True)
    if keys.max(initial=0) <= 4 * len(keys):
        present = np.bincount(keys) > 0
        return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
    steps = np.diff(keys, prepend=-1)
    if (steps < 0).any():
        return np.unique(keys, return_inverse=True)
    return keys[steps > 0], np.cumsum(steps > 0) - 1
