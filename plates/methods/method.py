"""What every way of computing a posterior provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar

import numpy as np

from plates.answers.posterior import Posterior
from plates.answers.results import Basis, Estimate, Estimates
from plates.errors import NotConverged, QueryError
from plates.evaluation.environment import Environment
from plates.evaluation.problem import Problem
from plates.language.diagnostics import suggestion
from plates.methods.registry import METHODS
from plates.methods.targets.target import Group, Target
from plates.runtime.arrays import Array, within_limit
from plates.runtime.frozen import frozen


@frozen
class Options:
    method: str = "auto"
    seed: int | None = None
    draws: int | None = None  # by default, samplers draw until their diagnostics pass

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            hint = suggestion(self.method, METHODS) or f"the methods are {', '.join(METHODS)}"
            raise QueryError(f"there is no method {self.method!r}: {hint}")
        if self.seed is not None:
            require_whole(self.seed, "the seed", 0)
        if self.draws is not None:
            require_draws(self.draws)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def require_whole(value: object, what: str, least: int) -> None:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise QueryError(f"{what} must be a whole number of at least {least}, not {value!r}")


def require_draws(count: int) -> None:
    require_whole(count, "the number of draws", 1)
    within_limit(count, "a set of that many draws", cell_bytes=1)  # each variable's are checked later


AUTO, EXACT = Options(), Options("exact")


class Method(ABC):
    """Each operation raises `NoExactRoute` or `NotConverged` if this method cannot do it."""

    local: ClassVar[bool] = False  # it moves by small steps, and so cannot weigh modes that lie apart
    improvable = False  # whether a local search might better what `best` has found

    def __init__(self, problem: Problem, options: Options, given: Callable[[], str]) -> None:
        self.problem, self.options, self.given = problem, options, given

    @abstractmethod
    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]: ...

    def probability(self, target: Target) -> Estimate | Estimates:
        return self.expectation(target)

    @abstractmethod
    def expectation(self, target: Target) -> Estimate | Estimates: ...

    def best(self, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
        """The targets' most probable values as (elements, *shape), and the log of the unnormalised joint there."""
        raise NotConverged("this method does not search for a maximum: leave the method out")

    @abstractmethod
    def log_total(self) -> Estimate:
        """The log of the unnormalised joint summed over all unknowns."""

    @abstractmethod
    def draws(self, names: Collection[str], count: int) -> tuple[Environment, Basis]:
        """Posterior draws of these declarations, as the environment's held values."""
