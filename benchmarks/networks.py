"""Exact inference on the bnlearn networks, beside pyAgrum's fastest engine for each case and toulbar2.

Each `ours_…` and `peer_…` function prepares, untimed, and returns the work to time. Evidence comes
from forward samples, so it is possible.
"""

import gzip
import random
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import plates
from benchmarks.harness import Measure, Report, agree, fastest, isolated, reference_data, side_by_side
from plates.formats import load_network

NETWORKS = "asia alarm hepar2 andes pathfinder pigs water barley diabetes munin link munin1".split()  # noqa: SIM905
QUICK = ["asia", "alarm", "hepar2", "pigs"]
LARGE_FILES = {"pathfinder", "barley", "diabetes", "munin"}
HARD = {
    "diabetes",
    "munin",
    "link",
    "munin1",
}  # pyAgrum may need minutes or gigabytes, so each measure is isolated
ENGINES = ["LazyPropagation", "VariableElimination", "ShaferShenoyInference"]
OBSERVED = 3, 5, 10  # how many variables questions observe, in turn; at most a third of them
QUERIES, SERIES, REPEATS, ROWS, DRAWS = 21, 3, 100, 1_000, 100_000
PEER_DRAWS = 10_000  # pyAgrum needs most of a minute for all the draws, so its time is scaled up
TIMEOUT, STARTING = 45, 5  # seconds
TOLERANCE = 1e-5  # pyAgrum reads BIF numbers as 32-bit floats

Work = Callable[[], Any]
Evidence = dict[str, str]


@dataclass(frozen=True)
class Case:
    path: Path  # of the plain BIF file
    questions: list[tuple[str, Evidence]]  # each with its own target and observed variables
    series: list[tuple[str, list[Evidence]]]  # a target, and rows that observe the same variables

    @property
    def given(self) -> Evidence:
        return self.questions[1][1]

    @property
    def target(self) -> str:
        return self.questions[0][0]


def make_case(name: str, folder: Path) -> Case:
    path = folder / f"{name}.bif"
    path.write_bytes(gzip.decompress((reference_data() / "networks" / f"{name}.bif.gz").read_bytes()))
    states, draws = load_network(path).variables, plates.load(path).sample(ROWS, seed=0)
    rng = random.Random(name)

    def text(variable: str, drawn: int) -> str:
        named = any(isinstance(state, str) for state in states[variable])
        return str(states[variable][drawn] if named else drawn)

    def row(variables: list[str], number: int) -> Evidence:
        return {variable: text(variable, draws[variable][number]) for variable in variables}

    picks: dict[frozenset[str], list[str]] = {}
    while len(picks) < SERIES + QUERIES + 1:
        observed = min(OBSERVED[len(picks) % len(OBSERVED)], len(states) // 3)
        pick = rng.sample(list(states), observed + 1)
        picks.setdefault(frozenset(pick[1:]), pick)
    chosen = list(picks.values())
    series = [(pick[0], [row(pick[1:], number) for number in range(ROWS)]) for pick in chosen[:SERIES]]
    return Case(path, [(pick[0], row(pick[1:], n)) for n, pick in enumerate(chosen[SERIES:])], series)


def _model(case: Case) -> Any:
    """A model that has answered one question, and so has no plan for the others."""
    model, (target, given) = plates.load(case.path), case.questions[-1]
    model.query(target, given=given)
    return model


@cache
def _peer_network(path: Path) -> Any:
    import pyagrum

    return pyagrum.loadBN(str(path))


def _engine(case: Case, engine: str, given: Evidence, target: str | None = None) -> Any:
    import pyagrum

    inference = getattr(pyagrum, engine)(_peer_network(case.path))
    inference.setEvidence(given)
    if target:
        inference.addTarget(target)
    return inference


def ours_new(case: Case) -> Work:
    model = _model(case)
    return lambda: [model.query(target, given=given).probs for target, given in case.questions[:QUERIES]]


def peer_answer(case: Case, engine: str, target: str, given: Evidence) -> list[float]:
    inference = _engine(case, engine, given, target)
    return inference.posterior(target).tolist()


def peer_new(case: Case, engine: str) -> Work:
    _peer_network(case.path)
    return lambda: [peer_answer(case, engine, *question) for question in case.questions[:QUERIES]]


def ours_repeated(case: Case) -> Work:
    model = _model(case)
    for target, rows in case.series:
        model.query(target, given=rows[-1])
    return lambda: [model.query(t, given=given).probs for t, rows in case.series for given in rows[:REPEATS]]


def _peer_asker(case: Case, engine: str, target: str, first: Evidence) -> Callable[[Evidence], list[float]]:
    inference = _engine(case, engine, first, target)
    inference.posterior(target)

    def answer(given: Evidence) -> list[float]:
        for variable, state in given.items():
            inference.chgEvidence(variable, state)
        return inference.posterior(target).tolist()

    return answer


def peer_repeated(case: Case, engine: str) -> Work:
    askers = [(_peer_asker(case, engine, target, rows[-1]), rows) for target, rows in case.series]
    return lambda: [answer(given) for answer, rows in askers for given in rows[:REPEATS]]


def ours_predict(case: Case) -> Work:
    model = _model(case)
    tables = [
        (t, {name: np.array([row[name] for row in rows]) for name in rows[0]}) for t, rows in case.series
    ]
    target, given = case.questions[-1]
    model.predict(target, {name: [state] for name, state in given.items()})  # loads the modules
    return lambda: [model.predict(target, table).probs for target, table in tables]


def peer_predict(case: Case, engine: str) -> Work:
    _peer_network(case.path)
    tasks = []
    for target, rows in case.series:
        distinct: dict[tuple[tuple[str, str], ...], int] = {}
        numbers = np.array([distinct.setdefault(tuple(row.items()), len(distinct)) for row in rows])
        tasks.append((target, [dict(row) for row in distinct], numbers))

    def predict(target: str, rows: list[Evidence], numbers: Any) -> Any:
        return np.array(list(map(_peer_asker(case, engine, target, rows[0]), rows)))[numbers]

    return lambda: [predict(*task) for task in tasks]


def ours_marginals(case: Case) -> Work:
    model, given = _model(case), case.given
    names = sorted(set(load_network(case.path).variables).difference(given))

    def work() -> list[Any]:
        marginals = model.marginals(given=given)
        return [marginals[name].probs for name in names]

    return work


def peer_marginals(case: Case, engine: str) -> Work:
    names = sorted(_peer_network(case.path).names().difference(case.given))

    def work() -> list[Any]:
        inference = _engine(case, engine, case.given)
        inference.makeInference()
        return [inference.posterior(name).tolist() for name in names]

    return work


def ours_sample(case: Case) -> Work:
    model = _model(case)
    return lambda: np.bincount(model.sample(DRAWS, seed=0)[case.target]).max() / DRAWS


def peer_sample(case: Case) -> Work:
    import pyagrum

    generator = pyagrum.BNDatabaseGenerator(_peer_network(case.path))
    return lambda: generator.drawSamples(PEER_DRAWS)


def ours_load(case: Case) -> Work:
    plates.load(case.path)  # loads the modules
    return lambda: plates.load(case.path) and None


def peer_load(case: Case) -> Work:
    import pyagrum

    return lambda: pyagrum.loadBN(str(case.path)) and None


def ours_map(case: Case) -> Work:
    model = _model(case)
    model.map(given=case.questions[0][1])  # loads the kernels, as the peer's import does
    return lambda: model.map(given=case.given).log_prob


def peer_map(case: Case) -> Work:
    import pytoulbar2

    network = load_network(case.path)
    problem = pytoulbar2.CFN(1e6, resolution=7)
    number = {name: index for index, name in enumerate(network.variables)}
    for name, states in network.variables.items():
        problem.AddVariable(f"v{number[name]}", range(len(states)))
    for table in network.tables:
        with np.errstate(divide="ignore"):
            costs = np.minimum(-np.log(table.values), 1e6)
        problem.AddFunction([number[name] for name in table.scope], costs.ravel().tolist())
    for name, seen in case.given.items():
        problem.AddFunction([number[name]], [1e6 * (str(state) != seen) for state in network.variables[name]])
    return lambda: -problem.Solve()[1]


def measure(case: Case, *contenders: tuple[Any, ...], apart: bool = False) -> list[Measure]:
    """The best of a few rounds, each freshly prepared, for each (prepare, *arguments)."""
    if apart or case.path.stem in HARD:
        measures: list[Measure] = []
        for (
            prepare,
            *rest,
        ) in contenders:  # an engine is stopped once it is clearly slower than an earlier one
            timeout = min([TIMEOUT] + [STARTING + 1.5 * earlier.seconds for earlier in measures[1:]])
            measures.append(isolated(prepare, case, *rest, memory=4 * 2**30, timeout=timeout))
        return measures
    best = [Measure() for _ in contenders]
    for round_ in range(5):
        for index, (prepare, *rest) in enumerate(contenders):
            if not round_ or best[index].seconds < 0.5:
                best[index] = fastest(*side_by_side(prepare(case, *rest), rounds=1), best[index])
    return best


INFERENCE = [
    ("A new query, planning included", ours_new, peer_new, 2, QUERIES),
    ("The same query with new evidence values", ours_repeated, peer_repeated, 6, SERIES * REPEATS),
    (f"`predict` on {ROWS:,} rows", ours_predict, peer_predict, 15, SERIES),
    ("All marginals, planning included", ours_marginals, peer_marginals, 2.5, 1),
]


def compare_inference(case: Case, report: Report, kinds: list[Any]) -> None:
    name = case.path.stem
    for title, ours_prepare, peer_prepare, target, calls in kinds:
        ours, *peers = measure(case, (ours_prepare,), *[(peer_prepare, engine) for engine in ENGINES])
        theirs = fastest(*peers)
        if not ours.failure and not theirs.failure:
            agree(f"{name}: {title}", *[np.concatenate(m.value, None) for m in (ours, theirs)], TOLERANCE)
        report.add(title, name, *[replace(m, seconds=m.seconds / calls) for m in (ours, theirs)], target)


def compare(case: Case, report: Report) -> None:
    name = case.path.stem
    compare_inference(case, report, INFERENCE)
    ours, theirs = measure(case, (ours_sample,), (peer_sample,))
    likeliest = max(_engine(case, ENGINES[0], {}, case.target).posterior(case.target).tolist())
    agree(f"{name}: samples", ours.value, likeliest, 0.01)
    theirs = replace(theirs, seconds=theirs.seconds * DRAWS / PEER_DRAWS)
    report.add(f"{DRAWS:,} ancestral samples", name, ours, theirs, 25)
    if name in LARGE_FILES:
        report.add("Loading a large BIF", name, *measure(case, (ours_load,), (peer_load,)), 2)

    ours, theirs = measure(case, (ours_map,), (peer_map,), apart=True)  # toulbar2 has global state
    if not ours.failure and not theirs.failure:
        agree(f"{name}: map", ours.value, theirs.value, 1e-3)
    report.add("`map` of every variable", name, ours, theirs, peer="toulbar2")


def run(quick: bool) -> Report:
    report = Report("Exact inference on Bayesian networks", peer="pyAgrum")
    with tempfile.TemporaryDirectory() as folder:
        for name in QUICK if quick else NETWORKS:
            compare(make_case(name, Path(folder)), report)
    report.notes.append(
        f"Questions observe {', '.join(map(str, OBSERVED))} random variables. For `predict`, pyAgrum is given only "
        f"the distinct rows. Its time for samples is scaled up from {PEER_DRAWS:,} draws. "
        "toulbar2's time leaves out building its problem."
    )
    return report
