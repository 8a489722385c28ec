"""Queries of a finite model without plates that name only its variables: the quickest method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plates.answers.laws import Finite
from plates.answers.posterior import Posterior
from plates.answers.results import Assignment, Basis, Estimate, Marginals
from plates.language.program import Question
from plates.methods.exact.network import FiniteModel, Sliced
from plates.runtime.arrays import Array


def network_answer(model: FiniteModel, question: Question, sliced: Sliced, given: Callable[[], str]) -> Any:
    """None if the question needs the general method."""
    network, evidence, extra = sliced
    kind, basis = question.query.kind, Basis("exact", given)
    targets = [number for term in question.targets if (number := model.number(term.expression)) is not None]
    if len(set(targets)) < len(question.targets):
        return None
    if kind == "P" and targets:
        law = Finite(
            network.joint(targets, evidence, extra)[None], [model.states[number] for number in targets]
        )
        return Posterior(tuple([term.text for term in question.targets]), law, basis)
    if kind == "P":
        tables = zip(model.names, model.states, network.marginals(evidence, extra), strict=True)
        found = {
            name: Posterior((name,), Finite(probs[None], (states,)), basis)
            for number, (name, states, probs) in enumerate(tables)
            if number not in evidence
        }
        return Marginals(found, question.text, basis)
    if kind == "map":
        codes, log = network.best(targets or None, evidence, extra)
        asked = targets or [number for number in range(len(model.names)) if number not in evidence]
        best = {model.names[n]: model.states[n][evidence[n] if n in evidence else codes[n]] for n in asked}
        return Assignment(
            best,
            log - _log_z(model, sliced),
            question.text,
            basis,
            lambda: [{k: [v] for k, v in best.items()}],
        )
    if kind == "log_evidence":
        return Estimate(network.log_sum(evidence, extra) - _log_z(model, sliced), question.text, basis)
    return Estimate(network.log_sum(evidence, extra), question.text, basis) if kind == "log_z" else None


def _log_z(model: FiniteModel, sliced: Sliced) -> float:
    return sliced.network.log_sum({}) if model.undirected else 0.0


def network_draws(
    model: FiniteModel, sliced: Sliced, names: Sequence[str], count: int, rng: np.random.Generator
) -> dict[str, Array]:
    columns = sliced.network.sample(count, sliced.evidence, sliced.extra, rng)
    drawn = {}
    for name in names:
        number = model.numbers[name]
        values = model.values(number)
        drawn[name] = columns[number] if (values == np.arange(len(values))).all() else values[columns[number]]
    return drawn
