"""Draws from a blend of distributions, as in `Multinomial(n, theta[d] @ phi)`.

Each counted draw first picks a row of `phi` by `theta`. Those picks are finite unknowns that the model leaves out.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from plates.evaluation.branches import branches, log_density, outcome
from plates.evaluation.values import Value
from plates.exact.factors.factor import Variable
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Scaled
from plates.language.program import Declaration
from plates.methods.variational.ascent.finite.switches import Switches
from plates.methods.variational.ascent.marginals import Marginal
from plates.methods.variational.ascent.summands import unsuited
from plates.record.node import varies
from plates.runtime.arrays import Array

MOST_DRAWS = 30_000_000


class _BlendEvaluator(SymbolicEvaluator):
    """Notes the two sides of a blend, and puts even chances in its place."""

    even: Value | None = None

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        if symbol != "@" or not isinstance(left, Scaled) or (left.rank, right.rank) != (1, 2):
            return super().binary(symbol, left, right)
        self.shares, self.rows = left, right
        self.even = Value(np.full((1, right.shape[1]), 1 / right.shape[1]), 1)
        return self.even


class Blends(Switches):
    """Raises `NoExactRoute` unless unknown shares blend the same rows at every element of the declaration."""

    def __init__(self, lowering: Lowering, item: Declaration, marginals: Mapping[str, Marginal]) -> None:
        lowering, self._name = lowering.evaluated_by(_BlendEvaluator), item.name
        self._place_shares(marginals)
        parts = lowering.over(lowering.frame(item), lambda evaluator: self._read(evaluator, item), item.name)
        if len(parts) != 1:
            raise unsuited(item.name, "its elements are not alike")
        terms, log_ways = parts[0][1]
        components = terms[0][1].shape[1]
        self._choose_among([Variable("(component)", len(terms[0][0]), components, np.arange(components))])
        self._lay_out(terms)
        self._offset += log_ways

    def _read(self, evaluator: _BlendEvaluator, item: Declaration) -> tuple[list[tuple[Array, Array]], float]:
        """The terms of the shares and of the rows, and the log of the number of orders that the draws could have."""
        x, (branch, *others) = evaluator.read(item.name, evaluator.frame.at), branches(evaluator, item)
        plain = all(type(own) is Value and not varies(own.array) for own in (x, *branch.arguments.values()))
        if others or not plain or branch.arguments["p"] is not evaluator.even or x.rank != branch.family.rank:
            raise unsuited(item.name, "it is no draw from one blend")
        (data, blank), count, rows = outcome(branch, x), evaluator.frame.count, evaluator.rows
        data = np.broadcast_to(data, (count, *x.shape)).astype(np.intp)
        if blank is not None or (x.rank and not 0 < data.sum() <= MOST_DRAWS):
            raise unsuited(item.name, "it has blanks, or too many draws")
        elements, outcomes = np.arange(count), data
        if x.rank:
            elements, outcomes = (own.repeat(data[data > 0]) for own in np.nonzero(data))
        if isinstance(rows, Scaled) and rows.atoms.lead == (1,):
            table = self._places_of(rows)[0]
        elif type(rows) is Value and rows.lead == (1,) and not varies(rows.array):
            table = np.log(rows.array[0] * 1.0)
        else:
            raise unsuited(item.name, "its elements blend different rows")
        atoms, kinds = np.unique(np.broadcast_to(evaluator.shares.atoms.array, count), return_inverse=True)
        shares = self._places_of(evaluator.shares, atoms)
        log = np.broadcast_to(log_density(evaluator, branch, x), count).sum()
        return [(kinds[elements], shares), (outcomes, table.T)], log + len(outcomes) * np.log(rows.shape[1])

    def _places_of(self, value: Scaled, codes: Array | None = None) -> Array:
        """Where the cells of these atoms are among all shares."""
        codes = value.atoms.array if codes is None else codes
        (variable, first), *others = value.variables.items()
        unscaled = value.power == 1 and (value.array == 1).all()
        if others or not (value.atom_shape and unscaled) or (codes < 0).any():
            raise unsuited(self._name, "it blends more than plain shares")
        starts = self._spans[variable].start + (codes // 2 - first) * variable.size
        return np.asarray(starts[..., None] + np.arange(variable.size))
