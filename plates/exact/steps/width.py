"""Quick proofs that every elimination order needs a huge table, so that none need be looked for.

They are lower bounds on treewidth (Bodlaender and Koster, 2011), of a graph whose edges are (2, edges).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.factors.factor import Variable
from plates.exact.steps.outline import Outline
from plates.runtime.arrays import Array

_REGIONS = 4  # times the width that is to be shown
_GROWTH = 80  # the most atoms of one region


def is_wider(variables: Sequence[Variable], factors: Iterable[Outline], width: int) -> bool:
    """Whether eliminating these finite variables must join more than `width` of their unknown atoms."""
    firsts = dict(zip(variables, itertools.accumulate([0, *(v.count for v in variables)]), strict=False))
    known = np.concatenate([np.zeros(v.count, bool) if v.known is None else v.known for v in variables])
    pairs = [np.zeros((2, 0), np.intp)]
    for factor in factors:
        atoms = [
            firsts[r.variable] + picks.as_array(r.pick, factor.count)
            for r in factor.axes
            if r.variable in firsts
        ]
        pairs += [
            np.array([np.minimum(*pair), np.maximum(*pair)]) for pair in itertools.combinations(atoms, 2)
        ]
    edges = np.concatenate(pairs, axis=1)
    edges = edges.compress(~known[edges[0]] & ~known[edges[1]] & (edges[0] < edges[1]), axis=1)
    return edges.size >= width**2 and (
        _has_grid(edges, len(known), width) or _has_dense_minor(edges, len(known), width)
    )


def _has_grid(edges: Array, count: int, side: int) -> bool:
    """A square whose rows and columns are the two commonest distances between neighbours' numbers."""
    distances = edges[1] - edges[0]
    short, long = np.sort(np.argsort(np.bincount(distances, minlength=3))[-2:])
    corners = np.ones(count, bool)
    for distance in short, long:
        corners &= np.bincount(edges[0, distances == distance], minlength=count) > 0
    for distance in [short] * (side - 1) + [long] * (side - 1):
        corners[: count - distance] &= corners[distance:].copy()
        corners[count - distance :] = False
    return bool(0 < short * side <= long and corners.any())


def _has_dense_minor(edges: Array, count: int, width: int) -> bool:
    """Regions grow evenly from scattered atoms. A graph of them has fewer edges for each node than the treewidth."""
    regions, size, rng = np.full(count, -1), min(_REGIONS * width, count), np.random.default_rng(0)
    regions[rng.choice(count, size, replace=False)] = np.arange(size)
    inner, outer = np.concatenate([edges, edges[::-1]], axis=1)[:, rng.permutation(edges.size)]
    for _ in range(min(2 * count // size, _GROWTH)):
        spreading, taken = (regions[inner] >= 0) & (regions[outer] < 0), np.full(size, -1)
        taken[regions[inner[spreading]]] = outer[spreading]
        regions[taken[taken >= 0]] = np.flatnonzero(taken >= 0)
    low, high = np.sort(regions[edges], axis=0)
    return len(np.unique((low * size + high)[(low >= 0) & (low < high)])) >= width * size
