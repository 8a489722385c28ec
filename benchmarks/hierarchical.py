"""Posteriors with no closed form, from the start of a process to the answer, beside NumPyro and JAGS."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import plates
from benchmarks.harness import Disagreement, Report, reference_data, side_by_side
from tests.methods.hierarchical import MODELS, published

Summaries = dict[str, dict[str, list[float]]]  # variable -> "mean" and "sd" or "error"

LOGISTIC = """
w : real[10] ~ Normal(0, 2.5)
plate n in N { input x[n] : real[10]; observed y[n] ~ Bernoulli(sigmoid(w @ x[n])) }
data x = columns[x0:x9]
"""
OURS = """
import json, sys, plates
found = plates.load(sys.argv[1]).observe(sys.argv[2]).marginals(seed=0)
listed = lambda value: [value] if isinstance(value, float) else value.tolist()
print(json.dumps({name: {"mean": listed(p.mean), "error": listed(p.error)} for name, p in found.items()}))
"""
JAGS = {
    "eight_schools": """
        mu ~ dnorm(0, 1 / 25); tau ~ dt(0, 1 / 25, 1) T(0,)
        for (j in 1:length(y)) { theta[j] ~ dnorm(mu, 1 / tau^2); y[j] ~ dnorm(theta[j], 1 / sigma[j]^2) }""",
    "radon_varying_intercept": """
        mu_alpha ~ dnorm(0, 0.01); beta ~ dnorm(0, 0.01)
        sigma_alpha ~ dnorm(0, 1) T(0,); sigma_y ~ dnorm(0, 1) T(0,)
        for (j in 1:(max(county) + 1)) { alpha[j] ~ dnorm(mu_alpha, 1 / sigma_alpha^2) }
        for (n in 1:length(county)) { log_radon[n] ~ dnorm(alpha[county[n] + 1] + beta * floor[n], 1 / sigma_y^2) }""",
    "logistic": f"""
        for (d in 1:10) {{ w[d] ~ dnorm(0, 1 / 6.25) }}
        for (n in 1:length(y)) {{ y[n] ~ dbern(ilogit({" + ".join(f"w[{d + 1}] * x{d}[n]" for d in range(10))})) }}""",
}


def run(quick: bool) -> Report:
    report, errors = Report("Posteriors with no closed form", peer="NumPyro"), []
    with TemporaryDirectory() as name:
        folder = Path(name)
        for case in ["eight_schools"] if quick else JAGS:
            text, table, truth = _logistic(folder) if case == "logistic" else _published(case)
            (folder / "model.plate").write_text(text, encoding="utf-8")
            works = [
                partial(_process, "-c", OURS, folder / "model.plate", table),
                partial(_process, Path(__file__).with_name("hierarchical_numpyro.py"), case, table),
                *([_jags(folder, case, table, list(truth))] if shutil.which("jags") else []),
            ]
            ours, theirs, *jags = side_by_side(*works, budget=20, rounds=1 if quick else 3)
            stated = [_worst(truth, m.value, lambda own, _: own["error"]) for m in (ours, theirs, *jags)]
            actual = [
                _worst(truth, m.value, lambda own, mean: own["mean"] - mean) for m in (ours, theirs, *jags)
            ]
            if stated[0] > stated[1] or actual[0] > max(4 * stated[0], 1e-6):
                raise Disagreement(f"{case}: our error is {actual[0]:.2g} sd, stated as {stated[0]:.2g}")
            work, target = ("Logistic regression", 2) if case == "logistic" else ("Hierarchical models", 5)
            report.add(work, case, ours, theirs, target)
            for measure in jags:
                report.add(f"{work}, beside JAGS", case, ours, measure, peer="JAGS")
            figures = zip(("plates", "NumPyro", "JAGS"), actual, stated, strict=False)
            errors.append(f"- {case}: " + ", ".join(f"{who} {a:.1g} ({s:.1g})" for who, a, s in figures))
    report.notes.append(
        "Each peer runs one chain of 1,000 warm-up and 1,000 kept draws. "
        "The worst error of any mean, in posterior deviations, with the worst stated error in brackets:"
    )
    report.notes.append("\n".join(errors))
    return report


def _published(case: str) -> tuple[str, Path, Summaries]:
    table = reference_data() / "tables" / f"{case.removesuffix('_varying_intercept')}.csv"
    return MODELS[case], table, published(reference_data(), case)[1]


def _logistic(folder: Path) -> tuple[str, Path, Summaries]:
    """The truth is a far longer run."""
    rng, table = np.random.default_rng(0), folder / "logistic.csv"
    x = rng.normal(size=(1000, 10))
    y = rng.logistic(size=1000) < x @ rng.normal(size=10)
    pd.DataFrame(x).add_prefix("x").assign(y=y * 1).to_csv(table, index=False)
    found = plates.parse(LOGISTIC).observe(table).query("P(w)", seed=1, draws=100_000)
    return LOGISTIC, table, {"w": {"mean": found.mean, "sd": found.sd}}


def _process(*arguments: str | Path) -> Summaries:
    return json.loads(subprocess.check_output([sys.executable, *map(str, arguments)]))


def _worst(truth: Summaries, found: Summaries, error: Callable[..., object]) -> float:
    errors = (error(found[name], np.array(own["mean"])) / np.array(own["sd"]) for name, own in truth.items())
    return max(float(np.abs(own).max()) for own in errors)


def _jags(folder: Path, case: str, table: Path, names: list[str]) -> Callable[[], Summaries]:
    columns = pd.read_csv(table).select_dtypes("number")
    script = ["load glm", "model in model.bug", "data in data.R", "compile", "initialize", "update 1000"]
    script += [*(f"monitor {name}" for name in names), "update 1000", "coda *"]
    (folder / "model.bug").write_text(f"model {{{JAGS[case]}\n}}\n")
    (folder / "data.R").write_text(
        "".join(f"{k} <- c({', '.join(map(str, v))})\n" for k, v in columns.items())
    )
    (folder / "script").write_text("\n".join(script) + "\n")

    def work() -> Summaries:
        subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
        cells = np.array(
            [line.split()[0].split("[")[0] for line in (folder / "CODAindex.txt").read_text().splitlines()]
        )
        draws = np.loadtxt(folder / "CODAchain1.txt", usecols=1).reshape(len(cells), 20, -1).mean(axis=2)
        means, errors = draws.mean(axis=1), draws.std(axis=1, ddof=1) / np.sqrt(20)
        return {name: {"mean": means[cells == name], "error": errors[cells == name]} for name in names}

    return work
