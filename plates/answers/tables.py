"""Answers in full, as the tables that a file holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plates.answers.display.numbers import plain
from plates.answers.laws import Finite
from plates.answers.networks import ConditionalEstimates, Information, Sensitivity
from plates.answers.posterior import Posterior
from plates.answers.results import Answer, Assignment, Columns, Estimate, Estimates, Marginals, Samples


def as_tables(answers: Sequence[Answer]) -> list[Columns]:
    """A plated answer has a table of its own; several single ones share one, with a row for each number."""
    parts = [
        part
        for answer in answers
        for part in (answer.values() if isinstance(answer, Marginals) else [answer])
    ]
    if len(parts) == 1 and isinstance(parts[0], Posterior):
        return [parts[0].columns()]
    tables: list[Columns] = []
    rows: list[dict[str, Any]] = []
    for part in parts:
        if isinstance(part, Assignment | Samples | ConditionalEstimates | Information | Sensitivity):
            tables += part.tables()
        elif isinstance(part, Estimates):
            places = np.indices(part.shape).reshape(part.ndim, -1)
            positions = {f"position{axis or ''}": place for axis, place in enumerate(places)}
            tables.append(positions | {part.name: np.asarray(part).ravel()})
        elif isinstance(part, Posterior) and part.elements.shape:
            tables.append(part.columns())
        else:
            rows += _rows(part)
    headings = dict.fromkeys(heading for row in rows for heading in row)
    shared = {heading: [row.get(heading) for row in rows] for heading in headings}
    return [*tables, shared] if rows else tables


def _rows(answer: Answer) -> list[dict[str, Any]]:
    name = {"name": answer.name}
    if isinstance(answer, Estimate):
        return [name | {"value": float(answer), "error": answer.error}]
    if not isinstance(answer, Posterior):
        return [name | {"value": float(bool(answer))}]
    if isinstance(answer.law, Finite) and not answer.law.cell_shape:
        pairs = zip(answer.law.state_names, answer.probs.ravel().tolist(), strict=True)
        return [name | {"state": state, "probability": p} for state, p in pairs]
    return [name | {heading: plain(column[0]) for heading, column in answer.columns().items()}]
