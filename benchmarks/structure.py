"""Structure learning by hill climbing on BIC, beside pyAgrum."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyagrum

from benchmarks.harness import Disagreement, Report, fastest, reference_data, side_by_side
from plates.fitting.structure.learn import learn_network
from plates.formats import load_network
from plates.formats.network import PlainNetwork, parents_first

ROWS = 20_000


def run(quick: bool) -> Report:
    report = Report("Structure learning", peer="pyAgrum")
    gains = []
    for name in ["alarm"] if quick else ["alarm", "insurance", "hepar2"]:
        frame = simulated_rows(load_network(reference_data() / "networks" / f"{name}.bif.gz"))
        with TemporaryDirectory() as folder:
            path = str(Path(folder, "rows.csv"))
            frame.to_csv(path, index=False)
            for kind, source in ("a frame", frame), ("a CSV file", path):
                peers = [partial(_theirs, source, threads) for threads in {1, pyagrum.getNumberOfThreads()}]
                ours, *others = side_by_side(partial(_ours, source), *peers, budget=3)
                theirs = fastest(*others)
                report.add(f"Hill climbing on {ROWS:,} rows from {kind}", name, ours, theirs, target=1)
        gain = _bic(frame, ours.value) - _bic(frame, theirs.value)
        if gain < -1e-6:
            raise Disagreement(f"{name}: our BIC is {-gain:.1f} below the peer's")
        gains.append(f"{name} {gain:,.0f}")
    report.notes.append(f"Our BIC is above the peer's by, in nats: {'; '.join(gains)}.")
    return report


def simulated_rows(network: PlainNetwork) -> pd.DataFrame:
    rng, codes = np.random.default_rng(0), {}
    for table in parents_first(network.tables):
        thresholds = table.values.cumsum(axis=-1)[tuple(codes[parent] for parent in table.parents)]
        codes[table.child] = (rng.random((ROWS, 1)) > thresholds[..., :-1]).sum(axis=-1)
    return pd.DataFrame(
        {name: np.array(states, str)[codes[name]] for name, states in network.variables.items()}
    )


def _ours(source: pd.DataFrame | str) -> dict[str, list[str]]:
    return {table.child: list(table.parents) for table in learn_network(source).tables}


def _theirs(source: pd.DataFrame | str, threads: int) -> dict[str, list[str]]:
    learner = pyagrum.BNLearner(source)
    learner.setNumberOfThreads(threads)
    learner.useGreedyHillClimbing()
    learner.useScoreBIC()
    learner.useNoPrior()
    graph, name = learner.learnDAG(), learner.nameFromId
    return {name(node): [name(parent) for parent in graph.parents(node)] for node in graph.nodes()}


def _bic(frame: pd.DataFrame, parents: dict[str, list[str]]) -> float:
    def weight(names: list[str]) -> float:
        counts = frame.value_counts(names).to_numpy() if names else np.array([len(frame)])
        return counts @ np.log(counts)

    sizes = frame.nunique()
    free = sum((sizes[child] - 1) * sizes[own].prod() for child, own in parents.items())
    fit = sum(weight([child, *own]) - weight(own) for child, own in parents.items())
    return fit - free * np.log(len(frame)) / 2
