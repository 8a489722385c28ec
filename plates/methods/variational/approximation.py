"""What is asked of a variational fit, and what either kind of fit leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace

from plates.answers.distributions.laws import Law
from plates.builtins.families.flat import Flat
from plates.builtins.families.vectors import Dirichlet
from plates.builtins.supports import SUPPORTS
from plates.data.bound import Bound
from plates.density.held import Held
from plates.evaluation.problem import Problem
from plates.graph.compile import compile_graph
from plates.language.program import Declaration, Distribution
from plates.language.syntax import Number
from plates.runtime.arrays import Array, Generator
from plates.runtime.fold import Rows
from plates.runtime.frozen import frozen


@frozen
class Task:
    """The `params` are fitted together with the approximation. The problem has no values for them.

    A param starts at its value here if it is `given`, and otherwise wherever the fit likes. If the data is streamed,
    the problem has a sample of it, and `rows` has all `row_count` of them.
    """

    problem: Problem
    rng: Generator
    params: Mapping[str, Array] = field(default_factory=dict)  # (elements, *shape)
    given: Collection[str] = ()
    restarts: int | None = None
    max_iter: int = 2_000
    tol: float = 0.0
    rows: Rows[Bound] | None = None
    row_count: int = 0
    loose: bool = False  # whether a looser bound than that of gradients will do, as for the start of a chain
    may_draw: bool = False  # whether stochastic EM takes over a fit that proves weak

    @property
    def priors(self) -> list[Declaration]:
        """The params' distributions, as those of observations."""
        params = (self.problem.declarations[name] for name in self.params)
        return [replace(item, role="observed") for item in params if item.distribution is not None]


class Approximation(ABC):
    """`elbo` leaves out the params' priors, and `trace` has them. `form` says what kind of distribution it is."""

    params: dict[str, Array]
    elbo: float
    trace: list[float]
    converged: bool
    form: str
    interrupted = False  # by Ctrl-C, after which a fit gives what it has
    remarks: tuple[str, ...] = ()

    @abstractmethod
    def draws(self, names: Collection[str], count: int, rng: Generator) -> Held:
        """Of these unknowns, or of enough others that elimination can draw these."""

    @abstractmethod
    def law(self, name: str) -> Law | None:
        """Of all of an unknown's elements, if it has a closed form."""


def with_latents(problem: Problem, params: Sequence[str]) -> Problem:
    """These params as latent variables, with a flat prior if they have none."""
    if not params:
        return problem
    declarations = dict(problem.declarations)
    for item in (declarations[name] for name in params):
        kind = item.type.kind
        flat = Distribution(Dirichlet(), (("alpha", Number(1)),)) if kind == "simplex" else None
        prior = item.distribution or flat or Distribution(Flat(SUPPORTS[kind]), ())
        declarations[item.name] = replace(item, role="latent", distribution=prior, value=None, whole=False)
    program = replace(problem.bound.program, declarations=declarations)
    return replace(problem, bound=replace(problem.bound, program=program), graph=compile_graph(program))
