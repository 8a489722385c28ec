"""Chooses how a problem is solved."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TypeVar

from plates.errors import NoExactRoute, NotConverged
from plates.evaluation.problem import Problem
from plates.methods.exact.method import Exact
from plates.methods.method import Options, Route

Result = TypeVar("Result")

# Each is imported when its turn comes.
_APPROXIMATE = {
    "quadrature": ("quadrature.method", "Quadrature"),
    "ancestral": ("importance.method", "Ancestral"),
    "importance": ("importance.method", "Importance"),
    "gibbs": ("mcmc.gibbs", "Gibbs"),
    "nuts": ("mcmc.nuts", "Nuts"),
}


def _route(method: str) -> type[Route]:
    if method == "exact":
        return Exact
    module, name = _APPROXIMATE[method]
    found: type[Route] = getattr(importlib.import_module(f"plates.methods.{module}"), name)
    return found


def solve(
    problem: Problem, options: Options, given: Callable[[], str], ask: Callable[[Route], Result]
) -> Result:
    """Put one request to the method that the options name, or to the first that can answer it."""
    if options.method != "auto":
        return ask(_route(options.method)(problem, options, given))
    failures: dict[str, Exception] = {}
    for method in ("exact", *_APPROXIMATE):
        try:
            return ask(_route(method)(problem, options, given))
        except (NoExactRoute, NotConverged) as failure:
            if isinstance(failure, NotConverged) and failure.final:
                raise
            failures[method] = failure
    reasons = "".join(f"\n  {method}: {failure}" for method, failure in failures.items())
    raise NotConverged(f"no method gave an answer that can be trusted:{reasons}")
