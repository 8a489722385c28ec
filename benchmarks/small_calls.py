"""Work whose time is all overhead: many calls on a short chain and on small networks, and reading a model."""

import copy
import tempfile
from pathlib import Path

import numpy as np

import plates
from benchmarks import networks
from benchmarks.harness import Report, agree, side_by_side

CALLS, STEPS, STATES, SYMBOLS = 1_000, 20, 3, 5
NETWORKS = ["sachs", "insurance", "hailfinder", "win95pts", "mildew"]
QUERIES = [(*networks.INFERENCE[0][:3], 2.5, networks.QUERIES), networks.INFERENCE[1]]
HMM = """
param start : simplex[K]; param A : simplex[K, K]; param B : simplex[K, V]
plate t in T {
  z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Categorical(B[z[t]])
}"""
MANY = HMM.replace("[t", "[n, t").replace("plate t", "plate n in N { plate t") + " }"


def short_chains(report: Report, calls: int) -> None:
    from hmmlearn.hmm import CategoricalHMM

    rng, peer = np.random.default_rng(0), CategoricalHMM(STATES, implementation="scaling")
    peer.startprob_, peer.transmat_ = rng.dirichlet(np.ones(STATES)), rng.dirichlet(np.ones(STATES), STATES)
    peer.emissionprob_, series = (
        rng.dirichlet(np.ones(SYMBOLS), STATES),
        rng.integers(SYMBOLS, size=(calls, STEPS)),
    )
    values = {"start": peer.startprob_, "A": peer.transmat_, "B": peer.emissionprob_}
    model, many = (plates.parse(text).set(values) for text in (HMM, MANY))

    def one_by_one() -> list[np.ndarray]:
        fresh = copy.copy(model)  # so that recording and compiling count
        return [fresh.observe(x=x).query("z").probs for x in series]

    ours, theirs = side_by_side(
        one_by_one,
        lambda: [peer.predict_proba(x[:, None]) for x in series],
        budget=5,
    )
    agree("each step's posterior", ours.value, theirs.value, 1e-9)
    report.add(
        "`observe(…).query(…)` on an HMM", f"{calls:,} series of {STEPS} steps", ours, theirs, 1, "hmmlearn"
    )
    ours, theirs = side_by_side(
        lambda: many.observe(x=series).query("z").probs.reshape(-1, STATES),
        lambda: peer.predict_proba(series.reshape(-1, 1), [STEPS] * calls),
    )
    agree("each step's posterior", ours.value, theirs.value, 1e-9)
    report.add(
        "The same series in one call", f"{calls:,} series of {STEPS} steps", ours, theirs, peer="hmmlearn"
    )


def single_cases(report: Report, case: networks.Case, calls: int) -> None:
    model, (target, rows) = plates.load(case.path), case.series[0]

    def peer(engine: str) -> networks.Work:
        return lambda: [networks.peer_answer(case, engine, target, row) for row in rows[:calls]]

    ours, *peers = side_by_side(
        lambda: [model.observe(**row).query(target).probs for row in rows[:calls]],
        *map(peer, networks.ENGINES),
    )
    theirs = networks.fastest(*peers)
    agree("each case's posterior", ours.value, theirs.value, networks.TOLERANCE)
    report.add("`observe(…).query(…)` on a network", f"{calls:,} cases of {case.path.stem}", ours, theirs, 2)


def as_text(report: Report, case: networks.Case) -> None:
    plates.load(case.path).save(text := case.path.with_suffix(".plate"))
    target, given = case.questions[0]
    ours, theirs = side_by_side(
        *(lambda path=path: plates.load(path).query(target, given=given).probs for path in (text, case.path)),
        budget=5,
    )
    agree("the posterior", ours.value, theirs.value, 1e-9)
    report.add("Loading a `.plate` file, and one query", case.path.stem, ours, theirs, 0.7, "the same as BIF")


def run(quick: bool) -> Report:
    report, calls = Report("Small calls", peer="pyAgrum"), CALLS // 10 if quick else CALLS
    short_chains(report, calls)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        single_cases(report, networks.make_case("asia", folder), calls)
        as_text(report, networks.make_case("hepar2" if quick else "munin", folder))
        for network in NETWORKS[:2] if quick else NETWORKS:
            networks.compare_inference(networks.make_case(network, folder), report, QUERIES)
    return report
