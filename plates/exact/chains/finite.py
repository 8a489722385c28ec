"""Eliminating a chain of finite variables: forward-backward, Viterbi and path sampling (Rabiner, 1989).

A state is the joint state of the chain's variables at one time. A transition is a table over the
oldest state, the rest of the window, and the new state; times with the same table are of one kind.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.chains import finite_kernels as kernels
from plates.exact.chains.chain import Chain, Link
from plates.exact.factors.factor import Factor, origins, spread
from plates.exact.steps.belief import Belief
from plates.exact.steps.exponentials import scale_in_place
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.runtime.arrays import Array, broadcast_shapes
from plates.runtime.frozen import frozen

_MOST_SHARED = 16  # tables whose combinations are told apart by a bit each
_LISTED_COST = 16  # of a move that is looked up, in moves of a whole table


class _Moves(NamedTuple):
    """The possible transitions, as the kernels list them."""

    firsts: Array = np.zeros(0, np.intp)
    targets: Array = np.zeros(0, np.intp)
    steps: Array = np.zeros(0)

    @staticmethod
    def of(transitions: Array) -> _Moves:
        rows = transitions.mT.reshape(-1, transitions.shape[-1])
        possible = rows > -np.inf
        firsts = np.append(0, np.cumsum(possible.sum(axis=1)))
        return _Moves(firsts, np.flatnonzero(possible) % rows.shape[1], rows[possible])


@frozen
class _Sweep:
    """The backward pass for one state of the neighbours."""

    unary: Array
    transitions: Array
    sums: Array
    tops: Array
    in_logs: bool
    moves: _Moves = _Moves()


@dataclass
class _Swept:
    """The sweeps of one run, which can be made again from its factors once their room has been reused."""

    factors: Mapping[Outline, Factor]
    sweeps: list[_Sweep]


class FiniteChainStep(Step):
    """For a factor in `pooled`, the belief may be the mean over its instances."""

    def __init__(self, chain: Chain, maximise: bool, pooled: Collection[Outline]) -> None:
        self.chain, self.variables, self.maximise = chain, chain.variables, maximise
        self._pooled = {link.factor for link in chain.links if link.factor in pooled}
        self.inputs = [link.factor for link in chain.links]
        self._outer = tuple(ref.size for ref in chain.axes)
        self._now, self._window = chain.window([0]), chain.window(range(chain.reach, -1, -1))
        self._states = math.prod(ref.size for ref in self._now)
        self._afford(chain.length, chain.reach)
        self._afford(1, chain.reach + 1)
        self._rests = self._states ** (chain.reach - 1)
        self._sizes = self._rests, self._states
        self._operations = chain.length * self._rests * self._states * (10 + self._states)
        self._positions = {link: self._positions_of(link) for link in chain.links}
        self._lagged = [link for link in chain.links if link.reach]
        self._which, self._kinds = self._kinds_of_transition()
        self.outputs = [Outline(chain.segments, chain.axes)]

    def _kinds_of_transition(self) -> tuple[Array, dict[Link, Array]]:
        """Which kind each time has, and the kinds that each link is in. With no such links, each time is a kind."""
        chain, links = self.chain, self._lagged
        if len(links) > _MOST_SHARED or not all(
            link.times.distinct and (link.factor.shared or link.factor.count == 1) for link in links
        ):
            self._afford(chain.length, chain.reach + 1)
            return np.arange(chain.length, dtype=np.int32), {}
        codes = np.zeros(chain.length, np.uint16)
        for bit, link in enumerate(links):
            codes[picks.as_index(link.times.pick)] += 1 << bit
        present = np.flatnonzero(np.bincount(codes)) if len(links) > 2 else np.arange(1 << len(links))
        which = np.searchsorted(present, codes) if len(links) > 2 else codes
        return which.astype(np.int32), {link: (present >> bit) & 1 == 1 for bit, link in enumerate(links)}

    def forward(self, numbers: RunValues) -> _Swept:
        sweeps, logs = self._sweep_back(numbers.factors)
        numbers.factors[self.outputs[0]] = Factor(self.chain.segments, self.chain.axes, logs)
        return _Swept(numbers.factors, sweeps)

    def _sweep_back(self, factors: Mapping[Outline, Factor]) -> tuple[list[_Sweep], Array]:
        """A sweep for each state of the neighbours, and each segment's log sum."""
        unary, transitions = self._unary(factors), self._transitions(factors)
        logs = np.zeros((*self._outer, self.chain.segments))
        states = product(*map(range, self._outer))
        return [self._sweep(factors, _at(unary, at), _at(transitions, at), logs[at]) for at in states], logs

    def _afford(self, count: int, lags: int) -> None:
        cells = math.exp(min(lags * math.log(self._states), 700)) * count * math.prod(map(float, self._outer))
        self.chain.budget.afford(cells, lambda: origins([*self._now, *self.chain.axes]))

    def _positions_of(self, link: Link) -> tuple[int, ...]:
        refs = [*self.chain.axes, *(self._window if link.reach else self._now)]
        return tuple(refs.index(link.refs[ref]) for ref in link.factor.axes)

    def _aligned(self, link: Link, log: Array) -> Array:
        return spread(
            log, self._positions[link], len(self._outer) + len(self._window if link.reach else self._now)
        )

    def _unary(self, factors: Mapping[Outline, Factor]) -> Array:
        """(*neighbours, states, time)"""
        chain, front = self.chain, len(self._outer)
        tables = {link: factors[link.factor].log for link in chain.links if not link.reach}
        links = [link for link, log in tables.items() if log.size > 1 or log.any()]
        logs = [self._aligned(link, tables[link]) for link in links]
        shape = (
            *broadcast_shapes((1,) * front, *(log.shape[:front] for log in logs)),
            *(r.size for r in self._now),
            chain.length,
        )
        whole = [
            log for link, log in zip(links, logs, strict=True) if link.times.identity and log.shape == shape
        ]
        total = whole[0].astype(float, order="C") if whole else np.zeros(shape)
        for link, log in zip(links, logs, strict=True):
            if whole and log is whole[0]:
                continue
            if link.times.distinct:
                total[..., picks.as_index(link.times.pick)] += log
            else:
                total += link.times.sum(log, log.ndim - 1)
        return total.reshape(*shape[:front], self._states, chain.length)

    def _transitions(self, factors: Mapping[Outline, Factor]) -> Array:
        """(*neighbours, kinds, rest, new, oldest)"""
        logs = []
        for link in self._lagged:
            log = factors[link.factor].log
            if self._kinds:
                logs.append(np.where(self._kinds[link], self._aligned(link, log), 0.0))
            else:
                logs.append(self._aligned(link, link.times.sum(log, log.ndim - 1)))
        total = sum(logs[1:], logs[0])
        outer, kinds = total.shape[: len(self._outer)], total.shape[-1] if self._kinds else self.chain.length
        total = np.broadcast_to(total, (*outer, *(ref.size for ref in self._window), kinds))
        total = total.reshape(*outer, self._states, self._rests, self._states, kinds)
        return np.ascontiguousarray(np.swapaxes(total, -1, -4), float)

    def _scaled(self, unary: Array, transitions: Array) -> tuple[Array, Array]:
        """Exponentiates `unary` in place. Gives the same of the transitions, and each segment's log scale."""
        peaks, rows = scale_in_place(unary), transitions.reshape(len(transitions), -1)
        # numpy is slow along many short rows, as when inputs give each step its own transitions.
        kind_peaks = rows.T.copy().max(axis=0) if len(rows) > rows.shape[1] else rows.max(axis=1)
        if alike := np.ptp(kind_peaks) < 3:  # one scale then serves all, and need not be looked up
            kind_peaks[:] = kind_peaks.max()
        peaks += kind_peaks[0 if alike else self._which]
        return np.exp(transitions - kind_peaks[:, None, None, None]), self.chain.by_segment(peaks)

    def _sweep(
        self, factors: Mapping[Outline, Factor], unary: Array, transitions: Array, logs: Array
    ) -> _Sweep:
        chain, sparse = self.chain, self._is_sparse(transitions)
        sums, tops = np.empty((chain.length, *self._sizes)), np.empty(chain.length)
        if not (self.maximise or sparse):
            scaled = unary.copy() if self._outer else unary
            scaled_transitions, taken = self._scaled(scaled, transitions)
            arrays = (scaled, scaled_transitions, self._which, chain.starts, sums, tops, logs)
            if np.isfinite(taken.sum()) and kernels.backward(self._operations, *self._sizes, *arrays):
                logs += taken
                return _Sweep(scaled, scaled_transitions, sums, tops, False)
            unary = self._unary(factors) if scaled is unary else unary  # it was scaled in place
        listed = sparse or not self.maximise
        moves = _Moves.of(transitions) if listed else _Moves()
        whole = transitions[:0] if listed else transitions  # listed moves need no extremes
        kernels.backward_in_logs(
            2 * self._operations,
            *self._sizes,
            unary,
            transitions,
            self._which,
            chain.starts,
            sums,
            tops,
            logs,
            whole.min(axis=-1),
            whole.max(axis=-1),
            *moves,
            listed,
            self.maximise,
        )
        return _Sweep(unary, transitions, sums, tops, True, moves)

    def _is_sparse(self, transitions: Array) -> bool:
        if self._states <= 2 * _LISTED_COST:
            return False
        shares = (transitions > -np.inf).mean(axis=(1, 2, 3))
        return bool(shares[self._which].mean() * _LISTED_COST < 1)

    def reverse(
        self, kept: _Swept, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        sweeps = kept.sweeps = kept.sweeps or self._sweep_back(kept.factors)[0]
        chain, states = self.chain, self._states
        links = [link for link in chain.links if link.factor in wanted]
        lagged = [link for link in links if link.reach]
        pooling = bool(self._kinds) and all(link.factor in self._pooled for link in lagged)
        slots = (
            self._which[:0]
            if not lagged
            else self._which
            if pooling
            else np.arange(chain.length, dtype=np.int32)
        )
        count = len(sweeps[0].transitions) if pooling or not lagged else chain.length
        self._afford(count, chain.reach + 1)
        spent = pooling and bool(lagged) and not self._outer  # totals are asked for once, so save the room
        singles = sweeps[0].unary if spent else np.empty((*self._outer, states, chain.length))
        pairs = np.zeros((*self._outer, count, self._rests, states, states))
        weights = np.broadcast_to(beliefs[0].weights[0], (*self._outer, chain.segments))
        for state, sweep in zip(product(*map(range, self._outer)), sweeps, strict=True):
            arrays = (
                *self._sizes,
                sweep.unary,
                self._which,
                chain.starts,
                sweep.sums,
                sweep.tops,
            )
            kernels.forward(
                2 * self._operations,
                *arrays,
                sweep.in_logs,
                sweep.transitions if sweep.in_logs else np.ascontiguousarray(sweep.transitions.mT),
                *sweep.moves,
                weights[state].astype(float),
                singles[state],
                slots,
                pairs[state],
            )
            if lagged and not sweep.in_logs:
                pairs[state] *= (
                    sweep.transitions if pooling or not self._kinds else sweep.transitions[self._which]
                )
        if spent:
            kept.sweeps = []
        singles = singles.reshape(1, *self._outer, *(ref.size for ref in self._now), chain.length)
        pairs = np.swapaxes(pairs, -1, -4).reshape(
            1, *self._outer, *(ref.size for ref in self._window), count
        )
        found = {}
        for link in links:
            table = pairs if link.reach else singles
            if link.reach and pooling:
                table = table[..., self._kinds[link]].sum(axis=-1, keepdims=True) / link.factor.count
            found[link.factor] = Belief(table).onto(link.factor, self._positions[link], link.times.pick)
        return found

    def choose(self, kept: _Swept, assignment: Choices) -> None:
        if assignment.rng is None and not self.maximise:
            return
        sweeps = kept.sweeps = kept.sweeps or self._sweep_back(kept.factors)[0]
        chain = self.chain
        numbers = np.arange(len(sweeps)).reshape(*self._outer, 1)
        chosen = np.broadcast_to(
            assignment.at_states(numbers, chain.axes), (assignment.draws, chain.segments)
        )
        paths = np.zeros((assignment.draws, chain.length), np.intp)
        for number in np.unique(chosen):
            sweep, rows = sweeps[number], np.flatnonzero((chosen == number).any(axis=1))
            drawn = np.zeros((len(rows), chain.length), np.intp)
            uniforms = np.zeros((0, 0)) if assignment.rng is None else assignment.rng.random(drawn.shape)
            arrays = (*self._sizes, sweep.unary, sweep.transitions, self._which, chain.starts, sweep.sums)
            kernels.choose_paths(3 * drawn.size * self._states, *arrays, sweep.in_logs, uniforms, drawn)
            if len(sweeps) == 1:
                paths = drawn
            else:
                paths[rows] = np.where(
                    picks.take(chosen[rows] == number, chain.segment_of, 1), drawn, paths[rows]
                )
        digits = [paths] if len(self._now) == 1 else np.unravel_index(paths, [ref.size for ref in self._now])
        for variable, states in zip(self.variables, digits, strict=True):
            assignment.write(variable, chain.elements, states)


def _at(array: Array, state: tuple[int, ...]) -> Array:
    """The entry for one state of the neighbours, along whose axes the array may be shared."""
    return array[tuple(min(index, length - 1) for index, length in zip(state, array.shape, strict=False))]
