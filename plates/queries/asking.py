"""A query as Python gives it: its arguments are checked, and it goes to the rows wherever they are."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

from plates.errors import QueryError
from plates.language.program import Question
from plates.methods.method import AUTO, Options
from plates.queries.answering import answer
from plates.queries.compiled import CompiledModel
from plates.runtime.workers import workers

GivenValues = Mapping[str, Any] | None  # evidence from Python, as in `given={"grass": "wet"}`


def ask(
    compiled: CompiledModel,
    question: Question,
    given: GivenValues,
    scheduler: Any = None,
    method: str = "auto",
    seed: int | None = None,
    draws: int | None = None,
) -> Any:
    options = AUTO if method == "auto" and seed is None and draws is None else Options(method, seed, draws)
    if scheduler is None and compiled.bound.stream is None:
        return answer(compiled, question, given, options)
    from plates.queries.streamed import answer_streamed

    with workers(scheduler) as team:
        return answer_streamed(compiled, question, given, options, team)


def checked_evidence(given: object) -> GivenValues:
    if given is None or (isinstance(given, (dict, Mapping)) and all(map(isinstance, given, repeat(str)))):
        return given
    raise QueryError("given must be a dict from names to values, as in given={'grass': 'wet'}")


def checked_text(value: object, what: str = "a name or a query") -> str:
    if not isinstance(value, str):
        raise QueryError(f"expected {what} as text, not {value!r}")
    return value
