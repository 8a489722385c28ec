"""Answers in full, as the tables that a file holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.answers.posterior import Posterior
from plates.answers.results import Answer, Columns, Estimate, Estimates, Marginals, Tabular
from plates.answers.summary import stacked, summary_columns


def as_tables(answers: Sequence[Answer]) -> list[Columns]:
    """A plated answer has a table of its own; marginals and single answers share one, with a row for each number."""
    if len(answers) == 1 and isinstance(answers[0], Posterior):
        return answers[0].tables()
    tables: list[Columns] = []
    shared: list[Columns] = []
    for answer in answers:
        if isinstance(answer, Marginals):
            shared += map(summary_columns, answer.values())
        elif isinstance(answer, Posterior) and not answer.elements.shape:
            shared.append(summary_columns(answer))
        elif isinstance(answer, Tabular):
            tables += answer.tables()
        elif isinstance(answer, Estimates):
            places = np.indices(answer.shape).reshape(answer.ndim, -1)
            positions = {f"position{axis or ''}": place for axis, place in enumerate(places)}
            tables.append(positions | {answer.name: np.asarray(answer).ravel()})
        else:
            value = float(answer) if isinstance(answer, Estimate) else float(bool(answer))
            shared.append(
                {"name": np.array([answer.name], object), "value": [value], "error": [answer.error]}
            )
    return [*tables, stacked(shared)] if shared else tables
