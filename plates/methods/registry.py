"""The methods of inference, and the choice among them. A new method is a `Method` and a row here."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, TypeVar

from plates.errors import NoExactRoute, NotConverged
from plates.evaluation.problem import Problem

if TYPE_CHECKING:
    from plates.methods.method import Method, Options

Result = TypeVar("Result")

# In the order that "auto" tries them. Each is imported when its turn comes.
REGISTRY = {
    "exact": "plates.methods.exact.method:Exact",
    "quadrature": "plates.methods.quadrature.method:Quadrature",
    "ancestral": "plates.methods.importance.method:Ancestral",
    "importance": "plates.methods.importance.method:Importance",
    "gibbs": "plates.methods.mcmc.method:Gibbs",
    "nuts": "plates.methods.mcmc.method:Nuts",
}
METHODS = ("auto", *REGISTRY)

_load: Callable[[str], type[Method]] = cache(resolve_name)


def solve(
    problem: Problem, options: Options, given: Callable[[], str], ask: Callable[[Method], Result]
) -> Result:
    """Put one request to the method that the options name, or to the first that can answer it."""
    if options.method != "auto":
        return ask(_load(REGISTRY[options.method])(problem, options, given))
    failures: dict[str, Exception] = {}
    for name, path in REGISTRY.items():
        try:
            return ask(_load(path)(problem, options, given))
        except (NoExactRoute, NotConverged) as failure:
            if isinstance(failure, NotConverged) and failure.final:
                raise
            failures[name] = failure
    reasons = "".join(f"\n  {name}: {failure}" for name, failure in failures.items())
    raise NotConverged(f"no method gave an answer that can be trusted:{reasons}")
