"""Variables whose factors reach a fixed way back along their plate, laid out for one sweep.

The plate falls into segments, the sequences, which no factor joins. Every other variable in the
factors must be the same throughout a segment.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors.factor import Ref, Variable
from plates.exact.factors.grouping import Grouping
from plates.exact.steps.bucket import Blocked, Neighbourhood
from plates.exact.steps.outline import Outline
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen

_MOST_LAG_PATTERNS = 64  # a factor with more is no chain's


class UnevenLags(Exception):
    """A factor's instances look back by different amounts, so it must be divided by `labels` first."""

    def __init__(self, factor: Outline, labels: Array) -> None:
        self.factor, self.labels = factor, labels


@frozen(eq=False)
class Link:
    """A factor of the chain: each instance belongs to the latest element that it touches."""

    factor: Outline
    times: Grouping
    segments: Grouping
    refs: dict[Ref, Ref]  # to a neighbour, or for the chain's own variables to Ref(variable, lag)
    reach: int  # its greatest lag


class Chain:
    def __init__(self, variables: Sequence[Variable], factors: Sequence[Outline], budget: Budget) -> None:
        self.variables, self.length, self.budget = variables, variables[0].count, budget
        timed = [(factor, *_lags(factor, variables)) for factor in factors]
        stride = math.gcd(*(lag for _, _, lags in timed for lag in lags.values()))
        if not stride:
            raise Blocked()
        # Chains that are interleaved, as when a plate is nested in time, are put end to end.
        self.elements: Pick = range(self.length)
        if stride > 1:
            self.elements = np.argsort(np.arange(self.length) % stride, kind="stable")
            times = np.argsort(self.elements)
            timed = [
                (f, picks.narrow(times, at), {r: lag // stride for r, lag in lags.items()})
                for f, at, lags in timed
            ]
        self.reach = max(lag for _, _, lags in timed for lag in lags.values())
        self.starts = np.ones(self.length, bool)
        for _, at, lags in timed:
            if reach := max(lags.values()):
                self.starts &= ~_joined(self.length, at, reach)
        self.segments = int(np.count_nonzero(self.starts))
        self.segment_of: Pick = 0 if self.segments == 1 else picks.simplest(np.cumsum(self.starts) - 1)
        grouped = [
            (f, Grouping(picks.narrow(self.segment_of, at), f.count, self.segments)) for f, at, _ in timed
        ]
        around = Neighbourhood(variables, grouped)
        named = {neighbour: neighbour.ref() for neighbour in around.neighbours}
        self.neighbours = list(dict.fromkeys(named.values()))
        self.axes = tuple(ref for ref in self.neighbours if ref.variable.finite)
        self.links = [
            Link(
                factor,
                Grouping(at, factor.count, self.length),
                segments,
                {
                    r: Ref(r.variable, lags[r]) if r in lags else named[around.links[factor][r]]
                    for r in factor.refs
                },
                max(lags.values()),
            )
            for (factor, at, lags), (_, segments) in zip(timed, grouped, strict=True)
        ]

    def window(self, lags: Sequence[int]) -> list[Ref]:
        return [Ref(variable, lag) for lag in lags for variable in self.variables]

    def by_segment(self, array: Array) -> Array:
        """Totals of an array whose last axis is time."""
        return Grouping(self.segment_of, self.length, self.segments).sum(array, array.ndim - 1)


def _joined(length: int, times: Pick, reach: int) -> Array:
    """Which elements are tied to the one before by a factor that looks `reach` back from these times."""
    joined, width = np.zeros(length, bool), 1
    joined[picks.as_index(times)] = True
    while step := min(width, reach - width):
        joined[:-step] |= joined[step:]
        width += step
    return joined


def _lags(factor: Outline, own: Collection[Variable]) -> tuple[Pick, dict[Ref, int]]:
    """The latest element that each instance touches, and how far behind it each reference is."""
    refs = list(dict.fromkeys(ref for ref in factor.refs if ref.variable in own))
    if len(refs) == 1:
        return refs[0].pick, {refs[0]: 0}
    if all(isinstance(ref.pick, range) for ref in refs) or all(isinstance(ref.pick, int) for ref in refs):
        firsts = {ref: ref.pick.start if isinstance(ref.pick, range) else int(ref.pick) for ref in refs}
        latest = max(refs, key=firsts.__getitem__)
        return latest.pick, {ref: firsts[latest] - first for ref, first in firsts.items()}
    touched = [picks.as_array(ref.pick, factor.count) for ref in refs]
    times = np.maximum.reduce(touched)
    lags = [times - atoms for atoms in touched]
    if any((lag != lag[0]).any() for lag in lags):
        labels = picks.combined_labels(lags)
        if len(np.unique(labels)) > _MOST_LAG_PATTERNS:
            raise Blocked(*dict.fromkeys(ref.variable for ref in refs))
        raise UnevenLags(factor, labels)
    return picks.simplest(times), {ref: int(lag[0]) for ref, lag in zip(refs, lags, strict=True)}
