"""Eliminating a chain of Gaussian variables: the Kalman smoother, its likelihood and its draws.

It is in square-root information form (Paige and Saunders, 1977).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.chains import gaussian_kernels as kernels
from plates.exact.chains.chain import Chain, Link
from plates.exact.factors.factor import Factor, Gaussian, origins, spread
from plates.exact.factors.gaussian import root_of
from plates.exact.steps.belief import Belief
from plates.exact.steps.gaussian import Columns, scales_of, without_rows
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.runtime.arrays import Array
from plates.runtime.caching import kept

_RUN = 256  # times that are added up on their own, which keeps the rounding of a long sum small


class GaussianChainStep(Step):
    """It keeps the conditionals, as (neighbours' states, time, the state's columns, all columns).

    For a factor in `pooled`, the belief's covariance may be the mean over its instances.
    """

    def __init__(self, chain: Chain, maximise: bool, pooled: Collection[Outline]) -> None:
        self._pooled = {link.factor for link in chain.links if link.factor in pooled and link.times.distinct}
        self.chain, self.variables, self.maximise = chain, chain.variables, maximise
        self.inputs = [link.factor for link in chain.links]
        scales = (scale for link in chain.links for scale in scales_of(link.factor, link.refs))
        columns = self.columns = Columns(chain.window(range(chain.reach + 1)), chain.neighbours, scales)
        self._outer = tuple(ref.size for ref in chain.axes)
        self._size = sum(variable.size for variable in self.variables) // columns.width
        self._window = self._size * (chain.reach + 1)
        self._sizes, width = (self._size, self._window, columns.total), columns.total + columns.width
        self._afford(math.prod(map(float, self._outer)) * chain.length * self._size * width)
        self.outputs = [columns.outline(chain.segments, chain.axes)]

    def forward(self, numbers: RunValues) -> Array:
        chain, columns, factors = self.chain, self.columns, numbers.factors
        states, width = math.prod(self._outer), columns.total + columns.width
        rows, times, free = self._rows(factors)
        ends = np.concatenate([[0], np.cumsum(np.bincount(times, minlength=chain.length))])
        conditionals = np.empty((states, chain.length, self._size, width))
        tails = np.zeros((*self._outer, chain.segments, width - self._window, width - self._window))
        logs = np.zeros((*self._outer, chain.segments))
        kernels.fold(
            8 * rows.size * width,
            *self._sizes,
            width,
            rows.reshape(states, -1, width),
            np.argsort(times, kind="stable"),
            ends,
            chain.starts,
            conditionals,
            tails.reshape(states, *tails.shape[-3:]),
            logs.reshape(states, -1),
        )
        products = [self._by_segment(link, factors[link.factor]) for link in chain.links]
        rest = Gaussian(columns.others, tails[..., : -columns.width], tails[..., -columns.width :])
        total = without_rows(products, chain.segments, chain.axes)
        factors[self.outputs[0]] = columns.message(total, rest, logs, chain.by_segment(free), self.maximise)
        return conditionals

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
        self, kept: Array, beliefs: Sequence[Belief], wanted: Collection[Outline]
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
        pooling = components == 1 and len(links) <= 16 and all(link.factor in self._pooled for link in links)
        self._afford(float(components) * chain.length * len(asked) * (1 if pooling else columns.total))

        def outer(array: Array | None, last: int) -> Array:
            shape = (chain.segments, others, last)
            return (
                np.broadcast_to(array if others and array is not None else 0.0, lead + shape)
                .reshape(components, *shape)
                .copy()
            )

        states = np.repeat(np.arange(components)[:, None] % len(kept), chain.segments, axis=1)
        means = self._paths(kept, states, outer(belief.mean, columns.width), np.zeros((0, 0, 0, 0)), asked)
        means, neighbours = means.reshape(lead + means.shape[1:]), outer(belief.root, others)
        joint = replace(belief, mean=None, root=None).mapped(
            lambda array: picks.take(array, chain.segment_of, len(lead))
        )
        places = [np.searchsorted(asked, own) for own in read]
        if pooling:
            covariances = self._mean_covariances(kept[0], neighbours[0] @ neighbours[0].mT, tuple(links))
            roots = (root_of(each[own[:, None], own]) for each, own in zip(covariances, read, strict=True))
            found = [
                replace(joint, mean=means.take(own, axis=-2), root=root.reshape(*lead, 1, *root.shape))
                for own, root in zip(places, roots, strict=True)
            ]
        else:
            with_oldest = ((asked >= self._window - self._size) & (asked < self._window)).any()
            root = np.empty(
                (components, chain.length, len(asked), columns.total - self._size * (not with_oldest))
            )
            operations = 3 * components * chain.length * self._size * columns.total**2
            kernels.roots_along(operations, *self._sizes, kept, chain.starts, neighbours, asked, root)
            joint = replace(joint, mean=means, root=root.reshape(lead + root.shape[1:]))
            found = [joint.of_columns(own) for own in places]
        return {
            link.factor: own.onto(link.factor, self._positions(link), link.times.pick)
            for link, own in zip(links, found, strict=True)
        }

    def _paths(self, conditionals: Array, states: Array, outer: Array, noise: Array, asked: Array) -> Array:
        paths = np.empty((len(states), self.chain.length, len(asked), self.columns.width))
        arrays = (conditionals, self.chain.starts, states, outer, noise, asked, paths)
        kernels.follow(3 * paths.size * self.columns.total, *self._sizes, *arrays)
        return paths

    @kept
    def _slots(self, links: tuple[Link, ...]) -> tuple[Array, Array]:
        """Where each time's covariance is added, and each link's share of those totals."""
        codes = np.arange(self.chain.length) // _RUN << len(links)
        for bit, link in enumerate(links):
            codes[picks.as_index(link.times.pick)] += 1 << bit
        present, slots = np.unique(codes, return_inverse=True)
        return slots, np.array([(present >> bit & 1) / link.factor.count for bit, link in enumerate(links)])

    def _mean_covariances(self, conditionals: Array, outer: Array, links: tuple[Link, ...]) -> Array:
        (slots, shares), total = self._slots(links), self.columns.total
        totals = np.zeros((shares.shape[1], total, total))
        arrays = (conditionals, self.chain.starts, outer, slots, totals)
        kernels.add_covariances(20 * len(slots) * self._size * total, *self._sizes, *arrays)
        return np.asarray(shares @ totals.reshape(len(totals), -1)).reshape(-1, total, total)

    def choose(self, kept: Array, assignment: Choices) -> None:
        if assignment.rng is None and not self.maximise:
            return
        chain, columns = self.chain, self.columns
        numbers = np.arange(len(kept)).reshape(*self._outer, 1)
        states = np.broadcast_to(
            assignment.at_states(numbers, chain.axes), (assignment.draws, chain.segments)
        ).copy()
        outer = columns.chosen_others(assignment)
        outer = np.broadcast_to(outer, (assignment.draws, chain.segments, *outer.shape[2:])).copy()
        noise = columns.noise(assignment, (assignment.draws, chain.length, self._size), chain.segment_of)
        paths = self._paths(kept, states, outer, np.ascontiguousarray(noise), np.arange(self._size))
        for ref in chain.window([0]):
            assignment.write(
                ref.variable,
                chain.elements,
                paths[:, :, columns.of([ref])].reshape(assignment.draws, chain.length, -1),
            )
