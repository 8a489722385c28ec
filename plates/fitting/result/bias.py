"""How far the error of Laplace's method has moved a fit's params: Newton's step for the next term of its series."""

from __future__ import annotations

import numpy as np

from plates.fitting.chunk import QUADRATURE_REACH
from plates.fitting.laplace.chunk import LaplaceChunk
from plates.fitting.result.information import covariance_root
from plates.fitting.search import Search
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_STEP = 1e-3  # of a difference, in standard errors
_SLIGHT, _FAR = 0.02, 0.1  # shares of a param: too little to matter, and too much for one term to mend


@frozen
class Bias:
    """`theta` and `log_likelihood` have it taken out, which is of use only if it is `mended`."""

    cells: Array  # that it has moved by more than their standard error
    mended: bool
    theta: Array
    log_likelihood: float


@np.errstate(all="ignore")
def bias_of(search: Search) -> Bias | None:
    """None unless the search has found a maximum, and the bias matters."""
    run, objective, rows = search.best, search.objective, search.in_memory
    if run is None or not run.ending.converged or run.ending.deviations is None:
        return None
    point, scale = run.point, objective.observations / rows.observations

    def lacking(step: Array) -> float:
        theta = objective.moved(point, step)
        return scale * sum(
            times * own.next_term(theta) for own, times, _ in rows.chunks if isinstance(own, LaplaceChunk)
        )

    guess = np.where(run.ending.deviations > 0, objective.guessed_deviations(point), 0)
    basis, base = covariance_root(point, guess), lacking(0 * guess)
    slopes = np.array([(lacking(_STEP * direction) - base) / _STEP for direction in basis.T])
    shifts = basis @ slopes
    shares = abs(shifts) / np.where(objective.logged, 1, abs(point.position))
    if not (cells := ~(abs(shifts) <= np.linalg.norm(basis, axis=1)) & ~(shares <= _SLIGHT)).any():
        return None
    moved, added = objective.after(point, shifts), lacking(shifts)
    near = shares[cells & objective.logged].max(initial=0) < _FAR
    as_promised = 0.5 < (moved.value + added - point.value - base) / (slopes @ slopes / 2) < 2
    return Bias(cells, bool(near and as_promised), moved.theta, moved.log_likelihood + added)


def is_within_cubature(search: Search) -> bool:
    chunks = (each.chunk for each in search.in_memory.chunks)
    return all(
        own.widest_group <= QUADRATURE_REACH["cubature"] for own in chunks if isinstance(own, LaplaceChunk)
    )
