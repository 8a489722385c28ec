"""Reads a Gaussian distribution as a regression: which features and params make its residual and its noise."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from plates.builtins.supports import POSITIVE
from plates.evaluation.branches import Branch, outcome
from plates.evaluation.values import Value, constant
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.lowering import symbols
from plates.exact.lowering.symbols import Linear, Opaque, filled
from plates.fitting.em.terms.affine import NONE
from plates.fitting.em.terms.counting import constant_factor
from plates.fitting.em.terms.forms import FormEvaluator
from plates.fitting.em.terms.regression import DesignOutline, Regression
from plates.fitting.em.terms.term import ClosedTerm
from plates.record.algebra import inverse
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen
class _Noise:
    """As a `Design` describes it, with `shaped` arrays: (…, blocks, width, width) and (…, blocks)."""

    base: Array
    atoms: Array
    power: float
    matrix: bool = False


def regression(
    evaluator: FormEvaluator, branch: Branch, x: Value, standard: Collection[Variable]
) -> Iterator[ClosedTerm | Factor]:
    """The term, and any factor that no param affects. `standard` unknowns have a standard normal prior."""
    name = branch.declaration.name
    shape, blank = evaluator.bound.shape(name), None
    location, scale = (
        next(own for own in branch.family.parameters if own.role == role) for role in ("location", "scale")
    )
    keyword = scale.keyword(branch.arguments)
    mean, spread = branch.arguments[location.name], branch.arguments[keyword]
    if type(x) is Value:
        array, blank = outcome(branch, x)
        x = Value(array, x.rank)
    if branch.family.support is POSITIVE:
        if type(x) is not Value:
            raise Opaque()
        jacobian = np.where(x.array > 0, -np.log(x.array), -np.inf)
        yield constant_factor(
            evaluator, branch, jacobian if blank is None else np.where(blank, 0, jacobian), x.rank
        )
        x = Value(np.where(x.array > 0, -jacobian, 0.0), x.rank)
    try:
        noise = _noise(evaluator, spread, scale.variance_power(keyword), shape, branch.family.rank)
        residual = evaluator.features.binary("-", x, mean)
        weights, cells, features = (filled(part, (*shape, part.shape[-1])) for part in residual.parts)
    except (ValueError, np.linalg.LinAlgError):  # shapes that do not fit are explained by lowering
        raise Opaque() from None
    if math.prod(features.lead) > 1 or not math.prod(shape):
        raise Opaque()
    blocks, width = noise.base.shape[-3:-1]
    columns = np.column_stack([np.full(blocks, NONE), features.array.reshape(blocks, -1)])
    columns, slots = _distinct_columns(columns)
    offsets, refs, design, latent, prior = _features(evaluator, evaluator.features.sources, columns, standard)

    def by_block(part: Value) -> Array:
        array = evaluator.shaped(part.array, part.rank)
        return array.reshape(*array.shape[: -part.rank], blocks, width, -1)

    present = np.ones((1,) * (len(evaluator.axes) + 2), bool)
    if blank is not None:
        present = ~evaluator.shaped(blank, len(shape) - branch.family.rank)
        present = present.reshape(*present.shape[: len(evaluator.axes) + 1], -1)
    observed = name in evaluator.bound.values
    outline = DesignOutline(
        name, slots[1:].reshape(width, -1), noise.power, noise.matrix, latent, prior, observed
    )
    structure = [by_block(weights), by_block(cells), noise.base, noise.atoms]
    yield Regression(evaluator, branch.mask, outline, structure, offsets, present, refs, design)


def _distinct_columns(columns: Array) -> tuple[Array, Array]:
    """In order of first appearance, and each column's place among them."""
    places: dict[bytes, int] = {}
    slots = np.array([places.setdefault(column.tobytes(), len(places)) for column in columns.T])
    distinct = np.empty((len(columns), len(places)), np.intp)
    distinct[:, slots] = columns
    return distinct, slots


def _noise(
    evaluator: FormEvaluator, spread: Value, power: float, shape: tuple[int, ...], rank: int
) -> _Noise:
    front, width = len(evaluator.axes) + 1, shape[-1] if rank else 1
    coefficient, codes, own = evaluator.atoms(spread, shape + shape[-1:] * rank)
    coefficient, codes = (a.reshape(*a.shape[:front], -1, width, width) for a in (coefficient, codes))
    first, eye = codes[..., :1, :1], np.eye(width)
    if (first >= 0).all() and evaluator.space.kinds["cov"][first >> 1].all():
        starts = np.zeros(evaluator.space.size, bool)
        for block in evaluator.space.of_kind("cov"):
            block.of(starts)[..., 0, 0] = block.shape[-1] == width
        whole = (codes == first + 2 * np.arange(width**2).reshape(width, width)).all() and starts[
            first >> 1
        ].all()
        if not whole or own != 1 or (coefficient != coefficient[..., :1, :1]).any():
            raise Opaque()
        return _Noise(coefficient**power * eye, first[..., 0, 0] >> 1, power, matrix=True)
    evaluator.require(codes, "positive")
    if not (coefficient * (1 - eye)).any():
        coefficient, codes = (
            np.diagonal(a, axis1=-2, axis2=-1).reshape(*a.shape[:front], -1) for a in (coefficient, codes)
        )
        if not (coefficient > 0).all():
            raise Opaque()
        return _Noise(coefficient[..., None, None] ** power, codes >> 1, power * own)
    if (codes != first).any():
        raise Opaque()
    np.linalg.cholesky(coefficient)
    return _Noise(coefficient if power > 0 else inverse(coefficient), first[..., 0, 0] >> 1, power * own)


def _features(
    evaluator: FormEvaluator, sources: Sequence[Value], columns: Array, standard: Collection[Variable]
) -> tuple[Array, tuple[Ref, ...], tuple[Array, Array], Array, Array]:
    """The features in `columns`, as offsets (…, blocks, features) plus a design on Gaussian unknowns.

    The design is (…, rows, the unknowns' cells), with the row of each feature; its last row is zero.
    Then come the columns that depend on unknowns, and those that are standard normal ones.
    """
    front, sources = len(evaluator.axes) + 1, [*sources, constant(1.0)]
    ends = np.cumsum([math.prod(source.shape) for source in sources])
    columns = columns % ends[-1]
    owners = np.searchsorted(ends, columns, side="right")
    used = {int(slot): sources[slot] for slot in np.flatnonzero(np.bincount(owners.ravel()))}
    arrays = {slot: evaluator.shaped(source.array, source.rank) for slot, source in used.items()}
    lead = np.broadcast_shapes(*(array.shape[:front] for array in arrays.values()))
    # Laid out so that neighbouring instances are adjacent in memory.
    offsets = np.moveaxis(np.empty((*lead[:-1], *columns.shape, lead[-1])), -1, front - 1)
    rows, prior = np.full(columns.shape, -1), np.zeros(columns.shape, bool)
    designs: list[tuple[tuple[Ref, ...], Array]] = []
    for slot, source in used.items():
        size, own = math.prod(source.shape), owners == slot
        cells = columns[own] - (ends[slot] - size)
        array = np.broadcast_to(arrays[slot], arrays[slot].shape[:front] + source.shape)
        offsets[..., own] = array.reshape(*array.shape[:front], size)[..., cells]
        refs, design = (
            symbols.columns(source, evaluator.shaped) if isinstance(source, Linear) else ((), array)
        )
        if refs:
            design = np.broadcast_to(design, (*design.shape[:front], *source.shape, design.shape[-1]))
            design = design.reshape(*design.shape[:front], size, -1)
            rows[own] = cells + sum(other.shape[-2] for _, other in designs)
            designs.append((refs, design))
            bare = design.size == size * size and (design == np.eye(size)).all() and not array.any()
            prior[own] = bare and refs[0].variable in standard
    if not np.isfinite(offsets.sum()):
        offsets[~np.isfinite(offsets)] = 0  # only where the branch is not taken
    shared = (columns == columns[0]).all(axis=0)
    refs, design = _stacked(designs, front)
    return offsets, refs, (design, rows), np.asarray((rows >= 0).any(axis=0)), prior.all(axis=0) & shared


def _stacked(designs: Sequence[tuple[tuple[Ref, ...], Array]], front: int) -> tuple[tuple[Ref, ...], Array]:
    """Several designs as one, with a last row of zeros."""
    refs = tuple(dict.fromkeys(ref for own, _ in designs for ref in own))
    ends = dict(zip(refs, np.cumsum([ref.size for ref in refs]), strict=True))
    lead = np.broadcast_shapes((1,) * front, *(design.shape[:front] for _, design in designs))
    stacked = np.zeros((*lead, sum(design.shape[-2] for _, design in designs) + 1, sum(r.size for r in refs)))
    row = 0
    for own, design in designs:
        places = np.concatenate([np.arange(ends[ref] - ref.size, ends[ref]) for ref in own])
        stacked[..., row : row + design.shape[-2], places] = design
        row += design.shape[-2]
    return refs, stacked
