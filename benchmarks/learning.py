"""Fitting params, beside scikit-learn, hmmlearn and pyAgrum. Our times include binding the data."""

import logging
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyagrum
from hmmlearn.hmm import GaussianHMM
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.mixture import GaussianMixture

import plates
from benchmarks.harness import (
    Disagreement,
    Report,
    agree,
    reference_data,
    side_by_side,
    with_allocations,
)
from benchmarks.structure import simulated_rows
from plates.formats import load_network

UPDATES = 10
PLAIN = {"method": "em", "restarts": 1, "max_iter": UPDATES, "tol": 0}

MIXTURE = """
param pi : simplex[K]
plate k in K { param mu[k] : real[D]; param Sigma[k] : cov[D] }
plate n in N {
  z[n] ~ Categorical(pi)
  observed x[n] ~ MvNormal(mu[z[n]], Sigma[z[n]])
}
"""
FACTORS = """
param W : real[D, K]; param mu : real[D]; param sigma : NOISE
plate n in N {
  z[n] : real[K] ~ Normal(0, 1)
  observed x[n] ~ Normal(W @ z[n] + mu, sigma)
}
"""
CHAIN = """
param start : simplex[K]; param A : simplex[K, K]; param mu : real[K]; param v : positive[K]
plate t in T {
  z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Normal(mu[z[t]], var=v[z[t]])
}
"""


def run(quick: bool) -> Report:
    report, shrink = Report("Fitting", peer="scikit-learn"), 10 if quick else 1
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the peers warn that ten updates do not converge
        for rows, width, count, target in (10**6, 2, 5, 8), (10**5, 16, 16, 5):
            mixture(report, clusters(rows // shrink, width, count), count, target)
        mixture(
            report, np.loadtxt(reference_data() / "tables" / "faithful.csv", delimiter=",", skiprows=1), 2, 1
        )
        factors(report, 10**5 // shrink)
        for length, count, target in (10**6, 4, 2), (10**5, 6, 3), (10**5, 20, 3), (10**5, 32, 4):
            chain(report, length // shrink, count, target)
        network(report, "alarm", 100 if quick else 500)
    report.notes.append(
        f"Mixtures, chains and the network take {UPDATES} plain updates from the same start. "
        "Peak memory is what Python and numpy allocate during the fit."
    )
    return report


def clusters(rows: int, width: int, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return 3 * rng.normal(size=(count, width))[rng.integers(count, size=rows)] + rng.normal(
        size=(rows, width)
    )


def mixture(report: Report, x: np.ndarray, count: int, target: float) -> None:
    weights, means = np.full(count, 1 / count), x[:count]
    covariances = np.array([np.cov(x.T, bias=True)] * count)
    model = plates.parse(MIXTURE).set(K=count, pi=weights, mu=means, Sigma=covariances)
    peer = GaussianMixture(
        count,
        tol=0,
        reg_covar=0,
        max_iter=UPDATES,
        init_params="random_from_data",  # the cheapest, and replaced by the given start
        weights_init=weights,
        means_init=means,
        precisions_init=np.linalg.inv(covariances),
    )
    ours, theirs = with_allocations(lambda: model.observe(x=x).fit(**PLAIN), partial(peer.fit, x))
    agree("means", ours.value.params["mu"], peer.means_, 1e-6)
    agree("covariances", ours.value.params["Sigma"], peer.covariances_, 1e-6)
    report.add(f"Mixture, N={len(x):,}, D={x.shape[1]}, K={count}", "full covariances", ours, theirs, target)


def factors(report: Report, rows: int, width: int = 100, count: int = 5) -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, count)) @ rng.normal(size=(count, width))
    x += rng.normal(size=x.shape) * rng.uniform(0.5, 1.5, width) + rng.normal(size=width)
    frozen = x.copy()  # which `observe` need not copy; the peers are quicker with the writeable one
    frozen.flags.writeable = False
    for work, noise, data, peer, target in (
        ("Factor analysis", "positive[D]", x, FactorAnalysis(count), 10),
        ("PPCA", "positive", x, PCA(count), 0.7),
        ("PPCA of a read-only array", "positive", frozen, PCA(count), 0.7),
    ):
        model = plates.parse(FACTORS.replace("NOISE", noise)).set(K=count)
        ours, theirs = with_allocations(lambda: model.observe(x=data).fit(), partial(peer.fit, x))  # noqa: B023
        score = peer.score(x) * rows
        agree("log-likelihood", ours.value.log_likelihood, score, 0, relative=1e-6)
        if not ours.value.converged or ours.value.log_likelihood < score - 1e-3:
            raise Disagreement(f"{work}: our fit ended {score - ours.value.log_likelihood:.3g} lower")
        report.add(f"{work}, N={rows:,}, D={width}, K={count}", "to convergence", ours, theirs, target)


def chain(report: Report, length: int, count: int, target: float) -> None:
    rng = np.random.default_rng(0)
    states = np.cumsum((rng.random(length) < 0.1) * rng.integers(count, size=length)) % count
    x = 2.0 * states + rng.normal(size=length)
    start, steps = np.full(count, 1 / count), 0.5 * np.eye(count) + 0.5 / count
    means, variances = 2.0 * np.arange(count) + 0.5, np.full(count, 2.0)
    model = plates.parse(CHAIN).set(K=count, start=start, A=steps, mu=means, v=variances)

    def peer() -> GaussianHMM:
        hmm = GaussianHMM(
            count, n_iter=UPDATES, tol=-np.inf, init_params="", implementation="scaling", covars_prior=0
        )
        hmm.startprob_, hmm.transmat_, hmm.means_, hmm.covars_ = (
            start,
            steps,
            means[:, None],
            variances[:, None],
        )
        return hmm.fit(x[:, None])

    ours, theirs = with_allocations(lambda: model.observe(x=x).fit(**PLAIN), peer)
    agree("transitions", ours.value.params["A"], theirs.value.transmat_, 1e-6)
    agree("means", ours.value.params["mu"], theirs.value.means_[:, 0], 1e-6)
    report.add(f"Baum-Welch, T={length:,}, K={count}", "Gaussian", ours, theirs, target, "hmmlearn, scaling")


def network(report: Report, name: str, rows: int) -> None:
    source = load_network(reference_data() / "networks" / f"{name}.bif.gz")
    frame = simulated_rows(source).head(rows)
    frame = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.2)
    lines, start = [], pyagrum.BayesNet()
    for variable, states in source.variables.items():
        start.add(pyagrum.LabelizedVariable(variable, "", [str(state) for state in states]))
    for table in source.tables:
        states = ", ".join(f'"{state}"' for state in source.variables[table.child])
        lines.append(f"{table.child} : {{{states}}} ~ table({', '.join(table.parents)})")
        for parent in table.parents:
            start.addArc(parent, table.child)
    model = plates.parse("\n".join(lines))
    for variable in source.variables:
        start.cpt(variable).fillWith(1).normalizeAsCPT()

    def peer(path: str) -> Any:
        learner = pyagrum.BNLearner(path, start, ["?"])
        learner.useEM(1e-300, 0.0)
        learner.EMsetMaxIter(UPDATES)
        learner.useSmoothingPrior(1e-9)
        return learner.learnParameters(start)

    with TemporaryDirectory() as folder:
        path = str(Path(folder, "rows.csv"))
        frame.to_csv(path, index=False, na_rep="?")
        [ours] = side_by_side(lambda: model.observe(frame).fit(**PLAIN), budget=4)
        [theirs] = side_by_side(partial(peer, path), rounds=1)
    # The peer also imputes blank leaves, which we sum out, so the two paths to the optimum differ slightly.
    engine, total = pyagrum.LazyPropagation(theirs.value), 0.0
    for _, row in frame.iterrows():
        engine.setEvidence(row.dropna().to_dict())
        total += np.log(engine.evidenceProbability())
    agree("log-likelihood", ours.value.log_likelihood, total, 0, relative=1e-4)
    report.add(
        f"Tables of {name}, {rows} rows, 20% blank", "from uniform tables", ours, theirs, 50, "pyAgrum"
    )
