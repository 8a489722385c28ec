"""The posterior of a variable that nothing observed depends on: its distribution, averaged over its parents."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from plates.builtins.families.family import Members
from plates.builtins.supports import REAL
from plates.evaluation.branches import Branch, branches, named_arrays
from plates.evaluation.values import Value
from plates.exact.lowering import symbols
from plates.exact.lowering.cells import Cells
from plates.exact.lowering.conjugate import as_bernoulli, flat_arguments, paired_argument
from plates.exact.lowering.gaussian import noise_of, spread_cells
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Opaque, Scaled
from plates.exact.readings import Reading, fixed, normal_members, reading
from plates.exact.steps.belief import Belief
from plates.language.program import Declaration
from plates.runtime.arrays import Array


def predictive_readings(evaluator: SymbolicEvaluator, declaration: Declaration) -> Iterator[Reading]:
    shape = evaluator.bound.shape(declaration.name)
    evaluator.weighs(declaration)
    for branch in branches(evaluator, declaration):
        repeats = shape[: len(shape) - branch.family.rank]
        if all(type(value) is Value for value in branch.arguments.values()):
            cells = Cells(evaluator, repeats, branch.mask)
            arguments = flat_arguments(cells, branch, named_arrays(evaluator, branch)[0])
            yield reading(cells, arguments, fixed(branch.family))
        elif branch.family.gaussian and branch.family.support is REAL:
            yield from _normal_readings(evaluator, branch, shape)
        else:
            yield from _compound_readings(evaluator, as_bernoulli(branch), repeats)


def _compound_readings(
    evaluator: SymbolicEvaluator, branch: Branch, repeats: tuple[int, ...]
) -> Iterator[Reading]:
    pairing, value, named = paired_argument(evaluator, branch)
    cells = Cells(evaluator, repeats, branch.mask)
    arguments = flat_arguments(cells, branch, named)

    def members(belief: Belief, complement: Array, *own: Array) -> Members:
        assert belief.conjugate and belief.conjugate.prior
        posterior = belief.conjugate.prior.arguments(belief.statistics)
        if complement.any():
            posterior = tuple(
                np.where(complement, second, first) for first, second in (posterior, posterior[::-1])
            )
        return pairing.predictive(*posterior, *own)

    for case in cells.cases(value):
        if case.ref is None:
            yield reading(cells, arguments, fixed(branch.family), case)
        else:
            complement = case.complement if case.complement.any() else evaluator.shaped(np.zeros(1, bool))
            yield reading(cells, [complement, *arguments], members, case)


def _normal_readings(
    evaluator: SymbolicEvaluator, branch: Branch, shape: tuple[int, ...]
) -> Iterator[Reading]:
    noise, rank = noise_of(evaluator, branch), len(shape)
    spread = spread_cells(noise, branch.family.rank)
    if isinstance(spread, Scaled):
        if any(length > 1 for length in spread.atoms.shape):
            raise Opaque(spread)
        spread = Scaled(
            spread.array, spread.rank, Value(spread.atoms.array.reshape(spread.atoms.lead)), spread.variables
        )
    mean = evaluator.binary("+", noise.mean, Value(np.zeros((1, *shape)), rank))
    refs, design = symbols.columns(mean, evaluator.shaped)
    width = evaluator.shaped(noise.width.array, noise.width.rank)
    arrays = [evaluator.shaped(mean.array, rank), design, width if branch.family.rank else width**2]
    cells = Cells(evaluator, (), branch.mask)
    for case in cells.cases(spread):

        def members(belief: Belief, *own: Array, scaled: bool = case.ref is not None) -> Members:
            if belief.conjugate and not scaled:
                raise Opaque(noise.mean).explained(f"the prediction of {branch.declaration.name}")
            return normal_members(belief, rank, *own)

        yield reading(cells, arrays, members, case, refs)
