"""`information` and `sensitivity` on the networks suite's cases, beside our own `marginals` and a loop over pyAgrum."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import rel_entr

import plates
from benchmarks.harness import Report, agree, fastest
from benchmarks.networks import (
    NETWORKS,
    QUICK,
    TOLERANCE,
    Case,
    Work,
    _engine,
    _model,
    _peer_network,
    make_case,
    measure,
    ours_marginals,
)
from plates.formats import load_network

ENGINES = ["LazyPropagation", "ShaferShenoyInference"]  # the third eliminates anew for each variable
TOO_WIDE = {"link", "munin1"}  # for pyAgrum to find all marginals several times in the time allowed


def _target(case: Case) -> str:
    return case.questions[1][0]


def _others(case: Case) -> list[str]:
    return sorted(set(load_network(case.path).variables).difference(case.given, [_target(case)]))


def _event(case: Case) -> str:
    return f"{_target(case)} = {json.dumps(load_network(case.path).variables[_target(case)][0])}"


def ours_information(case: Case) -> Work:
    model, names = _model(case), _others(case)

    def work() -> list[float]:
        bits = model.query(f"information({_target(case)})", given=case.given)
        return [bits[name] for name in names]

    return work


def peer_information(case: Case, engine: str) -> Work:
    """All marginals again at each state of the target, which takes fewer passes than a joint query for each pair."""
    _peer_network(case.path)
    target, names = _target(case), _others(case)

    def work() -> Any:
        inference = _engine(case, engine, case.given)
        chances, rows = inference.posterior(target).toarray(), []
        inference.addEvidence(target, int(chances.argmax()))
        for state in np.flatnonzero(chances).tolist():
            inference.chgEvidence(target, state)
            inference.makeInference()
            posteriors = [inference.posterior(name).tolist() for name in names]
            rows.append(np.concatenate(posteriors))
        chances = chances[chances > 0]
        nats = chances @ rel_entr(rows, chances @ rows)
        return np.add.reduceat(nats, np.cumsum([0, *map(len, posteriors[:-1])])) / np.log(2)

    return work


def ours_sensitivity(case: Case) -> Work:
    model, query = _model(case), f"sensitivity({_event(case)})"
    plates.parse("const a = 1")  # builds the grammar, which an event needs
    return lambda: model.query(query, given=case.given).probability


def check_sensitivity(case: Case) -> None:
    """The largest derivative by an entry well inside (0, 1), against a central difference."""
    model, event, step = plates.load(case.path), _event(case), 1e-6
    slopes = model.query(f"sensitivity({event})", given=case.given)
    tables = {
        own.child: own.values / own.values.sum(-1, keepdims=True) for own in load_network(case.path).tables
    }
    sizes = {name: abs(slopes[name]) * (abs(table - 0.5) < 0.499) for name, table in tables.items()}
    name = max(sizes, key=lambda name: sizes[name].max())
    at, ends = np.unravel_index(sizes[name].argmax(), sizes[name].shape), []
    for moved in tables[name][at] + step, tables[name][at] - step:
        table = tables[name].copy()
        table[at[:-1]] *= (1 - moved) / (1 - table[at])
        table[at] = moved
        ends.append(model.set({f"{name}.table": table}).query(f"P({event})", given=case.given))
    agree(f"{case.path.stem}: sensitivity", slopes[name][at], (ends[0] - ends[1]) / (2 * step), 1e-8, 1e-5)


def run(quick: bool) -> Report:
    report = Report("Which test next, and which numbers matter", peer="pyAgrum")
    with tempfile.TemporaryDirectory() as folder:
        for name in QUICK if quick else NETWORKS:
            case = make_case(name, Path(folder))
            check_sensitivity(case)
            (marginals,), (sensitivity,) = (
                measure(case, (ours_marginals,)),
                measure(case, (ours_sensitivity,)),
            )
            engines = [] if name in TOO_WIDE else ENGINES
            information, *peers = measure(
                case, (ours_information,), *[(peer_information, e) for e in engines]
            )
            report.add(
                "`information` beside `marginals`", name, information, marginals, 0.1, peer="`marginals`"
            )
            report.add(
                "`sensitivity` beside `marginals`", name, sensitivity, marginals, 0.1, peer="`marginals`"
            )
            if peers:
                theirs = fastest(*peers)
                if not theirs.failure:
                    agree(f"{name}: information", information.value, theirs.value, TOLERANCE)
                report.add("`information`", name, information, theirs, 2)
    report.notes.append("Planning is included. A ratio of 0.1 to `marginals` means ten times as long.")
    return report
