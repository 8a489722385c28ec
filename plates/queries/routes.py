"""Chooses how a problem is solved."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from plates.factors.problem import Problem
from plates.queries.exact import Exact
from plates.queries.route import Options, Route

Result = TypeVar("Result")


def solve(
    problem: Problem, options: Options, given: Callable[[], str], ask: Callable[[Route], Result]
) -> Result:
    """Put one request to the first route that can answer it."""
    return ask(Exact(problem, options, given))
