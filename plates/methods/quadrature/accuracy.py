"""How far an integral can be trusted: by the coarser grids' answers, and by what its tails still add."""

from __future__ import annotations

import numpy as np

from plates.answers.distributions.draws import Empirical, Tabulated, without_moments
from plates.answers.distributions.laws import Finite, Law
from plates.methods.quadrature.integrals import Integral
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

ROUNDING = 1e-10  # error in a probability that no comparison of grids would show
_DIVERGES = 0.5  # of one shell's part in a moment to the part of the shell within it
_UNSETTLED = 0.02  # of a moment, that may lie beyond the grid before it is not reported
_WATCHED = 3  # elements whose distribution function is compared between grids


@frozen(eq=False)
class Accuracy:
    """`error` is for each mean or probability. The others are the worst errors, relative to the spread."""

    law: Law
    error: Array
    from_step: float
    from_tails: float = 0.0


@np.errstate(all="ignore")
def accuracy(integral: Integral, lost: float, spread: bool = True) -> Accuracy:
    """`lost` is mass that the grid lacks. Without `spread`, only the mean matters."""
    law = integral.law
    if isinstance(law, Finite):
        gaps = [np.abs(law.probs - other.probs) for other in integral.coarser if isinstance(other, Finite)]
        error = np.max([np.zeros(law.probs.shape), *gaps], axis=0) + integral.doubt + lost + ROUNDING
        return Accuracy(law, error, float(error.max(initial=0)))
    mean, variance = law.mean(), law.variance()
    (mean_tail, no_mean), (variance_tail, no_variance) = _tails(integral, mean)
    no_variance = no_variance | no_mean | ~(variance_tail <= _UNSETTLED * variance) | ~np.isfinite(variance)
    scale = sd = np.sqrt(variance)
    if no_variance.any():
        scale = np.where(no_variance, law.quantile(0.84) - law.quantile(0.16), sd)
    no_mean = no_mean | ~np.isfinite(mean) | (no_variance & (mean_tail > _UNSETTLED * (scale + np.abs(mean))))
    floor = 100 * ROUNDING * scale + 1e-14 * np.abs(mean)

    def worst(errors: Array, ignored: Array) -> float:
        return float(
            np.nan_to_num(np.where(ignored | (errors <= floor), 0, errors / scale), nan=1).max(initial=0)
        )

    zero = np.zeros(mean.shape)
    gap = np.max([zero, *(np.abs(other.mean() - mean) for other in integral.coarser)], axis=0)
    gap += (lost + integral.doubt) * scale
    from_step, from_tails = worst(gap, no_mean), worst(mean_tail, no_mean)
    if spread:
        gaps = [np.abs(np.sqrt(other.variance()) - sd) for other in integral.coarser]
        from_step = max(from_step, worst(np.max([zero, *gaps], axis=0), no_variance), _cdf_gap(integral) / 10)
        from_tails = max(from_tails, worst(variance_tail / (2 * sd), no_variance))
    if (no_variance if spread else no_mean | (sd <= floor)).any():
        # A deeper grid may yet show that the tails die away, or that the value can change.
        from_tails = np.inf
    error = np.where(no_mean, np.inf, gap + mean_tail + floor)
    return Accuracy(without_moments(law, no_mean, no_variance), error, from_step, from_tails)


def _tails(integral: Integral, mean: Array) -> list[tuple[Array, Array]]:
    """For the mean and the variance: what lies beyond the grid if the shells go on shrinking, and where they do not."""
    if len(integral.shells) < 2:
        return [(np.zeros(mean.shape), np.zeros(mean.shape, bool))] * 2
    found, centre = [], np.nan_to_num(mean, posinf=0.0, neginf=0.0)
    (inner, first), (outer, second) = integral.shells
    near, far = (law.variance() + (law.mean() - centre) ** 2 for law in (first, second))
    for power in (0.5, 1.0):
        part = outer * far**power
        ratio = np.nan_to_num(part / (inner * near**power), nan=0.0)
        diverges = (ratio > _DIVERGES) & (part > (1e-10 * np.abs(centre)) ** (2 * power)) | np.isinf(part) & (
            power == 1
        )
        # None if each node lacks a variance.
        beyond = np.nan_to_num(part * np.minimum(2 * ratio, 1), posinf=0.0)
        found.append((beyond, diverges))
    return found


def _cdf_gap(integral: Integral) -> float:
    law = integral.law
    if not isinstance(law, Tabulated) or not law.values.size:
        return 0.0
    flat = [
        Tabulated(own.values.reshape(len(own.values), -1)[:, :_WATCHED], own.nodes)
        for own in (law, *integral.coarser)
        if isinstance(own, Tabulated) and len(own.values)
    ]
    limits = [Empirical(flat[0].values, flat[0].weights).quantile(q) for q in (0.1, 0.6)]
    return max(float(np.ptp([own.cdf(limit) for own in flat], axis=0).max()) for limit in limits)
