"""`loo` against ArviZ on the same posterior draws, and `simulate` against the numpy that one would write."""

from collections.abc import Callable
from typing import Any

import numpy as np

import plates
from benchmarks.harness import Disagreement, Report, agree, isolated, side_by_side

DRAWS, COLUMNS, MEMORY = 2000, 5, 8 * 2**30
OUTCOMES = {"logistic": "Bernoulli(sigmoid(x[n] @ b))", "linear": "Normal(x[n] @ b, 1)"}


def table(kind: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, COLUMNS))
    mean = x @ np.linspace(-1, 1, COLUMNS)
    return x, mean + rng.normal(size=rows) if kind == "linear" else 1 * (mean + rng.logistic(size=rows) > 0)


def model(kind: str, rows: int) -> plates.Model:
    text = f"b : real[D] ~ Normal(0, 2)\nplate n in N {{ input x[n] : real[D]; observed y[n] ~ {OUTCOMES[kind]} }}"
    x, y = table(kind, rows)
    return plates.parse(text).observe(x=x, y=y)


def _ours(kind: str, rows: int) -> Callable[[], Any]:
    observed = model(kind, rows)
    observed.sample(DRAWS, seed=0)  # the sampler's run is kept, so that neither side's time includes it
    return lambda: observed.loo(seed=0).pointwise


def _arviz(kind: str, rows: int, draws: np.ndarray) -> Callable[[], Any]:
    import arviz

    x, y = table(kind, rows)

    def work() -> Any:
        logs = draws @ x.T
        logs = (
            -((y - logs) ** 2 + np.log(2 * np.pi)) / 2
            if kind == "linear"
            else -np.log1p(np.exp(logs * (1 - 2 * y)))
        )
        data = arviz.from_dict(posterior={"b": draws[None]}, log_likelihood={"y": logs[None]})
        return arviz.loo(data, pointwise=True, reff=1).loo_i.to_numpy()

    return work


def run(quick: bool) -> Report:
    report, rows = Report("Checking and comparing", peer="ArviZ"), 10**4 if quick else 10**5
    for kind, how, tolerance in ("logistic", "by Pareto smoothing", 1e-5), ("linear", "exact", 0.02):
        draws = model(kind, rows).sample(DRAWS, seed=0)["b"]
        ours, theirs = (
            isolated(_ours, kind, rows),
            isolated(_arviz, kind, rows, draws, memory=MEMORY, timeout=180),
        )
        if not (ours.failure or theirs.failure):
            agree("each row's log predictive density", ours.value, theirs.value, tolerance)
        if not quick and (ours.peak_bytes or 0) > 8 * DRAWS * rows / 2:
            raise Disagreement("loo took half as much memory as draws × rows would")
        report.add(f"loo, {how}", f"{kind}, {rows:,} rows, {DRAWS:,} draws", ours, theirs, target=2)
    linear, x, rng = model("linear", 10**4), table("linear", 10**4)[0], np.random.default_rng(0)
    draws = linear.sample(1000, seed=0)["b"]
    ours, theirs = side_by_side(lambda: linear.simulate(draws=1000)["y"], lambda: rng.normal(draws @ x.T))
    agree("each row's mean", ours.value.mean(axis=0), theirs.value.mean(axis=0), 0.25)
    report.add("simulate", "1,000 data sets of 10,000 rows", ours, theirs, peer="numpy, given the draws")
    return report
