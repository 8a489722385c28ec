"""Evidence that a linear function of Gaussian variables has a value, met by a change of variables.

Each equation is solved for one cell. That cell then counts as known, except that its value is linear in others.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from plates.errors import NoExactRoute, QueryError
from plates.evaluation.mentions import through_lets
from plates.exact.factors.factor import Ref, Solution, Variable
from plates.exact.lowering import symbols
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Opaque
from plates.language.program import Declaration, Program
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_DEPENDENT = 1e-12  # pivot of an equation that the others imply or contradict


@frozen
class Equation(Declaration):
    """A condition whose `value` must be zero in every cell that is not blank."""

    def no_density(self) -> QueryError:
        return QueryError(
            f"{self.name} has probability zero, and is no linear equation in normal variables: "
            "observe it with some noise"
        )

    def require_free(self, program: Program, held: Collection[str]) -> None:
        names = tuple(name for name in through_lets(program, self.parent_names) if name in held)
        if names:
            raise NoExactRoute(f"{self.name} needs {', '.join(names)} to be eliminated exactly", names)


def solve(equations: Sequence[Equation], evaluator: SymbolicEvaluator) -> float:
    """Gives the variables their `solution`, and returns the log Jacobian of the change."""
    from scipy.linalg import qr

    refs, design, target = _stacked(equations, evaluator)
    lengths = np.linalg.norm(design, axis=1, keepdims=True)
    design = design / np.where(lengths > 0, lengths, 1.0)
    target = target / np.where(lengths > 0, lengths, 1.0)
    upper, order = qr(design, mode="r", pivoting=True) if design.size else (design, np.zeros(0, int))
    sizes, pivots = np.abs(np.diagonal(upper)), order[: len(design)]
    if (sizes > _DEPENDENT).sum() < len(design):
        raise QueryError(
            f"the evidence {', '.join(item.name for item in equations)} repeats or contradicts itself or the data: "
            "leave out what is already determined"
        )
    solved = np.linalg.solve(design[:, pivots], np.hstack([target, -design]))
    offsets, gains = solved[:, 0], np.vstack([solved[:, 1:], np.zeros(design.shape[1])])
    gains[:, pivots] = 0.0
    starts = np.cumsum([0, *(ref.size for ref in refs)])
    terms = dict(zip(refs, np.split(gains, starts[1:-1], axis=1), strict=False))
    for row, column in enumerate(pivots):
        place = int(np.searchsorted(starts, column, side="right")) - 1
        variable, cell = refs[place].variable, (refs[place].pick, column - starts[place])
        shape = (variable.count, variable.size)
        if variable.known is None or variable.data is None:
            variable.known, variable.data = np.zeros(shape, bool), np.zeros(shape)
        variable.solution = variable.solution or Solution(np.full(shape, -1), terms)
        variable.known[cell], variable.data[cell], variable.solution.rows[cell] = True, offsets[row], row
    return float(-np.log(sizes).sum() - np.log(lengths).sum())


def _stacked(equations: Sequence[Equation], evaluator: SymbolicEvaluator) -> tuple[list[Ref], Array, Array]:
    """The elements that the equations read, and all of them as design · X = target."""
    blocks, targets = [], []
    for equation in equations:
        assert equation.value is not None
        try:
            residual = evaluator.value(equation.value)
        except Opaque:
            raise equation.no_density() from None
        own, design = symbols.columns(residual, evaluator.shaped)
        stated = ~np.isnan(offsets := np.ravel(residual.array))
        design = design.reshape(len(stated), -1)[stated]
        blocks.append(
            dict(zip(own, np.split(design, np.cumsum([r.size for r in own]), axis=1), strict=False))
        )
        targets.append(-offsets[stated, None] * 1.0)
    refs = list(dict.fromkeys(ref for block in blocks for ref in block))
    rows = [
        np.hstack([target[:, :0], *(block.get(ref, np.zeros((len(target), ref.size))) for ref in refs)])
        for block, target in zip(blocks, targets, strict=True)
    ]
    return refs, np.vstack(rows), np.vstack(targets)


def with_solved(variable: Variable, values: Mapping[str, Array], draws: int) -> Array:
    """A variable's draws as (draws, elements, cells), with its solved cells computed from the other `values`."""
    solution = variable.solution
    assert solution is not None and variable.data is not None
    own = (
        values[variable.name].reshape(draws, *variable.data.shape)
        if variable.name in values
        else variable.data
    )
    for ref, gains in solution.terms.items():
        if gains.any():
            own = (
                own + (values[ref.variable.name][:, ref.pick].reshape(draws, -1) @ gains.T)[:, solution.rows]
            )
    return np.broadcast_to(own, (draws, *variable.data.shape))
