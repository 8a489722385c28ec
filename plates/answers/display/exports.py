"""Answers in full, for programs to read: as JSON and as tables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plates.answers.display.excerpt import INTERVAL, state_names
from plates.answers.laws import Finite
from plates.answers.posterior import Posterior
from plates.answers.results import Answer, Assignment, Columns, Estimate, Estimates, Marginals, Samples

_FIT_FIELDS = (
    "method",
    "converged",
    "iterations",
    "log_likelihood",
    "bic",
    "free_params",
    "aic",
    "params",
    "trace",
    "notes",
)


def plain(value: Any) -> Any:
    """Made of what strict JSON holds: NaN becomes null, and an infinity the text "Infinity" or "-Infinity"."""
    if isinstance(value, np.ndarray | np.generic):
        safe = value.dtype.kind in "biuU" or (value.dtype.kind == "f" and np.isfinite(value).all())
        return value.tolist() if safe else plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(plain, value))
    if isinstance(value, float):
        return (
            float(value)
            if math.isfinite(value)
            else {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value)
        )
    return value


def as_json(answer: Any) -> dict[str, Any]:
    """Of an `Answer` or a fit."""
    if not isinstance(answer, Answer):
        return {name: plain(getattr(answer, name)) for name in _FIT_FIELDS}
    found = {"name": answer.name, **_content(answer), "method": answer.method, "given": answer.given}
    found |= {"error": answer.error, "diagnostics": answer.diagnostics, "notes": answer.notes}
    return {key: value if key == "marginals" else plain(value) for key, value in found.items()}


def _content(answer: Answer) -> dict[str, Any]:
    if isinstance(answer, Posterior):
        return _posterior(answer)
    if isinstance(answer, Marginals):
        return {"marginals": {name: as_json(posterior) for name, posterior in answer.items()}}
    if isinstance(answer, Assignment):
        return {"assignment": dict(answer), "log_prob": answer.log_prob}
    if isinstance(answer, Samples):
        return {"tables": answer.tables()}
    return {"value": np.asarray(answer) if isinstance(answer, Estimate | Estimates) else bool(answer)}


def _posterior(posterior: Posterior) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if posterior.elements.shape:
        found["labels"] = posterior.labels
    if posterior.family:
        found |= {"family": posterior.family, "params": posterior.params}
    if isinstance(posterior.law, Finite):
        found |= {"states": posterior.states, "probs": posterior.probs}
    if posterior.numeric:
        found |= {"mean": posterior.mean, "sd": posterior.sd}
    if not isinstance(posterior.law, Finite):
        found["quantiles"] = {str(q): posterior.quantile(q) for q in (INTERVAL[0], 0.5, INTERVAL[1])}
    return found | {
        name: value for name in ("ess", "rhat") if (value := getattr(posterior, name)) is not None
    }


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
        if isinstance(part, Assignment | Samples):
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
    if isinstance(answer.law, Finite) and answer.law.probs.ndim == 1 + len(answer.law.states):
        pairs = zip(state_names(answer.law), answer.probs.ravel().tolist(), strict=True)
        return [name | {"state": state, "probability": p} for state, p in pairs]
    return [name | {heading: plain(column[0]) for heading, column in answer.columns().items()}]
