"""Chooses how a problem is solved."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TypeVar

from plates.errors import NoExactRoute, NotConverged
from plates.factors.problem import Problem
from plates.queries.exact import Exact
from plates.queries.route import Options, Route

Result = TypeVar("Result")

# Each is imported when its turn comes.
_APPROXIMATE = {
    "quadrature": ("integrated", "Quadrature"),
    "ancestral": ("independent", "Ancestral"),
    "importance": ("independent", "Importance"),
    "gibbs": ("gibbs", "Gibbs"),
    "nuts": ("nuts", "Nuts"),
}


def _route(method: str) -> type[Route]:
    if method == "exact":
        return Exact
    module, name = _APPROXIMATE[method]
    found: type[Route] = getattr(importlib.import_module(f"plates.queries.{module}"), name)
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
