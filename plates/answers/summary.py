"""Posteriors as one table, with a row for each number or, of a finite variable, for each state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.answers.display.blocks import Detail
from plates.answers.display.excerpt import Excerpt
from plates.answers.distributions.laws import Finite

if TYPE_CHECKING:
    from plates.answers.posterior import Posterior

_HEADINGS = ("name", "state", "probability", "value", "mean", "sd", "2.5%", "97.5%", "error", "ess", "rhat")


def summary_columns(posterior: Posterior) -> dict[str, Any]:
    excerpt = Excerpt(posterior, Detail(None))
    table: dict[str, Any] = {"name": np.array(excerpt.names, object)}
    if isinstance(excerpt.law, Finite):
        states = np.array(excerpt.law.state_names, object)
        table = {"name": table["name"].repeat(len(states)), "state": np.tile(states, excerpt.count)}
        table["probability"], each = excerpt.probs.ravel(), len(states)
    else:
        table, each = table | dict(zip(("mean", "sd", "2.5%", "97.5%"), excerpt.summaries.T, strict=True)), 1
    rhat = posterior.rhat if "chains" in posterior.diagnostics else None
    for heading, value in ("error", posterior.error), ("ess", posterior.ess), ("rhat", rhat):
        table[heading] = excerpt.attribute(np.nan if value is None else value, each).ravel()
    return table


def stacked(tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One under another, blank where a table lacks a column."""
    return {
        heading: np.concatenate(
            [
                own.get(heading, np.full(len(own["name"]), None if heading == "state" else np.nan))
                for own in tables
            ]
        )
        for heading in _HEADINGS
        if any(heading in own for own in tables)
    }
