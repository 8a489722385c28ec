"""An autoencoder, topics and a factorisation as whole processes, from a table on disk to the answer."""

import compileall
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import log_expit, logsumexp
from sklearn.datasets import load_digits

import plates
from benchmarks import latent_models
from benchmarks.harness import Disagreement, Measure, Report, fastest, whole_process

SCRIPTS = Path(latent_models.__file__).parent
AUTOENCODER = """
const K = 2; const H = 32
param W1 : real[H, K]; param b1 : real[H]; param W2 : real[D, H]; param b2 : real[D]
param E1 : real[H, D]; param c1 : real[H]; param Em : real[K, H]; param Es : real[K, H]
let hidden(x) = tanh(E1 @ x + c1)
plate n in N {
  z[n] : real[K] ~ Normal(0, 1)
  observed x[n] : {0, 1}[D] ~ Bernoulli(sigmoid(W2 @ tanh(W1 @ z[n] + b1) + b2))
  guide z[n] ~ Normal(Em @ hidden(x[n]), exp(Es @ hidden(x[n])))
}
data x = columns[p0:p63]
"""
TOPICS = """
const K = 20; const V = {V}
plate k in K {{ {topics} }}
plate d in D {{
  theta[d] : simplex[K] ~ Dirichlet({alpha})
  plate n in N[d] {{ z[d, n] ~ Categorical(theta[d]); observed w[d, n] ~ Categorical(phi[z[d, n]]) }}
}}
"""
RATINGS = """
const K = 5
{scales}
plate i in I {{ u[i] : real[K] ~ Normal(0, s); a[i] ~ Normal(0, t) }}
plate j in J {{ v[j] : real[K] ~ Normal(0, s); b[j] ~ Normal(0, t) }}
plate n in N {{
  input user[n] : index[I]; input item[n] : index[J]
  observed r[n] ~ Normal(mu + a[user[n]] + b[item[n]] + u[user[n]] @ v[item[n]], sigma)
}}
"""
SCALES = {
    "scales as params": "param mu; param s; param t; param sigma",
    "fully Bayesian": "mu ~ Normal(0, 10); s ~ HalfNormal(1); t ~ HalfNormal(1); sigma ~ HalfNormal(1)",
}


def run(quick: bool) -> Report:
    report = Report("Latent variables at real size")
    compileall.compile_dir(Path(plates.__file__).parent, quiet=1)  # as pip does when it installs
    for suite in (_autoencoder, _topics, _ratings)[: 1 if quick else None]:
        with TemporaryDirectory() as folder:
            suite(report, Path(folder))
    return report


def _best(script: str, folder: Path, *arguments: object) -> Measure:
    return fastest(*(whole_process(folder, SCRIPTS / script, folder, *arguments) for _ in range(3)))


def _ours(folder: Path, model: str, *arguments: str) -> Measure:
    (folder / "model.plate").write_text(model)
    if (found := _best("with_plates.py", folder, *arguments)).failure:
        raise Disagreement(f"our run failed on{model}")
    return found


def _first_to_reach(
    goal: float,
    loss: Callable[[Measure], float],
    script: str,
    folder: Path,
    efforts: Iterable[tuple[object, ...]],
) -> tuple[Measure, object]:
    """The peer with the least effort whose loss is as low as the goal, or else with the most."""
    for effort in efforts:
        if loss(whole_process(folder, SCRIPTS / script, folder, *effort)) <= goal:
            break
    return _best(script, folder, *effort), effort[-1]


def _autoencoder(report: Report, folder: Path) -> None:
    pixels = (load_digits().data > 7) * 1
    train, test = pixels[:1500], pixels[1500:]
    pd.DataFrame(train).add_prefix("p").to_csv(folder / "train.csv", index=False)

    def logits(p: dict, z: np.ndarray) -> np.ndarray:
        return np.tanh(z @ p["W1"].T + p["b1"]) @ p["W2"].T + p["b2"]

    def bound(run: Measure) -> float:
        p, noise = run.value, np.random.default_rng(0).standard_normal((100, len(train), 2))
        hidden = np.tanh(train @ p["E1"].T + p["c1"])
        z = hidden @ p["Em"].T + np.exp(hidden @ p["Es"].T) * noise
        logs = log_expit(logits(p, z) * (2 * train - 1)).sum() + (noise**2 - z**2).sum() / 2
        return (logs / len(noise) + (hidden @ p["Es"].T).sum()) / len(train)

    def held_out(run: Measure) -> float:
        """On a fine grid."""
        z = np.stack(np.meshgrid(*[np.arange(-5, 5, 0.025)] * 2), axis=-1).reshape(-1, 2)
        own = logits(run.value, z)
        logs = test @ own.T + log_expit(-own).sum(axis=1) - (z**2).sum(axis=1) / 2
        return logsumexp(logs, axis=1).mean() + np.log(0.025**2 / (2 * np.pi))

    ours = _ours(folder, AUTOENCODER, "fit")
    efforts = [(epochs,) for epochs in (100, 200, 300, 400, 600, 1000)]
    theirs, epochs = _first_to_reach(-bound(ours), lambda run: -bound(run), "with_jax.py", folder, efforts)
    report.add("Autoencoder", "1,500 digits", ours, theirs, 2, "JAX and Adam")
    report.notes.append(
        f"Autoencoder, for each row: our bound is {bound(ours):.2f} and held-out log likelihood {held_out(ours):.2f}; "
        f"JAX's are {bound(theirs):.2f} and {held_out(theirs):.2f}, after {epochs} epochs."
    )


def _topics(report: Report, folder: Path) -> None:
    for words, alpha, eta in (2000, 0.1, 0.02), (5000, 0.3, 0.05):
        rng = np.random.default_rng(words)
        truth, shares = rng.dirichlet(np.full(words, eta), 20), rng.dirichlet(np.full(20, alpha), 2000)
        tokens = np.concatenate([rng.choice(words, 100, p=own @ truth) for own in shares])
        pd.DataFrame({"d": np.arange(2000).repeat(100), "w": tokens}).to_csv(
            folder / "train.csv", index=False
        )

        def distance(run: Measure, truth: np.ndarray = truth) -> float:
            """The mean total variation between each true topic and its match."""
            found = np.zeros(truth.shape)
            found[:, run.value.get("words", slice(None))] = run.value["phi"]
            costs = abs(found[:, None] - truth).sum(axis=2) / 2
            return costs[linear_sum_assignment(costs)].mean()

        forms = {
            "fit": ("param phi[k] : simplex[V]", "fit"),
            "map": (f"phi[k] : simplex[V] ~ Dirichlet({eta})", "map", "phi"),
        }
        ours = {
            name: _ours(folder, TOPICS.format(V=words, alpha=alpha, topics=topics), *work)
            for name, (topics, *work) in forms.items()
        }
        efforts = [(20, alpha, eta, sweeps) for sweeps in (100, 200, 500, 1000)]
        goal = 1.05 * min(map(distance, ours.values()))
        theirs, sweeps = _first_to_reach(goal, distance, "with_tomotopy.py", folder, efforts)
        for name, own in ours.items():
            report.add("Topics", f"`{name}`, 200,000 tokens, {words:,} words", own, theirs, 1, "tomotopy")
        report.notes.append(
            f"Topics of {words:,} words, distance from the truth: "
            + ", ".join(f"{name} {distance(own):.3f}" for name, own in ours.items())
            + f"; tomotopy {distance(theirs):.3f} after {sweeps} sweeps."
        )


def _ratings(report: Report, folder: Path) -> None:
    rng = np.random.default_rng(0)
    u, v = rng.normal(0, 0.6, (1000, 6)), rng.normal(0, 0.6, (1500, 6))
    user, item = np.divmod(rng.choice(1000 * 1500, 110_000, replace=False), 1500)
    r = (
        3.5
        + u[user, 0]
        + v[item, 0]
        + (u[user, 1:] * v[item, 1:]).sum(axis=1)
        + rng.normal(0, 0.5, len(user))
    )
    table = pd.DataFrame({"user": user, "item": item, "r": r.round(3)})
    table[:100_000].to_csv(folder / "train.csv", index=False)
    table[100_000:].drop(columns="r").to_csv(folder / "test.csv", index=False)

    def error(run: Measure) -> float:
        return np.sqrt(np.mean((run.value["predicted"] - r[100_000:]) ** 2))

    ours = {name: _ours(folder, RATINGS.format(scales=text), "predict", "r") for name, text in SCALES.items()}
    efforts = [(5, epochs) for epochs in (20, 50, 100, 200)]
    theirs, epochs = _first_to_reach(
        1.01 * max(map(error, ours.values())), error, "with_surprise.py", folder, efforts
    )
    for name, own in ours.items():
        report.add("Factorisation", f"100,000 ratings, rank 5, {name}", own, theirs, 2, "Surprise")
    report.notes.append(
        "Factorisation, held-out error: "
        + ", ".join(f"{name} {error(own):.4f}" for name, own in ours.items())
        + f"; Surprise {error(theirs):.4f} after {epochs} epochs."
    )
