"""Eliminating a chain of Gaussian variables: the Kalman smoother, its likelihood and its draws.

It is in square-root information form (Paige and Saunders, 1977).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.chains import gaussian_kernels as kernels
from plates.exact.chains.chain import Chain, Link
from plates.exact.factors.factor import Factor, Gaussian, origins, spread
from plates.exact.steps.belief import Belief
from plates.exact.steps.gaussian import Columns, scales_of, without_rows
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.runtime.arrays import Array
from plates.runtime.kernels import fixed


class _Filtered(NamedTuple):
    conditionals: Array  # (neighbours' states, time, the state's columns, all columns)
    sizes: tuple[tuple[int, ...], ...]  # that the kernels are compiled for


class GaussianChainStep(Step):
    def __init__(self, chain: Chain, maximise: bool) -> None:
        self.chain, self.variables, self.maximise = chain, chain.variables, maximise
        self.inputs = [link.factor for link in chain.links]
        scales = (scale for link in chain.links for scale in scales_of(link.factor, link.refs))
        columns = self.columns = Columns(chain.window(range(chain.reach + 1)), chain.neighbours, scales)
        self._outer = tuple(ref.size for ref in chain.axes)
        self._size = sum(variable.size for variable in self.variables) // columns.width
        self._window = self._size * (chain.reach + 1)
        width = columns.total + columns.width
        self._afford(math.prod(map(float, self._outer)) * chain.length * self._size * width)
        self.outputs = [columns.outline(chain.segments, chain.axes)]

    def forward(self, numbers: RunValues) -> _Filtered:
        chain, columns, factors = self.chain, self.columns, numbers.factors
        states, width = math.prod(self._outer), columns.total + columns.width
        rows, times, free = self._rows(factors)
        ends = np.concatenate([[0], np.cumsum(np.bincount(times, minlength=chain.length))])
        conditionals = np.empty((states, chain.length, self._size, width))
        tails = np.zeros((*self._outer, chain.segments, width - self._window, width - self._window))
        logs = np.zeros((*self._outer, chain.segments))
        operations = 8 * rows.size * width
        sizes = tuple(
            fixed(size, operations * (width <= 12))
            for size in (self._size, self._window, columns.total, width)
        )
        kernels.fold(
            operations,
            sizes,
            rows.reshape(states, -1, width),
            np.argsort(times, kind="stable"),
            ends,
            chain.starts,
            self._window,
            columns.total,
            conditionals,
            tails.reshape(states, *tails.shape[-3:]),
            logs.reshape(states, -1),
        )
        products = [self._by_segment(link, factors[link.factor]) for link in chain.links]
        rest = Gaussian(columns.others, tails[..., : -columns.width], tails[..., -columns.width :])
        total = without_rows(products, chain.segments, chain.axes)
        factors[self.outputs[0]] = columns.message(total, rest, logs, chain.by_segment(free), self.maximise)
        return _Filtered(conditionals, sizes)

    def _afford(self, cells: float) -> None:
        self.chain.budget.afford(cells, lambda: origins([*self.chain.window([0]), *self.chain.neighbours]))

    def _positions(self, link: Link) -> tuple[int, ...]:
        return tuple(self.chain.axes.index(link.refs[ref]) for ref in link.factor.axes)

    def _aligned(self, link: Link, factor: Factor) -> Factor:
        return factor.mapped(
            lambda array: spread(array, self._positions(link), len(self._outer)), self.chain.axes
        )

    def _by_segment(self, link: Link, factor: Factor) -> Factor:
        """A factor's table and conjugate parts, multiplied along each segment."""
        product = link.segments.multiply(replace(factor, gaussian=None), self.chain.budget)
        return self._aligned(link, product.renamed(link.refs.__getitem__, self.chain.segments))

    def _rows(self, factors: Mapping[Outline, Factor]) -> tuple[Array, Array, Array]:
        """All rows as (*neighbours, rows, columns), the time of each, and how many columns each time leaves free."""
        chain, columns = self.chain, self.columns
        parts = [(link, self._aligned(link, factors[link.factor]).gaussian) for link in chain.links]
        pins = [
            (columns.pinned(ref.variable, chain.elements), columns.of([ref])) for ref in chain.window([0])
        ]
        pinned = [(np.nonzero(known), own) for known, own in pins if known is not None]
        times = [
            np.repeat(picks.as_array(link.times.pick, link.factor.count), part.rows)
            for link, part in parts
            if part
        ]
        times += [at for (at, _), _ in pinned]
        height, width = sum(map(len, times)), columns.total + columns.width
        self._afford(math.prod(map(float, self._outer)) * height * width)
        rows, start = np.zeros((*self._outer, height, width)), 0
        for link, part in parts:
            if part and part.rows:
                part, stop = part.weighted(), start + link.factor.count * part.rows
                block = rows[..., start:stop, :].reshape(
                    *self._outer, link.factor.count, part.rows, width, copy=False
                )
                block[..., : columns.total] = columns.placed(
                    part.design, [link.refs[ref] for ref in part.refs]
                )
                block[..., columns.total :] = part.target
                start = stop
        free = np.full(chain.length if pinned else 1, float(self._size))
        for (at, cells), own in pinned:
            rows[..., start + np.arange(len(at)), own[cells]] = 1.0
            free -= np.bincount(at, minlength=chain.length)
            start += len(at)
        return rows, np.concatenate(times), free

    def reverse(
        self, kept: _Filtered, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        (belief,), chain, columns = beliefs, self.chain, self.columns
        links = [link for link in chain.links if link.factor in wanted]
        read = [
            columns.of(link.refs[ref] for ref in link.factor.gaussian)
            for link in links
            if link.factor.gaussian
        ]
        asked, others = np.unique(np.concatenate(read)), columns.total - self._window
        lead = (len(belief.weights) if others else 1, *self._outer)
        components = math.prod(lead)
        self._afford(float(components) * chain.length * len(asked) * columns.total)

        def outer(array: Array | None, last: int) -> Array:
            shape = (chain.segments, others, last)
            return (
                np.broadcast_to(array if others and array is not None else 0.0, lead + shape)
                .reshape(components, *shape)
                .copy()
            )

        means = np.empty((components, chain.length, len(asked), columns.width))
        with_oldest = ((asked >= self._window - self._size) & (asked < self._window)).any()
        roots = np.empty(
            (components, chain.length, len(asked), columns.total - self._size * (not with_oldest))
        )
        kernels.moments(
            3 * components * chain.length * self._size * columns.total**2,
            kept.sizes,
            kept.conditionals,
            chain.starts,
            self._window,
            outer(belief.mean, columns.width),
            outer(belief.root, others),
            asked,
            means,
            roots,
        )
        joint = replace(belief, mean=None, root=None).mapped(
            lambda array: picks.take(array, chain.segment_of, len(lead))
        )
        joint = replace(
            joint,
            mean=means.reshape(lead + means.shape[1:]),
            root=roots.reshape(lead + roots.shape[1:]),
        )
        return {
            link.factor: joint.of_columns(np.searchsorted(asked, own)).onto(
                link.factor, self._positions(link), link.times.pick
            )
            for link, own in zip(links, read, strict=True)
        }

    def choose(self, kept: _Filtered, assignment: Choices) -> None:
        if assignment.rng is None and not self.maximise:
            return
        chain, columns = self.chain, self.columns
        numbers = np.arange(len(kept.conditionals)).reshape(*self._outer, 1)
        states = np.broadcast_to(
            assignment.at_states(numbers, chain.axes), (assignment.draws, chain.segments)
        ).copy()
        outer = columns.chosen_others(assignment)
        outer = np.broadcast_to(outer, (assignment.draws, chain.segments, *outer.shape[2:])).copy()
        paths = columns.noise(assignment, (assignment.draws, chain.length, self._size), chain.segment_of)
        kernels.choose_paths(
            3 * paths.size * columns.total,
            kept.conditionals,
            chain.starts,
            self._window,
            states,
            outer,
            paths,
        )
        for ref in chain.window([0]):
            assignment.write(
                ref.variable,
                chain.elements,
                paths[:, :, columns.of([ref])].reshape(assignment.draws, chain.length, -1),
            )
