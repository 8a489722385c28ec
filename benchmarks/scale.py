"""A mixture fitted on a local Dask cluster: two workers against one, and the bytes that an update sends."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

import plates
from benchmarks.harness import Measure, Report, agree, side_by_side
from plates.data.writing.write import write_table
from plates.evaluation.problem import Problem
from plates.fitting.chunk import EStep
from plates.fitting.source import Likelihood
from plates.fitting.space import Space
from plates.graph.compile import compile_graph
from plates.runtime.workers import connected, local_cluster

MIXTURE = """
const K = 3
param pi : simplex[K]
plate k in K { param mu[k] : real[D]; param Sigma[k] : cov[D] }
plate n in N { z[n] ~ Categorical(pi); observed x[n] ~ MvNormal(mu[z[n]], Sigma[z[n]]) }
data x = columns[a, b]
"""
MEANS = np.array([[0.0, 0.0], [4.0, -3.0], [8.0, 0.0]])
PART_ROWS = 1_000_000


def simulated(rows: int, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = MEANS[rng.choice(3, rows, p=[0.5, 0.3, 0.2])] + rng.standard_normal((rows, 2))
    return {"a": x[:, 0], "b": x[:, 1]}


@contextmanager
def parquet_parts(count: int) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        for number in range(count):
            write_table(simulated(PART_ROWS, number), Path(folder, f"part-{number}.parquet"))
        yield Path(folder)


def _numbers(fit: Any) -> np.ndarray:
    return np.concatenate([np.ravel(value) for value in fit.params.values()])


def _loopback_bytes(work: Callable[[], Any]) -> int:
    def sent() -> int:
        counters = psutil.net_io_counters(pernic=True)
        return sum(own.bytes_sent for name, own in counters.items() if name.lower().startswith("lo"))

    before = sent()
    work()
    return sent() - before


def _traffic(fit: Any, pieces: int, client: Any) -> str:
    """Of the fitted model's plain updates, on a table with as many pieces but fewer rows."""
    usual, rows = plates.limits.table_bytes, 4096
    with TemporaryDirectory() as folder:
        for number in range(pieces):
            write_table(simulated(rows, number), Path(folder, f"part-{number}.parquet"))
        plates.limits.table_bytes = 16 * 16 * rows
        try:
            model = fit.model.forget().observe(folder)
            plain = partial(model.fit, "em", restarts=1, tol=0, scheduler=client)
            few, many = (_loopback_bytes(partial(plain, max_iter=updates)) for updates in (2, 12))
        finally:
            plates.limits.table_bytes = usual
    bound = fit.model.forget().observe(simulated(rows, 0)).bound
    request = EStep((space := Space(bound)).initial)
    statistics = Likelihood.in_memory(Problem(bound, compile_graph(bound.program)), space).expect(request)
    out, back = (len(pickle.dumps(item)) for item in (request, statistics))
    return (
        f"For each piece, an update sends {out:,} bytes of params and gets {back:,} bytes of statistics. With Dask's "
        f"own messages, {(many - few) / 10 / pieces:,.0f} bytes cross the network for each of {pieces} pieces."
    )


def run(quick: bool) -> Report:
    report, parts = Report("Cluster", peer="one single-threaded worker"), 18 if quick else 32
    measures: list[Measure] = []
    with parquet_parts(parts) as folder:
        model = plates.parse(MIXTURE).observe(folder)
        for count in 1, 2:
            with local_cluster(count) as cluster, connected(cluster) as client:
                warm = plates.parse(MIXTURE).observe(simulated(1_000, 0))
                warm.fit(restarts=1, scheduler=client)  # so that imports are not timed
                measures += side_by_side(partial(model.fit, scheduler=client), rounds=1)
                if count == 2:
                    report.notes.append(_traffic(measures[1].value, parts, client))
        one, two = measures
        agree("the params", _numbers(two.value), _numbers(one.value), 1e-9)
        agree("the means", two.value.params["mu"], MEANS, 0.01)
    report.add("fit on two workers", f"{parts}e6 rows, {two.value.iterations} updates", two, one, target=1.6)
    return report
