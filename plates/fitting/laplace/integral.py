"""Laplace's method with its exact gradient (Kristensen and others, 2016), and adaptive Gauss-Hermite quadrature
(Liu and Pierce, 1994) as a correction to it for each group of a few numbers.

The integral depends on the params directly, through the Hessian at the latents' mode, and through the mode itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import logsumexp

from plates.density.held import chunks, possible
from plates.fitting.laplace.integrand import Integrand
from plates.fitting.laplace.sparse import Factors, Pattern
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_MOST_STEPS, _HALVINGS = 100, 50  # of Newton's method
_SETTLED = 1e-11  # a Newton decrement after whose step the mode is exact to rounding
_MOST_HERMITE = 33  # nodes
_MOST_NODES = {1: 1025, 2: 129, 3: _MOST_HERMITE}  # by a group's width
_PROBED_NUMBERS, _NUDGE = 8_000, 0.05  # over all the draws that measure the next term; and their length
_BATCH_CELLS = 2**17  # of the widest term at several nodes, so that it stays in the processor's cache

_Mode = tuple[
    Array, Array, Array, Factors
]  # the latents; and there the groups' logs, the Hessian and its factors


@dataclass
class _Slopes:
    """Of the log integral: by the mode and by the Hessian, and by each param with those two held."""

    mode: Array
    hessian: Array
    params: list[Array]

    def add(self, by_mode: Array, *by_params: Array) -> None:
        """From a batch."""
        self.mode += by_mode.sum(axis=0)
        self.params = [total + more.sum(axis=0) for total, more in zip(self.params, by_params, strict=True)]


@frozen
class _SmallGroups:
    """Those of one width: their numbers as (groups, width), and where in the Hessian their lower triangles are."""

    groups: Array
    members: Array
    places: Array  # (groups, width, width); past the Hessian's end where it has no entry


@cache
def _rule(count: int, width: int) -> tuple[Array, Array]:
    """The nodes for a standard normal, and their log weights over its density's shape. More dimensions get fewer.

    What many Gauss-Hermite nodes miss is a heavy tail or a second peak. So the finest rules are trapezoids in asinh.
    """
    along = (count, count // 2 + 1, 2 * count.bit_length() - 3)[width - 1]
    if count <= _MOST_HERMITE:
        nodes, weights = np.polynomial.hermite_e.hermegauss(along)
        logs = np.log(weights) + nodes**2 / 2
    else:
        reach = math.log(4 * along)
        steps = np.linspace(-reach, reach, along)
        nodes, logs = np.sinh(steps), np.log(np.cosh(steps) * (steps[1] - steps[0]))
    grid = np.indices((along,) * width).reshape(width, -1).T
    return nodes[grid], (logs - math.log(2 * math.pi) / 2)[grid].sum(axis=1)


class Integral:
    """`widest` is the count of numbers in the largest group, and `most_nodes` what a quadrature can afford."""

    def __init__(self, integrand: Integrand, typical: Callable[[Sequence[Array]], Array], reach: int) -> None:
        """`typical` gives latents in the middle of their priors at some params. Groups wider than `reach` get no
        quadrature."""
        self._integrand, self._pattern, self._typical = (
            integrand,
            Pattern(integrand.size, integrand.ends),
            typical,
        )
        self._start: Array | None = None  # the mode at the best params so far
        self._best = -np.inf
        self.dense = len(self._pattern.dense)  # numbers that are all linked to one another
        widths = np.bincount(integrand.groups)
        small = [width for width in range(1, reach + 1) if width in widths]
        self._small = [self._small_groups(widths, width) for width in small]
        self.widest, self.most_nodes = int(widths.max()), _MOST_NODES[small[-1]] if small else 0

    def _small_groups(self, widths: Array, width: int) -> _SmallGroups:
        size, owners, ends = self._integrand.size, self._integrand.groups, self._integrand.ends
        order = np.argsort(owners, kind="stable")
        groups, members = (
            np.flatnonzero(widths == width),
            order[widths[owners[order]] == width].reshape(-1, width),
        )
        places = np.where(np.eye(width), members[..., None], size + ends.shape[1])
        slots, links = np.zeros(size, int), np.flatnonzero(widths[owners[ends[0]]] == width)
        slots[members] = np.arange(members.size).reshape(members.shape)
        places.reshape(-1, width)[slots[ends[0, links]], slots[ends[1, links]] % width] = size + links
        return _SmallGroups(groups, members, places)

    def at(self, params: Sequence[Array], nodes: int) -> tuple[float, list[Array]] | None:
        """Its logarithm and the slopes by the params, which each come as a batch of one. None if there is no mode."""
        integrand, size = self._integrand, self._integrand.size
        if (found := self._mode(params := integrand.factorised.extended(params))) is None:
            return None
        mode, logs, _, factors = found
        log = logs.sum() + (size * math.log(2 * math.pi) - factors.log_determinant) / 2
        variances, covariances = factors.inverse()
        slopes = _Slopes(np.zeros(size), -np.append(variances / 2, covariances), [np.zeros(1)] * len(params))
        at_mode = np.ones(len(logs))  # the weight of each group's log there
        for small in self._small:
            log += self._correction(small, _rule(nodes, small.members.shape[1]), found, params, slopes)
            at_mode[small.groups] = 0
        slopes.add(*integrand.of_logs(mode[None], at_mode[None], *params))
        slopes.add(*integrand.of_hessian(mode[None], slopes.hessian[None], *params))
        through_mode = integrand.of_slope(mode[None], factors.solve(slopes.mode)[None], *params)
        if log > self._best:
            self._start, self._best = mode, log
        total = [own + more for own, more in zip(slopes.params, through_mode, strict=True)]
        return float(log), integrand.factorised.pulled_back(params, total)

    def next_term(self, params: Sequence[Array]) -> float:
        """What Laplace's logarithm lacks, to leading order (Shun and McCullagh, 1995), where quadrature adds nothing.

        Its sums of third and fourth derivatives are means over fixed draws, so it is a smooth function of the params.
        """
        integrand, size = self._integrand, self._integrand.size
        if (found := self._mode(params := integrand.factorised.extended(params))) is None:
            return math.nan
        mode, logs, _, factors = found
        count = min(max(_PROBED_NUMBERS // size, 2), 32)
        noise = np.random.default_rng(0).standard_normal((count, size))
        for small in self._small:
            noise[:, small.members] = 0
        moves, weights = np.array([factors.draw(own) for own in noise]), np.ones((1, len(logs)))
        forth, back = (
            np.vstack([integrand.of_logs((mode + step * move)[None], weights, *params)[0] for move in moves])
            for step in (_NUDGE, -_NUDGE)
        )
        quartic = 3 * (np.vdot(moves, forth - back) + 2 * _NUDGE * np.vdot(noise, noise)) / _NUDGE**3
        skews = (forth + back) / _NUDGE**2
        products = skews @ np.transpose([factors.solve(own) for own in skews])
        alike, unlike = products.trace(), products.sum() - products.trace()
        return float((quartic + alike + 2 * unlike / (count - 1)) / (24 * count))

    def _mode(self, params: Sequence[Array]) -> _Mode | None:
        """From the last best mode; or else from the priors' middle or from zero, the likelier first."""
        if self._start is not None and (found := self._climbed(self._start, params)):
            return found
        typical = self._typical(params[: self._integrand.factorised.count])
        at_zero, there = possible(
            self._integrand.logs(np.array([0 * typical, typical]), *params)[0].sum(axis=1)
        )
        first, second = (typical, 0 * typical) if there > at_zero else (0 * typical, typical)
        return self._climbed(first, params) or self._climbed(second, params)

    def _climbed(self, latents: Array, params: Sequence[Array]) -> _Mode | None:
        """By Newton's method, in which each group has a step length of its own."""
        integrand, size, settled = self._integrand, len(latents), False
        factorised: tuple[Array, Factors] | None = None  # the last Hessian, which stays if all is normal
        for _ in range(_MOST_STEPS):
            logs, slope, hessian = (each[0] for each in integrand.local(latents[None], *params))
            if not np.isfinite(logs.sum() + slope.sum() + hessian.sum()):
                return None
            if factorised is None or not np.array_equal(hessian, factorised[0]):
                factorised = hessian, Factors(self._pattern, hessian[:size], hessian[size:])
            factors = factorised[1]
            if settled:
                return (latents, logs, hessian, factors) if factors.definite else None
            step = factors.solve(slope)
            promised = np.bincount(integrand.groups, slope * step, len(logs))
            settled, lengths = promised.max() < _SETTLED, np.ones(len(logs))
            doubtful = promised > 1e-6 + 1e-12 * abs(logs)  # a smaller gain would be lost in rounding
            for _ in range(_HALVINGS if doubtful.any() else 0):
                trial = integrand.logs((latents + lengths[integrand.groups] * step)[None], *params)[0][0]
                doubtful &= ~(possible(trial) > logs + 0.1 * lengths * promised)
                if not doubtful.any():
                    break
                lengths[doubtful] /= 2
            if doubtful.any():
                return None
            latents = latents + lengths[integrand.groups] * step
        return None

    def _correction(
        self,
        small: _SmallGroups,
        rule: tuple[Array, Array],
        found: _Mode,
        params: Sequence[Array],
        slopes: _Slopes,
    ) -> float:
        """What quadrature adds to Laplace's logarithm for these groups. It puts their part of the `slopes` right."""
        integrand, (nodes, log_weights), (mode, logs, hessian, _) = self._integrand, rule, found
        root = np.linalg.inv(
            np.linalg.cholesky(np.append(hessian, 0.0)[small.places])
        ).mT  # of the covariance
        batches = chunks(len(nodes), max(_BATCH_CELLS // integrand.widest, 1))

        def points(batch: slice) -> Array:
            moved = np.tile(mode, (len(nodes[batch]), 1))
            moved[:, small.members] += np.tensordot(nodes[batch], root, (1, 2))
            return moved

        heights = np.vstack([integrand.logs(points(batch), *params)[0][:, small.groups] for batch in batches])
        heights = possible(heights) - logs[small.groups] + log_weights[:, None]
        corrections, by_root = logsumexp(heights, axis=0), np.zeros_like(root)
        for batch in batches:
            weights = np.zeros((len(nodes[batch]), len(logs)))
            weights[:, small.groups] = np.exp(heights[batch] - corrections)
            at = np.where(weights[:, integrand.groups] > 0, points(batch), mode)  # far nodes may overflow
            by_latents, *by_params = integrand.of_logs(at, weights, *params)
            slopes.add(by_latents, *by_params)
            by_root += np.tensordot(by_latents[:, small.members], nodes[batch], (0, 0))
        # Back through the Cholesky factor (Murray, 2016). A link stands for two entries of the Hessian.
        half = np.tri(root.shape[-1]) - np.eye(root.shape[-1]) / 2
        by_hessian = -root @ (half * (by_root.mT @ root)) @ root.mT
        present = small.places < len(hessian)
        slopes.hessian[small.places[present]] += (half * (by_hessian + by_hessian.mT))[present]
        return float(corrections.sum())
