"""Eliminating a Gaussian variable by QR, which gives its conditional and a message on its neighbours.

This is square-root information filtering (Bierman, 1977; Dellaert and Kaess, 2006). Arrays are
(*finite neighbours' states, elements, rows, columns).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from plates.builtins.numerics import LOG_TWO_PI
from plates.builtins.priors import Precision
from plates.errors import NoExactRoute
from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors import gaussian as algebra
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref, Variable, origins
from plates.exact.steps.belief import Belief
from plates.exact.steps.bucket import Bucket
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.record.algebra import inverse
from plates.runtime.arrays import Array, broadcast_shapes
from plates.runtime.frozen import frozen


class Columns:
    """The layout of some Gaussian variables' columns, under the one precision that scales all their rows."""

    def __init__(self, own: Sequence[Ref], others: Sequence[Ref], scales: Iterable[Ref | None]) -> None:
        found = list(dict.fromkeys(scales))
        if len(found) > 1:
            names = tuple(dict.fromkeys(ref.variable.name for ref in found if ref))
            raise NoExactRoute(
                f"no exact answer: {own[0].variable.name} and {', '.join(names)} are conjugate together only if "
                f"one and the same precision scales every distribution that {own[0].variable.name} enters",
                names,
            )
        self.scale = found[0] if found else None
        self.width = self.scale.size if self.scale else 1
        self.others = tuple(ref for ref in others if ref.variable.gaussian)
        self._starts: dict[Ref, int] = {}
        self.total = 0
        for ref in (*own, *self.others):
            self._starts[ref] = self.total
            self.total += ref.size // self.width

    def of(self, refs: Iterable[Ref]) -> Array:
        return np.concatenate([self._starts[ref] + np.arange(ref.size // self.width) for ref in refs])

    def placed(self, design: Array, refs: Sequence[Ref]) -> Array:
        """A design whose columns are those of `refs`, laid out here."""
        wide, start = np.zeros((*design.shape[:-1], self.total)), 0
        for ref in refs:
            size = ref.size // self.width
            wide[..., self._starts[ref] : self._starts[ref] + size] += design[..., start : start + size]
            start += size
        return wide

    def pinned(self, variable: Variable, elements: Pick) -> Array | None:
        """Which columns of each element have data. Nothing reads them, so each gets a row of its own."""
        if variable.known is None:
            return None
        known = variable.known[picks.as_index(elements)]
        known = known.reshape(len(known), -1, self.width)
        if (known.any(axis=-1) != known.all(axis=-1)).any():
            assert self.scale is not None
            raise NoExactRoute(
                f"no exact answer: {variable.name} has blank cells", (self.scale.variable.name,)
            )
        return known[..., 0]

    def outline(self, count: int, axes: tuple[Ref, ...]) -> Outline:
        """That of the `message`."""
        return Outline(count, axes, self.others or None, self.scale, has_rows=bool(self.others))

    def message(
        self, total: Factor, rest: Gaussian, log_determinant: Array, free: Array | int, maximise: bool
    ) -> Factor:
        """What is left when `free` columns with this log determinant are eliminated from the product `total`."""
        log, conjugate = total.log, total.conjugate
        if not maximise:
            log = np.where(log > -np.inf, log + self.width * (free * LOG_TWO_PI / 2 - log_determinant), log)
            if conjugate:
                shape, rate = conjugate.statistics
                conjugate = Conjugate(conjugate.ref, (shape - np.asarray(free) / 2, rate))
        # A factor with no rows would pass for one that suits any precision.
        rest = Gaussian(rest.refs, algebra.with_rows(rest.design, 1), algebra.with_rows(rest.target, 1))
        return algebra.folded(Factor(total.count, total.axes, log, rest, conjugate))

    def noise(self, assignment: Choices, shape: tuple[int, ...], groups: Pick | None = None) -> Array:
        """Standard normal (draws, instances, rows, width), divided by the root of the precision drawn."""
        if assignment.rng is None:
            return np.zeros((*shape, self.width))
        noise = assignment.rng.standard_normal((*shape, self.width))
        if self.scale is None:
            return noise
        prior, value = self.scale.variable.prior, assignment.read(self.scale)
        assert isinstance(prior, Precision)
        value = value.reshape(*value.shape[:2], self.width, self.width)
        root = np.linalg.cholesky(inverse(value) if prior.power > 0 else value)
        return algebra.product(
            noise, np.swapaxes(root if groups is None else picks.take(root, groups, 1), -1, -2)
        )

    def chosen_others(self, assignment: Choices) -> Array:
        """(draws, instances or 1, columns, width)"""
        values = [assignment.read(ref) for ref in self.others]
        blocks = [value.reshape(*value.shape[:2], -1, self.width) for value in values]
        return algebra.side_by_side([np.zeros((assignment.draws, 1, 0, self.width)), *blocks], -2)


def scales_of(factor: Outline, refs: Mapping[Ref, Ref]) -> list[Ref | None]:
    """The precision that scales a factor's rows; one with neither rows nor a precision suits any."""
    return [refs[factor.conjugate]] if factor.conjugate else [None] * factor.has_rows


def without_rows(products: Sequence[Factor], count: int, axes: tuple[Ref, ...]) -> Factor:
    """The product of aligned factors' table and conjugate parts."""
    log = sum((product.log for product in products), np.zeros((1,) * (len(axes) + 1)))
    parts = [product.conjugate for product in products if product.conjugate]
    if not parts:
        return Factor(count, axes, log)
    statistics = tuple(
        sum(arrays[1:], arrays[0]) for arrays in zip(*(part.statistics for part in parts), strict=True)
    )
    return Factor(count, axes, log, None, Conjugate(parts[0].ref, statistics))


@frozen(eq=False)
class _Conditional:
    """The variable's own rows, which are solved only if more than a total is wanted."""

    upper: Array
    beside: Array
    target: Array

    @cached_property
    def solved(self) -> tuple[Array, Array, Array]:
        """The root, gain and offset: the variable is `offset + gain · neighbours + root · noise`."""
        root = inverse(self.upper)
        return root, -algebra.product(root, self.beside), algebra.product(root, self.target)


class GaussianStep(Step):
    def __init__(self, bucket: Bucket, maximise: bool) -> None:
        self.bucket, self.variables, self.maximise = bucket, bucket.variables, maximise
        self.inputs = [member.factor for member in bucket.members]
        scales = (scale for member in bucket.members for scale in scales_of(member.factor, member.refs))
        columns = self.columns = Columns(bucket.own, bucket.neighbours, scales)
        self._size = self.variables[0].size // columns.width
        states = math.prod(float(ref.size) for ref in bucket.axes) * bucket.count
        cells = states * self._size * (columns.total + 1)
        bucket.budget.afford(cells, lambda: origins([*bucket.own, *bucket.neighbours]))
        self.enumerated = cells * bool(bucket.axes)
        self._pinned = columns.pinned(self.variables[0], bucket.elements)
        self.outputs = [columns.outline(bucket.count, bucket.axes)]

    def forward(self, numbers: RunValues) -> _Conditional:
        bucket, columns, size, pinned = self.bucket, self.columns, self._size, self._pinned
        products, lead = list(bucket.products(numbers.factors)), (1,) * len(bucket.axes)
        parts = [
            product.gaussian.weighted() for product in products if product.gaussian and product.gaussian.rows
        ]
        designs = [columns.placed(part.design, part.refs) for part in parts]
        targets = [part.target for part in parts]
        if sum(design.shape[-2] for design in designs) < size:  # under a flat prior, too few to pin it down
            designs.append(np.zeros((*lead, 1, size, columns.total)))
            targets.append(np.zeros((*lead, 1, size, columns.width)))
        if pinned is not None:
            designs.append(
                (pinned[..., None] * np.eye(size, columns.total)).reshape(*lead, -1, size, columns.total)
            )
            targets.append(np.zeros((*lead, 1, size, columns.width)))
        widest = math.prod(map(float, broadcast_shapes(*(design.shape[:-2] for design in designs))))
        bucket.budget.afford(
            widest * sum(d.shape[-2] for d in designs) * columns.total,
            lambda: origins([*bucket.own, *bucket.neighbours]),
        )
        design, target = algebra.compress(
            algebra.side_by_side(designs, -2), algebra.side_by_side(targets, -2)
        )
        upper = design[..., :size, :size]
        diagonal = np.abs(np.diagonal(upper, axis1=-2, axis2=-1))
        if not diagonal.all():  # only in states of no probability
            upper = upper + (diagonal == 0)[..., None] * np.eye(size)
        rest = Gaussian(columns.others, design[..., size:, size:], target[..., size:, :])
        free = size if pinned is None else size - pinned.sum(axis=-1)
        total = without_rows(products, bucket.count, bucket.axes)
        message = columns.message(total, rest, np.log(diagonal).sum(axis=-1), free, self.maximise)
        numbers.factors[self.outputs[0]] = message
        return _Conditional(upper, design[..., :size, size:], target[..., :size, :])

    def reverse(
        self, kept: _Conditional, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        (belief,), (root, gain, offset) = beliefs, kept.solved
        mean, root = offset[None], root[None]
        members = [member for member in self.bucket.members if member.factor in wanted]
        read = [
            self.columns.of(member.refs[ref] for ref in member.factor.gaussian)
            for member in members
            if member.factor.gaussian
        ]
        if self.columns.others:
            assert belief.mean is not None and belief.root is not None
            mean = mean + algebra.product(gain, belief.mean)
            root = algebra.side_by_side([root, algebra.product(gain, belief.root)], -1)
            if max(columns.max() for columns in read) >= mean.shape[-2]:
                mean = algebra.side_by_side([mean, belief.mean], -2)
                below = algebra.side_by_side([np.zeros((belief.root.shape[-2], self._size)), belief.root], -1)
                root = algebra.side_by_side([root, below], -2)
        joint = replace(belief, mean=mean, root=root)
        pairs = zip(members, read, strict=True)
        return {
            member.factor: self.bucket.onto(joint.of_columns(columns), member) for member, columns in pairs
        }

    def choose(self, kept: _Conditional, assignment: Choices) -> None:
        if assignment.rng is None and not self.maximise:
            return
        root, gain, offset = (assignment.at_states(a, self.bucket.axes) for a in kept.solved)
        noise = self.columns.noise(assignment, (assignment.draws, self.bucket.count, root.shape[-1]))
        values = offset + algebra.product(root, noise)
        if self.columns.others:
            values = values + algebra.product(gain, self.columns.chosen_others(assignment))
        assignment.write(
            self.variables[0], self.bucket.elements, values.reshape(assignment.draws, self.bucket.count, -1)
        )
