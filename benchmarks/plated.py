"""Exact inference over plates and chains, beside hmmlearn, statsmodels and `numpy.sum`.

Our times run from arrays in memory to the answer's arrays, binding the data included.
"""

import tracemalloc
from functools import partial

import numpy as np

import plates
from benchmarks.harness import Measure, Report, agree, side_by_side

HMM = """
param start : simplex[K]
param A : simplex[K, K]
param mean : real[K]
plate t in T {
  z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Normal(mean[z[t]], 1)
}"""
STATE_SPACE = """
param F : real[D, D]
param Q : cov[D]
param H : real[E, D]
plate t in T {
  s[t] : real[D] ~ Normal(0, 3) if t == 0 else MvNormal(F @ s[t-1], Q)
  observed y[t] : real[E] ~ Normal(H @ s[t], 1)
}"""
COIN = "theta ~ Beta(2, 2)\nplate n in N { observed x[n] ~ Bernoulli(theta) }"
CHANGE_POINT = """
s ~ DiscreteUniform(1, T - 1)
early ~ Gamma(1, 1); late ~ Gamma(1, 1)
plate t in T { observed x[t] ~ Poisson(early if t < s else late) }"""
GROUPS = """
mu ~ Normal(0, 10); b ~ Normal(0, 10)
plate j in J { a[j] ~ Normal(mu, 1) }
plate n in N {
  input g[n] : index[J]
  input u[n] : real
  observed x[n] ~ Normal(a[g[n]] + b * u[n], 1)
}"""
MIXTURE = "plate n in N { z[n] ~ [0.2, 0.3, 0.5]; observed x[n] ~ Normal([-2, 0, 3][z[n]], 1) }"


def hidden_markov(report, rng, length, states):
    from hmmlearn.hmm import GaussianHMM

    start, steps = (
        rng.dirichlet(np.ones(states)),
        rng.dirichlet(np.ones(states), states) / 4 + np.eye(states) * 0.75,
    )
    model = plates.parse(HMM).set(start=start, A=steps, mean=2.0 * np.arange(states))
    x = model.set(T=length).simulate(seed=0)["x"]
    peer = GaussianHMM(states, implementation="scaling")
    peer.startprob_, peer.transmat_ = start, steps
    peer.means_, peer.covars_ = 2.0 * np.arange(states)[:, None], np.ones((states, 1))
    case = f"T = {length:,}, K = {states}"
    ours, theirs = side_by_side(
        lambda: model.observe(x=x).query("z").probs, lambda: peer.predict_proba(x[:, None]), budget=6
    )
    agree("smoothing", ours.value, theirs.value, 1e-8)
    report.add("Forward-backward", case, ours, theirs, 1.5, "hmmlearn")
    ours, theirs = side_by_side(
        lambda: model.observe(x=x).map()["z"], lambda: peer.decode(x[:, None])[1], budget=6
    )
    agree("Viterbi path", ours.value, theirs.value, 0)
    report.add("Viterbi", case, ours, theirs, 1.5, "hmmlearn")


def kalman(report, rng, length, size, target):
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

    outputs, root = (size + 1) // 2, rng.normal(size=(size, size))
    values = {
        "F": 0.95 * np.linalg.qr(root)[0],
        "Q": root @ root.T + np.eye(size),
        "H": rng.normal(size=(outputs, size)),
    }
    model = plates.parse(STATE_SPACE).set(values)
    y = np.array(model.set(T=length).simulate(seed=0)["y"])

    def smooth():
        posterior = model.observe(y=y).query("s")
        return np.hstack([posterior.mean, posterior.sd])

    def peer():
        smoother = KalmanSmoother(outputs, size, smoother_output=SMOOTHER_STATE | SMOOTHER_STATE_COV)
        smoother.bind(y)
        smoother["transition"], smoother["state_cov"], smoother["design"] = values.values()
        smoother["selection"], smoother["obs_cov"] = np.eye(size), np.eye(outputs)
        smoother.initialize_known(np.zeros(size), 9 * np.eye(size))
        found = smoother.smooth()
        return np.hstack([found.smoothed_state.T, np.sqrt(np.diagonal(found.smoothed_state_cov))])

    ours, theirs = side_by_side(smooth, peer, budget=8)
    agree("smoothed states", ours.value, theirs.value, 1e-6)
    report.add(
        f"Kalman smoother, {size}-dimensional state", f"T = {length:,}", ours, theirs, target, "statsmodels"
    )


def coin(report, rng, tosses):
    model, x = plates.parse(COIN), rng.integers(0, 2, tosses)
    ours, theirs = side_by_side(lambda: model.observe(x=x).query("theta").params["a"], lambda: np.sum(x))
    agree("heads", ours.value - 2, theirs.value, 0)
    report.add("The coin", f"{tosses:,} tosses", ours, theirs, 0.1, "numpy.sum")


def traced(work):
    [measure] = side_by_side(work, budget=3, rounds=5)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Measure(measure.seconds, None, peak)


def posterior_mean(model, target, data):
    return model.observe(**data).query(target).mean


def growth(report, rng, rows):
    hmm = plates.parse(HMM).set(start=[0.5, 0.5], A=[[0.9, 0.1], [0.2, 0.8]], mean=[0, 2])
    level = plates.parse(STATE_SPACE).set(F=[[1]], Q=[[1]], H=[[1]])
    cases = {
        "mixture": (plates.parse(MIXTURE), "z", lambda n: {"x": rng.normal(size=n)}),
        "change point": (plates.parse(CHANGE_POINT), "s", lambda n: {"x": rng.poisson(3, n)}),
        "varying intercepts": (
            plates.parse(GROUPS),
            "a",
            lambda n: {"x": rng.normal(size=n), "u": rng.normal(size=n), "g": rng.integers(0, n // 20, n)},
        ),
        "hidden Markov model": (hmm, "z", lambda n: {"x": rng.normal(size=n)}),
        "Kalman smoother": (level, "s", lambda n: {"y": rng.normal(size=(n, 1))}),
    }
    lines = ["| Model | Time | Peak memory |", "| --- | --- | --- |"]
    for name, (model, target, make) in cases.items():
        small, large = (traced(partial(posterior_mean, model, target, make(n))) for n in (rows, 10 * rows))
        lines.append(
            f"| {name} | {large.seconds / small.seconds:.1f} | {large.peak_bytes / small.peak_bytes:.1f} |"
        )
    report.notes += [
        f"Cost of {10 * rows:,} rows over that of {rows:,} (the target is at most 12):",
        "\n".join(lines),
    ]


def run(quick):
    report, rng, scale = Report("Plates and chains"), np.random.default_rng(0), 10 if quick else 1
    hidden_markov(report, rng, 1_000_000 // scale, 4)
    hidden_markov(report, rng, 100_000 // scale, 32)
    kalman(report, rng, 100_000 // scale, 1, 10)
    kalman(report, rng, 100_000 // scale, 4, 2)
    coin(report, rng, 10_000_000 // scale)
    growth(report, rng, 100_000 // scale)
    return report
