"""Noticing that one question is asked of many small data sets of one shape, and answering it from a record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from plates.data.bound import Template
from plates.evaluation.problem import Problem
from plates.methods.targets.target import Group, Target
from plates.runtime.budget import Budget
from plates.runtime.caching import kept

if TYPE_CHECKING:
    from plates.methods.exact.recorded import Recorded, Replayed

_BREAK_EVEN = 12  # answers that take as long as recording and compiling do
_MOST_QUESTIONS = 64  # of one template


@dataclass
class _Question:
    asked: int = 0
    recorded: Recorded | None = None


@kept
def _questions(template: Template) -> dict[object, _Question]:
    return {}


def _key(target: Target) -> object:
    at = target.frame.at
    place = at.tobytes() if isinstance(at, np.ndarray) else at
    return (
        target.text,
        target.expression,
        target.type,
        target.frame.domain.plates,
        place,
        not target.declaration,
    )


def replayed(problem: Problem, groups: Sequence[Group]) -> Replayed | None:
    """The groups' laws and the log total. None leaves them, and any error, to the usual route."""
    template = problem.bound.template
    if template is None or problem.conditions or problem.intervened:
        return None
    questions = _questions(template)
    key = Budget.from_limits(), *(tuple(map(_key, group)) for group in groups)
    if (question := questions.get(key)) is None:
        if len(questions) >= _MOST_QUESTIONS:
            questions.clear()
        question = questions[key] = _Question()
    question.asked += 1
    if question.asked == _BREAK_EVEN:
        from plates.methods.exact.recorded import record

        question.recorded = record(template, problem.graph, groups)
    arrays = [problem.bound.values[name].array for name in template.names]
    return question.recorded and question.recorded(arrays)
