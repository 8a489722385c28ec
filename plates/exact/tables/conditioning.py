"""Cutset conditioning (Pearl, 1988): running once for each joint state of a few variables, to fit in memory."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from plates.exact.tables.logarithms import log_pass
from plates.exact.tables.passes import LOWEST, Pass, PlainPass, Weights, state_type
from plates.exact.tables.plan import ContractionPlan
from plates.runtime.arrays import Array


def run(plan: ContractionPlan, tables: Sequence[Array]) -> "Pass | Conditioned":
    """The forward pass of a plan, on logarithms if its task says so."""
    return Conditioned(plan, tables) if plan.cut else _run_whole(plan, tables)


def _run_whole(plan: ContractionPlan, tables: Sequence[Array]) -> Pass:
    return log_pass(plan, tables) if plan.task.logs else PlainPass(plan, tables)


class Conditioned:
    """Answers as a `Pass` does, holding one case's tables at a time and computing them again when asked."""

    def __init__(self, plan: ContractionPlan, tables: Sequence[Array]) -> None:
        self._plan, self._tables, self.logs = plan, tables, plan.task.logs
        self._maximising = bool(plan.task.maximise)
        self._sizes = [plan.task.sizes[variable] for variable in plan.cut]
        combine = np.maximum if self._maximising else np.logaddexp if plan.task.logs else np.add
        self.message: Array = np.array(-np.inf if plan.task.logs else 0.0)
        self._best: Array = np.array(0)  # the number of the first best case
        for number, case in enumerate(self._cases()):
            message = self._run(case).message
            if self._maximising:
                self._best = np.where(message > self.message, number, self._best)
            self.message = combine(self.message, message)

    def _cases(self) -> Iterator[dict[int, int]]:
        for states in product(*map(range, self._sizes)):
            yield dict(zip(self._plan.cut, states, strict=True))

    def _index(self, slot: int, case: Mapping[int, int]) -> tuple[int | slice, ...]:
        return tuple(case.get(variable, slice(None)) for variable in self._plan.task.scopes[slot])

    def _run(self, case: Mapping[int, int]) -> Pass:
        return _run_whole(
            self._plan, [table[self._index(slot, case)] for slot, table in enumerate(self._tables)]
        )

    def _share(self, number: int, part: Pass) -> Array:
        """The probability of a case, given each state of the kept variables."""
        if self._maximising:
            return np.asarray(self._best == number, float)
        if self._plan.task.logs:
            return np.exp(part.message - np.maximum(self.message, LOWEST))
        return part.message / np.where(self.message > 0, self.message, 1)

    def reverse(
        self, weights: Array, tables: Collection[int], variables: Iterable[int], batched: bool = False
    ) -> Weights:
        plan = self._plan
        count = weights.shape[-1:] if batched else ()
        of_variables = {variable: np.zeros((plan.task.sizes[variable], *count)) for variable in variables}
        of_tables = {
            slot: np.zeros(self._tables[slot].shape[: -1 if batched else None] + count) for slot in tables
        }
        uncut = [variable for variable in of_variables if variable not in plan.cut]
        for number, case in enumerate(self._cases()):
            part = self._run(case)
            share = weights * self._share(number, part)
            by_table, by_variable = part.reverse(share, tables, uncut, batched)
            del part
            for slot, weight in by_table.items():
                of_tables[slot][self._index(slot, case)] += weight
            for variable, total in of_variables.items():
                if variable in case:
                    total[case[variable]] += share if batched else share.sum()
                else:
                    total += by_variable[variable]
        return of_tables, of_variables

    def choose(
        self, kept: Mapping[int, Array], shape: tuple[int, ...], rng: np.random.Generator | None
    ) -> dict[int, Array]:
        task = self._plan.task
        chosen: dict[int, Array] = {}
        if rng is None and not self._maximising:
            return chosen
        seen = np.zeros(shape)
        for number, case in enumerate(self._cases()):
            part = self._run(case)
            share = self._share(number, part)
            at = [
                0 if length == 1 else kept[variable]
                for variable, length in zip(task.keep, share.shape, strict=True)
            ]
            share = np.broadcast_to(share[tuple(at)], shape)
            seen += share
            # A case replaces the earlier ones with its share of the probability seen so far.
            taken = share > (0 if rng is None else seen * rng.random(shape))
            if taken.any():
                inside = {
                    variable: np.broadcast_to(states, shape)[taken] for variable, states in kept.items()
                }
                for variable, states in (part.choose(inside, (int(taken.sum()),), rng) | case).items():
                    if variable not in chosen:
                        chosen[variable] = np.zeros(shape, state_type(task.sizes[variable]))
                    chosen[variable][taken] = states
            del part
        for variable in self._plan.order + list(self._plan.cut):
            if variable not in chosen and (rng is not None or variable in task.maximise):
                chosen[variable] = np.zeros(shape, np.int8)  # every kept state was impossible
        return chosen
