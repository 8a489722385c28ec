"""A model with the evidence and the options of one query, ready to be put to the methods."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from plates.errors import QueryError
from plates.evaluation.problem import Problem
from plates.language.program import Evidence, Question
from plates.methods.exact.network import NetworkMethod
from plates.methods.method import Method, Options
from plates.methods.registry import OneMode, Result, proper, solve
from plates.queries.compiled import CompiledModel


class Request:
    """`written` is the evidence after the query's bar, and `given` is more of it from Python."""

    def __init__(
        self,
        model: CompiledModel,
        written: Sequence[Evidence],
        given: Mapping[str, Any] | None,
        options: Options,
    ) -> None:
        self.model, self.written, self.given, self.options = model, written, given, options

    def network(self) -> NetworkMethod | None:
        """None unless the model is a network whose tables can take this evidence."""
        if self.model.tables is None:
            return None
        method = NetworkMethod(self.model.tables)
        return method if method.take(self.written, self.given) else None

    @cached_property
    def evidence(self) -> tuple[Evidence, ...]:
        return (*self.written, *self.model.evidence(self.given))

    @cached_property
    def problem(self) -> Problem:
        return proper(self.model.problem(self.evidence))

    @cached_property
    def described(self) -> Callable[[], str]:
        return self.model.describe(self.evidence)

    def require_exact(self, question: Question) -> None:
        if self.options.method not in ("auto", "exact"):
            raise QueryError(f"{question.query.kind} is only computed exactly: leave the method out")

    def solve(self, ask: Callable[[Method], Result], one_mode: OneMode = "never") -> Result:
        return solve(self.problem, self.options, self.described, ask, one_mode)
