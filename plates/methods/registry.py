"""The methods of inference, and the choice among them. A new method is a `Method` and a row here.

A network's own tables come first (`network_first`). What they leave is posed as a problem for `solve`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import cache
from itertools import chain
from pkgutil import resolve_name
from threading import RLock
from typing import TYPE_CHECKING, Literal, TypeVar

from plates.errors import NoExactRoute, NotConverged, SeparateModes
from plates.runtime.caching import kept

if TYPE_CHECKING:
    from plates.answers.results import Estimate
    from plates.evaluation.problem import Problem
    from plates.methods.exact.network import NetworkMethod
    from plates.methods.method import Method, Options

Result = TypeVar("Result")
OneMode = Literal["never", "if huge", "if large", "always"]

# In the order that "auto" tries them where their costs allow. Each is imported when its turn comes.
REGISTRY = {
    "exact": "plates.methods.exact.method:Exact",
    "quadrature": "plates.methods.quadrature.method:Quadrature",
    "ancestral": "plates.methods.importance.method:Ancestral",
    "importance": "plates.methods.importance.method:Importance",
    "nuts": "plates.methods.mcmc.method:Nuts",
    "gibbs": "plates.methods.mcmc.method:Gibbs",
    "propagation": "plates.methods.propagation:Propagation",
    "variational": "plates.methods.variational.method:Variational",
}
_ONLY_IF_NAMED = {"propagation", "variational"}  # their error is unknown
_NAMELESS = {
    "forced importance": "plates.methods.importance.method:ForcedImportance",
    "one mode": "plates.methods.variational.one_mode:OneMode",
    "one long chain": "plates.methods.variational.one_mode:OneLongChain",
}
METHODS = ("auto", *REGISTRY)

_load: Callable[[str], type[Method]] = cache(resolve_name)


def network_first(
    options: Options,
    network: Callable[[], NetworkMethod | None],
    ask: Callable[[NetworkMethod], Result | None],
    otherwise: Callable[[], Result],
) -> Result:
    """Ask the network's tables, if there are any and the options allow. If they fail, only "auto" goes on."""
    if options.method in ("auto", "exact") and (method := network()):
        try:
            if (found := ask(method)) is not None:
                return found
        except NoExactRoute:
            if options.method == "exact":
                raise
    return otherwise()


@kept
def _lock(problem: Problem) -> RLock:
    return RLock()


def proper(problem: Problem) -> Problem:
    """The same problem, unless flat priors leave it without a posterior."""
    if problem.has_flat_priors:
        from plates.density.propriety import require_proper

        require_proper(problem)
    return problem


def solve(
    problem: Problem,
    options: Options,
    given: Callable[[], str],
    ask: Callable[[Method], Result],
    one_mode: OneMode = "never",
) -> Result:
    """Put one request to the method that the options name, or to the first that can answer it.

    `one_mode` says when a model with components may be answered from a single mode, which the answer then says.
    """
    return _first(problem, options, given, ask, _in_turn(problem, one_mode))


def log_total(problem: Problem, options: Options, given: Callable[[], str]) -> Estimate:
    """Chains come late whatever they cost, since the other methods search for every mode."""
    searching = (name for name in _in_turn(problem) if name in ("exact", "quadrature", "importance"))
    in_turn = chain(searching, ["nuts", "forced importance"])
    return _first(problem, options, given, lambda method: method.log_total(), in_turn)


def _first(
    problem: Problem,
    options: Options,
    given: Callable[[], str],
    ask: Callable[[Method], Result],
    in_turn: Iterable[str],
) -> Result:
    from numpy.linalg import LinAlgError  # `plates --help` reads this module, and must not wait for numpy

    proper(problem)

    def method(name: str) -> type[Method]:
        return _load(REGISTRY.get(name) or _NAMELESS[name])

    def attempt(name: str) -> Result:
        """An approximation goes on from the work that it keeps with the problem, so threads must take turns."""
        try:
            with nullcontext() if name == "exact" else _lock(problem):
                return ask(method(name)(problem, options, given))
        except (LinAlgError, ArithmeticError) as error:
            raise NotConverged(f"{name} met numbers beyond the reach of floating point ({error})") from error

    if options.method != "auto":
        return attempt(options.method)
    failures: dict[str, NoExactRoute | NotConverged] = {}
    apart = None
    for name in in_turn:
        try:
            if not (apart and method(name).local):
                return attempt(name)
        except SeparateModes as failure:
            apart = failure
        except (NoExactRoute, NotConverged) as failure:
            if isinstance(failure, NotConverged) and failure.final:
                raise
            failures[name.removeprefix("forced ")] = failure
    reasons = "".join(f"\n  {name}: {failures[name]}" for name in REGISTRY if name in failures)
    if all(item.type.discrete or problem.complete(item.name) for item in problem.relevant() if item.random):
        reasons += "\nIf it is named, the method propagation may give marginals, of unknown error."
    raise apart or NotConverged(f"no method gave an answer that can be trusted:{reasons}")


def _in_turn(problem: Problem, one_mode: OneMode = "never") -> Iterator[str]:
    exact, *others = (name for name in REGISTRY if name not in _ONLY_IF_NAMED)
    first = [exact]
    if one_mode != "never" and problem.bound.program.plates:
        from plates.methods.components import HUGE, LARGE, has_many_modes, is_beyond_elimination

        name, least = ("one long chain", HUGE) if one_mode == "if huge" else ("one mode", LARGE)
        if one_mode == "always" or has_many_modes(problem, least):
            first.insert(0 if is_beyond_elimination(problem) else 1, name)
    yield from first
    from plates.methods.costs import costs_of

    work = costs_of(problem).seconds
    yield from sorted(others, key=lambda name: work.get(name, 0))
