"""Cells in run-time form, checked against their declaration's type and support."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plates.builtins.families.restricted import Censored, Restricted, Truncated
from plates.builtins.supports import COUNT, POSITIVE
from plates.data.reading.columns import Column
from plates.data.sizes.labels import Labels, positions_in
from plates.errors import PlatesError
from plates.language.program import Declaration, Distribution
from plates.language.syntax import Number
from plates.runtime.arrays import Array

Fault = Callable[[int, str], PlatesError]  # from a flat cell and a cause

_SIMPLEX_TOLERANCE = 1e-3


def state_positions(declaration: Declaration, column: Column) -> Array:
    """Of a finite variable; -1 where a cell is missing."""
    states = declaration.type.states
    if (positions := column.spelled_exactly(states)) is not None:
        return positions
    bare = states == tuple(range(len(states)))
    return positions_in(column, states, f"a state of {declaration.name}", bare)


def read_cells(declaration: Declaration, column: Column, labels: Labels | None, bare: bool) -> Array:
    """Flat values; floats with NaN if any is missing. `labels` are those of an index type."""
    kind, states = declaration.type.kind, declaration.type.states
    if kind == "finite":
        values = positions = state_positions(declaration, column)
        if not declaration.type.named and states != tuple(range(len(states))):
            values = np.array(states)[positions]
    elif kind == "index" and labels is not None:
        what = f"an element of {declaration.type.size}" if bare else f"a label of {declaration.type.size}"
        values = positions = positions_in(column, labels, what, bare).astype(np.int64, copy=False)
    else:
        return column.numbers
    missing = positions is not column.plain and positions.min(initial=0) < 0
    return np.where(positions < 0, np.nan, values) if missing else values


def checked(declaration: Declaration, values: Array, fault: Fault) -> Array:
    """Values of shape (elements, *shape), in which NaN is missing, with each simplex renormalised."""
    name, kind = declaration.name, declaration.type.kind
    if not values.size or kind in ("finite", "index"):
        return values

    def refuse(bad: Array, cause: str) -> None:
        if bad.any():
            cell = int(bad.argmax())
            raise fault(cell, f"{name} {cause}, not {values.flat[cell]:.10g}")

    if kind != "int":
        values = values.astype(float, copy=False)
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if (np.isinf(low) or np.isinf(high)) and declaration.role not in ("const", "param"):
        refuse(np.isinf(values), "must be finite")
    leaves = declaration.distributions
    supports = {leaf.family.support for leaf in leaves}
    if kind == "int" and values.dtype.kind == "f":
        refuse(np.abs(values - np.rint(values)) > 0, "must be a whole number")
        refuse(np.abs(values) >= 2.0**63, "must fit in 64 bits")
    if low < 0 and supports == {COUNT}:
        refuse(values < 0, "is a count, so it must be 0 or more")
    if supports == {COUNT} and high > (trials := max(map(_trials, leaves))):
        refuse(values > trials, f"must be at most its {trials:g} trials")
    if leaves and all(isinstance(leaf.family, Truncated | Censored) for leaf in leaves):
        ends = np.array([_written_ends(leaf) for leaf in leaves])
        refuse(values < ends.min(), f"must be at least its low bound, {ends.min():.10g}")
        refuse(values > ends.max(), f"must be at most its high bound, {ends.max():.10g}")
    if kind == "positive" and low <= 0:
        strict = declaration.role == "const" or supports == {POSITIVE}
        refuse(values <= 0 if strict else values < 0, "must be positive")
    if kind in ("unit", "simplex") and (low < 0 or high > 1 + _SIMPLEX_TOLERANCE * (kind == "simplex")):
        refuse((values < 0) | (values > 1), "must be between 0 and 1")
    if kind == "simplex":
        return _normalised(name, values, fault)
    if declaration.type.rank == 2:
        _check_covariances(name, values, fault)
    if kind == "corr":
        refuse(np.eye(values.shape[-1]) * np.abs(values - 1) > 1e-6, "must have ones on its diagonal")
    if kind == "ordered":
        refuse(np.diff(values, prepend=-np.inf) < 0, "must rise from each entry to the next")
    return values


def checked_data(declaration: Declaration, cells: Array, fault: Fault) -> tuple[Array, bool]:
    """As `checked`, and whether any cell is missing."""
    if declaration.type.kind == "real" and surely_finite(cells):
        return cells, False
    cells = checked(declaration, cells, fault)
    return cells, cells.dtype.kind == "f" and bool(np.isnan(cells.min()))


def surely_finite(values: Array) -> bool:
    """Whether they are doubles and all finite, in one quick pass. It also says no if their squares overflow."""
    with np.errstate(all="ignore"):
        return values.dtype == float and bool(np.isfinite(np.vdot(values, values)))


def _written_ends(node: Distribution) -> list[float]:
    """Of a truncated or censored family; infinite unless they are written as numbers."""
    assert isinstance(node.family, Restricted)
    own = dict(zip(node.family.keywords[::-1], (value for _, value in node.arguments[::-1]), strict=False))
    ends = ((own.get("low"), -np.inf), (own.get("high"), np.inf))
    return [end.value if isinstance(end, Number) else otherwise for end, otherwise in ends]


def _trials(node: Distribution) -> float:
    """The most that a count can be, if its family has a number of trials and that is written out."""
    slot = None if node.family.rank else node.family.slot("trials")
    trials = None if slot is None else node.arguments[slot][1]
    return trials.value if isinstance(trials, Number) else np.inf


def _normalised(name: str, values: Array, fault: Fault) -> Array:
    sums = values.sum(axis=-1, keepdims=True)
    errors = np.abs(sums - 1)
    if (bad := errors > _SIMPLEX_TOLERANCE + 1e-12).any():
        row = int(bad.argmax())
        raise fault(row * values.shape[-1], f"the probabilities of {name} sum to {sums.flat[row]:.6g}, not 1")
    return np.asarray(values / np.where(errors > 1e-14, sums, 1.0))


def _check_covariances(name: str, values: Array, fault: Fault) -> None:
    side = values.shape[-1]
    matrices = values.reshape(-1, side, side)
    matrices = np.where(np.isfinite(matrices).all(axis=(1, 2), keepdims=True), matrices, np.eye(side))
    scales = np.sqrt(np.abs(np.einsum("nii->ni", matrices)))
    scales[scales == 0] = 1.0
    correlations = matrices / (scales[:, :, None] * scales[:, None, :])
    for bad, cause in (
        (np.abs(correlations - correlations.swapaxes(1, 2)).max(axis=(1, 2)) > 1e-6, "symmetric"),
        (np.linalg.eigvalsh(correlations)[:, 0] <= 0, "positive definite"),
    ):
        if bad.any():
            raise fault(int(bad.argmax()) * side * side, f"{name} is a covariance, so it must be {cause}")
