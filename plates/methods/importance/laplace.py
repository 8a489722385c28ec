"""Importance sampling from a fit to the modes, or from the prior, whichever a pilot favours."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from plates.density.density import Density, density_of
from plates.density.held import freedom, unknowns
from plates.density.holding import smallest_holding
from plates.density.peaks import Survey, survey
from plates.errors import NoExactRoute, NotConverged
from plates.evaluation.mentions import sources
from plates.evaluation.problem import Problem
from plates.methods.costs import costs_of
from plates.methods.draws.diagnostics import normalised, pareto_k
from plates.methods.draws.sampler import Draws, Sampler, affordable
from plates.methods.importance.weighting import LikelihoodWeighting
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen
from plates.runtime.progress import Bar

# Each is given for when the method is tried in its turn, and for when it is forced.
_MOST_DIMENSIONS = (40, 120)
_PATIENCE = (20_000, 300_000)  # evaluations of the density in the search for modes
_TALL_STEPS = 30  # of that search, where each evaluation is costly
_PILOT = 1000
_FEW_SWITCHES = 2
_ADAPTATIONS = 5
_LEAST_EFFICIENCY = 0.02  # below which a Markov chain is likely to do better
_BROAD_SHARE, _BROAD_FREEDOM = 0.1, 3.0  # of the draws, from tails heavy enough to cover the posterior's
_BATCH = 4096


@frozen(eq=False)
class _Student:
    share: float
    centre: Array
    root: Array
    freedom: float

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal((count, len(self.centre))) @ self.root.T
        return np.asarray(
            self.centre + normal * np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        )

    def log_density(self, points: Array) -> Array:
        """Times its share."""
        size, half = len(self.centre), self.freedom / 2
        squares = (((points - self.centre) @ np.linalg.inv(self.root).T) ** 2).sum(axis=1)
        scale = math.lgamma(half + size / 2) - math.lgamma(half) - size / 2 * math.log(2 * half * math.pi)
        scale += math.log(self.share) - np.log(np.diag(self.root)).sum()
        return np.asarray(scale - (half + size / 2) * np.log1p(squares / self.freedom))

    def with_tails(self) -> list[_Student]:
        broad = _Student(self.share * _BROAD_SHARE, self.centre, self.root * 1.5, _BROAD_FREEDOM)
        return [replace(self, share=self.share * (1 - _BROAD_SHARE)), broad]


class LaplaceProposal(Sampler):
    """A Student distribution at each mode, moved to the moments of the draws while that helps."""

    independent, chains, first, most = True, 1, 4000, 2**19

    def __init__(self, density: Density, found: Survey, rng: np.random.Generator) -> None:
        self._density, self._rng = density, rng
        if not found.peaks:
            raise NotConverged("no mode of the posterior was found")
        if found.crowded:
            raise NotConverged("the posterior has too many modes to be sure of finding them all")
        self.first = affordable(self.first, density.cost)
        shares = normalised(np.array([peak.log_mass for peak in found.peaks]))
        self._modes = [
            _Student(share, peak.centre, peak.root, 6.0 + 2 * density.layout.size)
            for share, peak in zip(_floored(shares), found.peaks, strict=True)
        ]
        best, self.efficiency = self._modes, 0.0
        for turn in range(_ADAPTATIONS):
            points, logs = self._weighted(max(min(_PILOT, self.first // 3), 30 * density.layout.size))
            worth = efficiency(logs)
            if worth > self.efficiency:
                best, self.efficiency = self._modes, worth
            if worth > 0.6 or not worth or (turn > 1 and self.efficiency < _LEAST_EFFICIENCY / 2):
                break
            self._modes = self._adapted(points, normalised(logs))
        self._modes = best

    def _weighted(self, count: int) -> tuple[Array, Array]:
        parts = [part for mode in self._modes for part in mode.with_tails()]
        counts = self._rng.multinomial(count, [part.share for part in parts])
        points = np.concatenate([part.draw(own, self._rng) for part, own in zip(parts, counts, strict=True)])
        proposed = np.logaddexp.reduce([part.log_density(points) for part in parts], axis=0)
        return points, self._density.log(points) - proposed

    def _adapted(self, points: Array, weights: Array) -> list[_Student]:
        """One step of EM, held back by the old fit as far as the draws are few."""
        logs = np.array([mode.log_density(points) for mode in self._modes])
        claims = np.exp(logs - np.logaddexp.reduce(logs, axis=0)) * weights
        modes = []
        for mode, share, own in zip(self._modes, _floored(claims.sum(axis=1)), claims + 1e-300, strict=True):
            own /= own.sum()
            trust = 1 / (1 + 2 * self._density.layout.size * (own @ own))
            shift = own @ (points - mode.centre)
            offsets = (points - mode.centre - trust * shift) * np.sqrt(own)[:, None]
            spread = trust * offsets.T @ offsets + (1 - trust) * mode.root @ mode.root.T
            try:
                modes.append(
                    _Student(share, mode.centre + trust * shift, np.linalg.cholesky(spread), mode.freedom)
                )
            except np.linalg.LinAlgError:
                modes.append(replace(mode, share=share))
        return modes

    def more(self, length: int, bar: Bar) -> Draws:
        batches = []
        for start in range(0, length, _BATCH):
            batches.append(self._weighted(min(_BATCH, length - start)))
            bar.advance(len(batches[-1][1]))
        points, logs = (np.concatenate(parts) for parts in zip(*batches, strict=True))
        values = {name: array[None] for name, array in self._density.layout.values(points).items()}
        statistics = {"rounded off": self._density.rounded_off(points)[None]}
        return Draws(1, length, values, logs[None], statistics, notes=self._density.notes)

    def review(self, draws: Draws) -> Draws:
        logs, lost = draws.log_weights, draws.statistics["rounded off"]
        if logs is not None and logs.max() > -np.inf and normalised(logs)[lost].sum() > 1e-3:
            return replace(
                draws, complaint="much of the mass is too near the edge of a support for floating point"
            )
        return draws


def _floored(shares: Array) -> Array:
    """A light mode still gets draws enough to be weighed."""
    return np.asarray(0.8 * shares / shares.sum() + 0.2 / len(shares))


def efficiency(log_weights: Array) -> float:
    """The effective share of these draws."""
    if not log_weights.max() > -np.inf:
        return 0.0
    weights = normalised(log_weights)
    return 1 / float(weights @ weights) / len(weights)


def _holding(problem: Problem, forced: bool, most: int) -> list[str] | None:
    """Some variables, few enough for a Hessian, that leave the rest to elimination."""
    declarations = problem.declarations
    smooth = [n for n in unknowns(problem) if not declarations[n].type.has_states]
    if not smooth:
        return None
    try:
        names = smallest_holding(problem, most=most)
        if forced and not names:
            least = min(smooth, key=lambda name: freedom(problem, name))
            names = smallest_holding(problem, least=[least], most=most)
    except NoExactRoute:
        return None
    return names if names and set(names) <= set(smooth) else None


def _switches(problem: Problem, names: list[str]) -> int:
    """The finite unknowns that choose these variables' priors. Each may double the modes, some of them narrow."""
    declarations = problem.declarations
    read = sources(problem.bound.program, [law for name in names if (law := declarations[name].distribution)])
    return sum(
        freedom(problem, n) for n in unknowns(problem) if n in read and declarations[n].type.has_states
    )


def importance_sampler(problem: Problem, rng: np.random.Generator, forced: bool) -> Sampler:
    """Unless `forced`, it is refused if the pilot shows that it would be slow or unsafe."""
    tall = not forced and costs_of(problem).is_tall
    names, fitted = _holding(problem, forced, _MOST_DIMENSIONS[forced or tall]), None
    if names is not None and _switches(problem, names) <= _FEW_SWITCHES:
        density = density_of(problem, tuple(names))
        patience = _TALL_STEPS * (density.layout.size**2 + 100) if tall else _PATIENCE[forced]
        if not (found := survey(density, patience)).agreed and tall:
            raise NotConverged("the posterior has several modes, so its few starts may have missed the best")
        fitted = LaplaceProposal(density, found, rng)
        if fitted.efficiency > 10 * _LEAST_EFFICIENCY:
            return fitted
    if tall:
        raise NotConverged("the posterior is far from Gaussian, and its draws cost too much to waste")
    weighting = LikelihoodWeighting(problem, names, rng)
    logs = weighting.pilot(_PILOT)
    worth = efficiency(logs)
    if fitted and fitted.efficiency > max(worth, 0 if forced else _LEAST_EFFICIENCY):
        return fitted
    if forced or (worth * len(logs) > _LEAST_EFFICIENCY * _PILOT and pareto_k(normalised(logs)) < 1):
        return weighting
    raise NotConverged("a pilot's weights fell on too few draws")
