"""Reading posteriors off the reverse pass.

A reading adds a probe, a factor equal to one on the variables that a value depends on, and turns the
probe's belief into members of closed-form families.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plates.answers.distributions.laws import Component
from plates.builtins.families.continuous import Beta, Normal, StudentT
from plates.builtins.families.family import Family, Members
from plates.builtins.families.positive import Gamma, InverseGamma
from plates.builtins.families.predictive import PointMass
from plates.builtins.families.vectors import MvNormal
from plates.builtins.priors import Precision
from plates.evaluation.values import Value
from plates.exact.factors import gaussian as algebra
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref
from plates.exact.lowering import symbols
from plates.exact.lowering.cells import Case, Cells
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Linear, Opaque, Scaled, plain
from plates.exact.steps.belief import Belief
from plates.language.syntax import Expression, Index, Numbers, Slice
from plates.record.algebra import cholesky
from plates.runtime.arrays import Array, broadcast_shapes
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Reading:
    """`members` gets the belief and the `arrays`, all laid out (components, *finite axes, instances, …)."""

    probe: Factor
    arrays: tuple[Array, ...]
    mask: Array | None
    cells: tuple[int, ...]  # each element is this many instances
    members: Callable[..., Members]

    def weights(self, belief: Belief) -> Array:
        weights = belief.weights if self.mask is None else belief.weights * self.mask
        return np.broadcast_to(weights, (len(weights), *self.probe.sizes, weights.shape[-1]))

    def tables(self) -> list[Factor]:
        """The probe with each of the arrays in place of its own, which shows the states that they tell apart."""
        arrays = [*(array[0] for array in self.arrays), *([] if self.mask is None else [self.mask])]
        return [replace(self.probe, log=array * 1.0) for array in arrays]

    def component(self, belief: Belief, at: slice | Array, shape: tuple[int, ...]) -> Component:
        """For elements of this `shape`."""
        with np.errstate(all="ignore"):
            family, arguments = self.members(belief, *self.arrays)
        weights = self.weights(belief)
        mixed, repeats = weights.shape[:-1], len(shape) - family.rank

        def flat(array: Array, own: int) -> Array:
            rest = array.shape[len(mixed) :]
            if math.prod(array.shape[: len(mixed)]) > 1:
                array = np.broadcast_to(array, mixed + rest)
            elements = (-1, *self.cells) if rest[0] > 1 else (1,) * (1 + len(self.cells))
            array = array.reshape(math.prod(array.shape[: len(mixed)]), *elements, *rest[1:])
            return array.reshape(array.shape + (1,) * (2 + repeats + own - array.ndim))

        pairs = zip(arguments, family.parameters, strict=True)
        return Component(family, flat(weights, 0), tuple(flat(array, slot.rank) for array, slot in pairs), at)


def reading(
    cells: Cells,
    arrays: Sequence[Array],
    members: Callable[..., Members],
    case: Case | None = None,
    gaussian: Sequence[Ref] = (),
) -> Reading:
    """`arrays` are laid out by `cells`. The probe has only the finite axes that they vary along."""
    mask = cells.mask if case is None else case.mask
    refs = tuple(map(cells.ref, gaussian))
    nothing = cells.evaluator.shaped(np.zeros(1))
    rows = Gaussian(
        refs, np.zeros((*nothing.shape, 0, sum(ref.size for ref in refs))), np.zeros((*nothing.shape, 0, 1))
    )
    conjugate = None
    if case and case.ref and case.ref.variable.prior:
        zeros = case.ref.variable.prior.zero(case.ref.size)
        conjugate = Conjugate(case.ref, tuple(zero.reshape(nothing.shape + zero.shape) for zero in zeros))
    probe = cells.factor(nothing, "", rows if refs else None, conjugate)
    shapes = [array.shape for array in (*arrays, *([] if mask is None else [mask]))]
    idle = tuple(axis for axis in range(len(probe.axes)) if all(shape[axis] == 1 for shape in shapes))
    probe = probe.mapped(
        lambda array: array.squeeze(idle), tuple(r for axis, r in enumerate(probe.axes) if axis not in idle)
    )
    kept = tuple(array.squeeze(idle)[None] for array in arrays)
    return Reading(probe, kept, None if mask is None else mask.squeeze(idle), cells.shape, members)


def fixed(family: Family) -> Callable[..., Members]:
    """For arguments that are already numbers."""
    return lambda belief, *arguments: (family, arguments)


def value_readings(evaluator: SymbolicEvaluator, value: Value) -> Iterator[Reading]:
    """For the posterior of a value."""
    if isinstance(value, Scaled):
        yield from _conjugate_readings(evaluator, value)
        return
    cells = Cells(evaluator, ())
    refs, design = (
        symbols.columns(value, evaluator.shaped) if isinstance(value, Linear) else ((), np.zeros(0))
    )
    offset = evaluator.shaped(value.array, value.rank)
    if not refs:
        yield reading(cells, [offset], fixed(PointMass()))
    else:
        yield reading(
            cells,
            [offset, design],
            lambda belief, *arrays: normal_members(belief, value.rank, *arrays),
            gaussian=refs,
        )


def expression_readings(
    evaluator: SymbolicEvaluator, node: Expression
) -> tuple[list[Reading], tuple[int, ...]]:
    """For the posterior of an expression, with its shape."""
    try:
        value = evaluator.value(node)
    except Opaque:
        if not isinstance(node, Index) or isinstance(node.indices[-1], Slice):
            raise
        # One cell of a Dirichlet is no atom to compute with, but alone it is a Beta.
        whole = evaluator.value(replace(node, indices=node.indices[:-1]) if node.indices[:-1] else node.base)
        if not isinstance(whole, Scaled) or whole.rank != 1 or not whole.atom_shape:
            raise
        cell = evaluator.value(
            replace(node, base=Numbers(np.arange(whole.shape[0])), indices=node.indices[-1:])
        )
        if cell.array.size > 1:
            raise
        found = _conjugate_readings(evaluator, whole)
        return [
            replace(each, members=partial(_one_cell, each.members, cell.array.item())) for each in found
        ], ()
    return list(value_readings(evaluator, value)), value.shape


def _one_cell(members: Callable[..., Members], cell: int, belief: Belief, *arrays: Array) -> Members:
    family, (vector,) = members(belief, *arrays)
    if family == PointMass():
        return family, (vector[..., cell],)
    return Beta(), (vector[..., cell], np.delete(vector, cell, -1).sum(axis=-1))


def normal_members(
    belief: Belief, rank: int, offset: Array, design: Array, noise: Array | None = None
) -> Members:
    """`offset + design · X` for the belief's Gaussian X, with `rank` axes of its own.

    `noise` is independent variance that the belief's precision, if any, divides too: for each cell, or
    with one more axis a covariance.
    """
    lead = offset.ndim - rank
    shape = broadcast_shapes(offset.shape[lead:], design.shape[lead:-1])
    design = np.broadcast_to(design, (*design.shape[:lead], *shape, design.shape[-1]))
    design = design.reshape(*design.shape[:lead], math.prod(shape), design.shape[-1])
    scale, freedom = np.ones((1, 1)), None
    if belief.conjugate:
        half, rate = belief.statistics
        freedom = 2 * half - rate.shape[-1] + 1
        scale = 2 * rate / freedom[..., None, None]
    # A vector gets each cell's own distribution if there is no room for both its covariance and its noise's.
    joint = rank == 1 and freedom is None
    joint = joint and Budget.from_limits().holds(2 * math.prod(design.shape[:-1]) * shape[0])
    mean, spread = _mapped_moments(belief, design, scale, joint)
    mean = offset + mean.reshape(mean.shape[:lead] + shape)
    if joint:
        if noise is not None:
            spread = spread + (noise if noise.ndim == spread.ndim else noise[..., None] * np.eye(shape[0]))
        return MvNormal(), (mean, spread)
    variance = spread.reshape(spread.shape[:lead] + shape)
    if noise is not None:
        own = np.diagonal(scale, axis1=-2, axis2=-1)
        own = own.reshape(own.shape[:-1] + (1,) * (rank - 1) + own.shape[-1:]) if rank else own[..., 0]
        variance = variance + own * (
            noise if noise.ndim == variance.ndim else np.diagonal(noise, axis1=-2, axis2=-1)
        )
    if freedom is None:
        return Normal(), (mean, np.sqrt(variance))
    return StudentT(), (freedom.reshape(freedom.shape + (1,) * rank), mean, np.sqrt(variance))


def _mapped_moments(belief: Belief, design: Array, scale: Array, joint: bool) -> tuple[Array, Array]:
    """The mean of `design · X`, and its covariance if `joint` or else its variances."""
    rows, columns = design.shape[-2:]
    if belief.mean is None or belief.root is None or not columns:
        return np.zeros(design.shape[:-1]), np.zeros(design.shape[:-1] + (rows,) * joint)
    mean, root = belief.mean.reshape(*belief.mean.shape[:-2], columns), belief.root
    if belief.conjugate:
        root = root[..., :, None, :, None] * cholesky(scale)[..., None, :, None, :]
        root = root.reshape(*root.shape[:-4], columns, columns)
    if not (design.size == rows * rows == columns * columns and (design == np.eye(rows)).all()):
        mean = np.einsum("...ij,...j->...i", design, mean)
        if root.shape[-3] == 1:  # one matrix product serves all the instances
            root = design.reshape(*design.shape[:-3], -1, columns) @ root[..., 0, :, :]
            root = root.reshape(*root.shape[:-2], *design.shape[-3:])
        else:
            root = algebra.product(design, root)
    return mean, algebra.product(root, root.mT) if joint else np.einsum("...i,...i->...", root, root)


def _conjugate_readings(evaluator: SymbolicEvaluator, value: Scaled) -> Iterator[Reading]:
    own = len(value.atom_shape)
    cells = Cells(evaluator, value.shape[: value.rank - own])
    coefficient = cells.flat(plain(value), own)
    for case in cells.cases(value):
        prior = case.ref and case.ref.variable.prior
        if not prior:
            yield reading(cells, [coefficient], fixed(PointMass()), case)
            continue
        chosen = (
            np.where(case.mask.reshape(case.mask.shape + (1,) * own), coefficient, 1)
            if case.mask is not None
            else coefficient
        )
        if isinstance(prior, Precision) and not own and abs(value.power) == 1 and (chosen > 0).all():
            yield reading(
                cells, [chosen], lambda belief, times: _scaled_gamma(belief, times, value.power), case
            )
        elif value.power == 1 and (chosen == 1).all():
            yield reading(cells, [case.complement] if case.complement.any() else [], _posterior_members, case)
        else:
            raise Opaque(value)


def _posterior_members(belief: Belief, complement: Array | None = None) -> Members:
    assert belief.conjugate and belief.conjugate.prior
    prior = belief.conjugate.prior
    arguments = prior.arguments(belief.statistics)
    if complement is not None:
        arguments = tuple(
            np.where(complement, second, first) for first, second in (arguments, arguments[::-1])
        )
    return prior.family, arguments


def _scaled_gamma(belief: Belief, times: Array, power: float) -> Members:
    """A multiple of a Gamma or inverse Gamma variable, or of its reciprocal."""
    assert belief.conjugate and isinstance(belief.conjugate.prior, Precision)
    shape, rate = belief.conjugate.prior.arguments(belief.statistics)
    if power * belief.conjugate.prior.power > 0:
        return Gamma(), (shape, rate / times)
    return InverseGamma(), (shape, rate * times)


def with_copies(found: Reading, copy: Callable[[Ref], Ref]) -> Reading:
    """A single probe's plated finite atoms replaced by copies, so that it does not tie their plate in a knot."""
    probe = found.probe
    if probe.count > 1 or sum(ref.variable.count > 1 for ref in probe.axes) < 2:
        return found
    axes = tuple(copy(ref) if ref.variable.count > 1 else ref for ref in probe.axes)
    return replace(found, probe=replace(probe, axes=axes))
