"""Normal distributions with a linear mean, a conjugate spread or both, as Gaussian factors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from plates.builtins.numerics import LOG_TWO_PI
from plates.builtins.supports import POSITIVE
from plates.evaluation.branches import Branch, named_arrays, outcome
from plates.evaluation.values import Value, constant
from plates.exact.factors import gaussian as algebra
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref, origins
from plates.exact.lowering import symbols
from plates.exact.lowering.cells import Cells, masked
from plates.exact.lowering.conjugate import is_precision
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Linear, Opaque, Scaled, plain
from plates.record.algebra import cholesky, inverse
from plates.record.node import possibly, varies
from plates.record.pencils import pencil
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Noise:
    """A branch's mean, its spread as written, and its sd or covariance when the precision Λ is one."""

    mean: Value
    spread: Value
    width: Value

    @property
    def matrix(self) -> bool:
        return isinstance(self.spread, Scaled) and bool(self.spread.atom_shape)


def noise_of(evaluator: SymbolicEvaluator, branch: Branch) -> Noise:
    family, shape = branch.family, evaluator.bound.shape(branch.declaration.name)
    (_, mean), (keyword, spread) = branch.arguments.items()
    if isinstance(mean, Scaled) or isinstance(spread, Linear):
        raise Opaque(
            *(value for value in (mean, spread) if isinstance(value, Scaled if value is mean else Linear))
        )
    coefficient = plain(spread)
    if isinstance(spread, Scaled):
        mixed = spread.atom_shape and (spread.atoms.array < 0).any()
        one_for_all = not family.rank or spread.atom_shape or spread.atoms.shape[-2:] == (1, 1)
        if (
            mixed
            or not one_for_all
            or not is_precision(spread, -1 / family.parameters[1].variance_power(keyword), 2 * family.rank)
        ):
            raise Opaque(spread)
        if spread.atom_shape:
            coefficient = Value(spread.array * np.eye(shape[-1]), spread.rank)
    named = named_arrays(evaluator, branch, {family.parameters[0].name: plain(mean), keyword: coefficient})[0]
    return Noise(mean, spread, Value(family.canonical(named)[1], len(shape) + family.rank))


def spread_cells(noise: Noise, family_rank: int) -> Value:
    """The spread with one atom for each cell, even where that atom scales a whole matrix."""
    spread = noise.spread
    if not isinstance(spread, Scaled) or not family_rank or spread.atom_shape:
        return spread
    return Scaled(
        spread.array,
        spread.rank,
        Value(spread.atoms.array[..., 0, 0], spread.atoms.rank - 2),
        spread.variables,
    )


def gaussian_factors(evaluator: SymbolicEvaluator, branch: Branch, x: Value) -> Iterator[Factor]:
    family = branch.family
    label = branch.declaration.name
    shape = evaluator.bound.shape(branch.declaration.name)
    noise, blank = noise_of(evaluator, branch), None
    if type(x) is Value:
        array, blank = outcome(branch, x)
        x = Value(array, x.rank)
    log: Array = np.zeros(1)
    if family.support is POSITIVE:
        log = np.where(x.array > 0, -np.log(x.array), -np.inf)
        x = Value(np.where(x.array > 0, -log, 0.0), x.rank)
    residual = evaluator.binary("-", x, noise.mean)
    if residual.shape != shape:
        residual = evaluator.binary("+", residual, constant(np.zeros(shape)))
    refs, design = symbols.columns(residual, evaluator.shaped)
    target = -evaluator.shaped(residual.array, len(shape))[..., None] * 1.0
    evaluator.budget.afford(float(max(design.size, target.size)), lambda: origins(refs))
    outer = shape[: len(shape) - family.rank]
    spread = spread_cells(noise, family.rank)
    # A cell is an instance of its own only if it has its own precision; otherwise it is more rows.
    apart = isinstance(spread, Scaled) and any(length > 1 for length in spread.atoms.shape)
    design, target, weight, density = _whitened(evaluator, noise, design, target, family.rank, apart)
    log = density + evaluator.shaped(Value(log, len(outer) * (log.ndim > 1)).padded(len(outer)), len(outer))
    present = np.ones((1,) * log.ndim, bool) if blank is None else ~evaluator.shaped(blank, len(outer))
    rows = present * float(design.shape[-2])
    if blank is not None:
        design, target, log = masked(design, present, 2), masked(target, present, 2), masked(log, present)
    cells = Cells(evaluator, outer if apart else (), branch.mask)
    if apart:
        design, target = (cells.flat(Value(array, len(outer) + 2), 2) for array in (design, target))
        log, rows = (cells.flat(Value(array, len(outer))) for array in (log, rows))
    else:
        front, within = len(evaluator.axes) + 1, tuple(range(-len(outer), 0))
        design, target = (
            np.broadcast_to(a, a.shape[:front] + outer + a.shape[-2:]).reshape(
                *a.shape[:front], int(np.prod(outer)) * a.shape[-2], a.shape[-1]
            )
            for a in (design, target)
        )
        log, rows = (np.broadcast_to(a, a.shape[:front] + outer).sum(axis=within) for a in (log, rows))
        if isinstance(spread, Scaled):
            spread = Scaled(
                spread.array,
                spread.rank,
                Value(spread.atoms.array.reshape(spread.atoms.lead)),
                spread.variables,
            )
    for case in cells.cases(spread):
        part = _masked_part(Gaussian(tuple(map(cells.ref, refs)), design, target, weight), case.mask)
        scale = None
        if case.ref is not None:
            nothing = evaluator.shaped(np.zeros((case.ref.size, case.ref.size)), 2)
            scale = Conjugate(case.ref, (masked(rows / 2, case.mask), nothing))
        yield algebra.folded(cells.factor(masked(log, case.mask), label, part, scale))


def flat_factors(evaluator: SymbolicEvaluator, branch: Branch, x: Linear) -> Iterator[Factor]:
    """A factor of no rows, which only names the variable. It suits any precision."""
    refs, design = symbols.columns(x, evaluator.shaped)
    design, target = (evaluator.shaped(np.zeros((1, 0, width)), 2) for width in (design.shape[-1], 1))
    yield Cells(evaluator, ()).factor(np.zeros(1), branch.declaration.name, Gaussian(refs, design, target))


def _whitened(
    evaluator: SymbolicEvaluator, noise: Noise, design: Array, target: Array, rank: int, apart: bool
) -> tuple[Array, Array, Array | None, Array]:
    """Rows of unit variance as (…, *cells, rows, columns), a weight not yet applied, and each cell's log constant."""
    width = evaluator.shaped(noise.width.array, noise.width.rank)
    if not rank:
        design, target, density = design[..., None, :], target[..., None], -np.log(width) - LOG_TWO_PI / 2
        if not apart and all(length == 1 for length in noise.width.shape):
            return design, target, 1 / width.reshape(width.shape[: len(evaluator.axes) + 1]), density
        return design / width[..., None, None], target / width[..., None, None], None, density
    size = width.shape[-1]
    if found := not noise.matrix and pencil(width):
        design, target = ((found.turned(own.mT) / np.sqrt(found.variances)).mT for own in (design, target))
        density = -(found.log_determinant + size * LOG_TWO_PI) / 2
        return design, target, None, density.reshape(width.shape[:-2])
    if not noise.matrix:
        root = cholesky(width)
        whitener = inverse(root)
        density = -np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1) - size * LOG_TWO_PI / 2
        return whitener @ design, whitener @ target, None, density
    # With a matrix precision the vector is one row, so every cell must have the same coefficients.
    if design.shape[-1] % size:
        raise Opaque(noise.spread)
    blocks = design.reshape(*design.shape[:-1], design.shape[-1] // size, size)
    row, sd = blocks[..., :1, :, 0], np.sqrt(width[..., :1, :1])
    if possibly(blocks != row[..., None] * np.eye(size)[:, None, :]):
        raise Opaque(noise.spread)
    return row / sd, np.swapaxes(target, -1, -2) / sd, None, -size * (np.log(sd[..., 0, 0]) + LOG_TWO_PI / 2)


def _masked_part(part: Gaussian, mask: Array | None) -> Gaussian:
    """Zero where the mask is false, and without the variables that this leaves unused."""
    if mask is None:
        return part
    design, target = (np.where(np.isfinite(array), array, 0.0) for array in (part.design, part.target))
    used = ((design != 0).any(axis=-2) & mask[..., None]).any(axis=tuple(range(mask.ndim)))
    used = np.ones(used.shape, bool) if varies(used) else used
    widths = [ref.size // target.shape[-1] for ref in part.refs]
    kept = [bool(block.any()) for block in np.split(used, np.cumsum(widths)[:-1])] if widths else []
    refs: tuple[Ref, ...] = tuple(ref for ref, keep in zip(part.refs, kept, strict=True) if keep)
    columns = np.repeat(kept, widths).astype(bool) if widths else slice(None)
    return Gaussian(
        refs, design[..., columns], target, masked(np.ones(1) if part.weight is None else part.weight, mask)
    )
