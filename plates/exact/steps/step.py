"""One step of a plan: its forward pass, and what the reverse pass asks of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.steps.belief import Belief
from plates.exact.steps.outline import Outline
from plates.runtime.arrays import Array


class RunValues(NamedTuple):
    """What one run of a plan puts in the places that the plan leaves open."""

    factors: dict[Outline, Factor]  # those given, and each step's outputs
    variables: Mapping[Variable, Variable]  # the real one for each stand-in


@dataclass
class Choices:
    """Values chosen so far, as (draws, atoms, *atom): states if finite. With no `rng`, the best ones."""

    draws: int
    rng: np.random.Generator | None
    values: dict[Variable, Array] = field(default_factory=dict)

    def read(self, ref: Ref) -> Array:
        return self.values[ref.variable][:, picks.as_index(ref.pick)]

    def write(self, variable: Variable, atoms: Pick, values: Array) -> None:
        if (
            values.shape[:2] == (self.draws, variable.count)
            and isinstance(atoms, range)
            and (type(values) is not np.ndarray or values.flags.writeable)
        ):
            self.values[variable] = values
            return
        if variable not in self.values:
            self.values[variable] = np.zeros((self.draws, variable.count, *values.shape[2:]), values.dtype)
        self.values[variable][:, picks.as_index(atoms)] = values

    def at_states(self, array: Array, axes: Sequence[Ref]) -> Array:
        """A factor's array at the chosen states of its axes, as (draws or 1, instances or 1, *own)."""
        states = [self.read(ref) if length > 1 else 0 for ref, length in zip(axes, array.shape, strict=False)]
        return np.asarray(array[(*states, np.arange(array.shape[len(axes)])[None])])


class Step(ABC):
    """Takes `inputs` out of the product and puts `outputs` in.

    A step never changes once it is made. What one run must remember, `forward` returns to be `kept`.
    """

    inputs: Sequence[Outline]
    outputs: Sequence[Outline]
    variables: Sequence[Variable] = ()  # those that it eliminates
    enumerated: float = 0  # the numbers that it holds for all the joint states of finite neighbours

    @abstractmethod
    def forward(self, numbers: RunValues) -> Any:
        """Add the outputs' factors to `numbers`."""

    def sources(self, wanted: Collection[Outline]) -> Sequence[Outline]:
        """The outputs whose beliefs give those of the wanted inputs."""
        return self.outputs

    @abstractmethod
    def reverse(
        self, kept: Any, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        """The beliefs of the wanted inputs, from those of their sources."""

    def choose(self, kept: Any, assignment: Choices) -> None:  # noqa: B027
        """Choose values for its variables, given those of the variables eliminated after them."""
