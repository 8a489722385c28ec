"""Taggers, time series, raters and latent classes, fitted with default settings beside the tools made for them."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pycrfsuite
import statsmodels.api as sm
from scipy import sparse
from stepmix import StepMix

import plates
from benchmarks.harness import Disagreement, Report, with_allocations

TAGGER = """
param fits : real[V, K] ~ Normal(0, 1)
param follows : real[K, K] ~ Normal(0, 1)
plate s in S { plate t in T[s] {
  input word[s, t] : index[V]
  observed var tag[s, t] : index[K]
  factor own[s, t] = exp(fits[word[s, t], tag[s, t]])
  factor link[s, t] = 1 if t == 0 else exp(follows[tag[s, t-1], tag[s, t]])
} }
"""
TREND = """
param noise : positive; param shift : positive; param turn : positive
plate t in T {
  slope[t] ~ Normal(0, 1000) if t == 0 else Normal(slope[t-1], turn)
  level[t] ~ Normal(0, 1000) if t == 0 else Normal(level[t-1] + slope[t-1], shift)
  observed y[t] ~ Normal(level[t], noise)
}
"""
SEASONS = """
param noise : positive; param shift : positive; param drift : positive
plate t in T {
  level[t] ~ Normal(0, 1000) if t == 0 else Normal(level[t-1], shift)
  season[t] ~ Normal(0, 1000) if t < LAGS else Normal(EARLIER, drift)
  observed y[t] ~ Normal(level[t] + season[t], noise)
}
"""
RATERS = """
param pi : simplex[K]
plate j in J { plate k in K { param theta[j, k] : simplex[K] } }
plate i in I { z[i] ~ Categorical(pi) }
plate n in N {
  input item[n] : index[I]; input rater[n] : index[J]
  observed y[n] ~ Categorical(theta[rater[n], z[item[n]]])
}
"""
CLASSES = """
param pi : simplex[K]; param p : unit[K, Q]
plate n in N {
  z[n] ~ Categorical(pi)
  plate q in Q { observed y[n, q] ~ Bernoulli(p[z[n], q]) }
}
"""


def run(quick: bool) -> Report:
    report, shrink = Report("Applied fits"), 5 if quick else 1
    with warnings.catch_warnings(action="ignore"):
        for words, count in (500, 8), (3000, 15):
            tagger(report, 2000 // shrink, words, count)
        for period in 0, 4, 12:
            series(report, 2000 // shrink, period)
        raters(report, 20_000 // shrink)
        for rows, questions, count in (5000, 10, 3), (50_000, 20, 4):
            classes(report, rows // shrink, questions, count)
    report.notes.append(
        "Peak memory is what Python and numpy allocate during the fit, so it leaves out all of CRFsuite's."
    )
    return report


def _at_least(what: str, ours: float, theirs: float, slack: float) -> None:
    if not theirs - 1e-3 < ours < theirs + slack:
        raise Disagreement(f"{what}: our log likelihood is {ours:.4f} and the peer's {theirs:.4f}")


def _drawn(rng: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    return (chances.cumsum(axis=-1)[..., :-1] < rng.random((*chances.shape[:-1], 1))).sum(axis=-1)


def tagger(report: Report, sentences: int, words: int = 500, count: int = 8) -> None:
    rng = np.random.default_rng(0)
    follows, says = rng.dirichlet(np.full(count, 0.5), count), rng.dirichlet(np.full(words, 0.1), count)
    says = (says := says / np.arange(1, words + 1)) / says.sum(axis=1, keepdims=True)
    chains = [rng.integers(count, size=sentences)]
    for _ in range(24):
        chains.append(_drawn(rng, follows[chains[-1]]))
    tags = [row[: rng.integers(5, 26)].tolist() for row in np.transpose(chains)]
    texts = [_drawn(rng, says[row]).tolist() for row in tags]
    model = plates.parse(TAGGER).set(K=count, V=words)
    rows = [([[str(w)] for w in text], list(map(str, row))) for text, row in zip(texts, tags, strict=True)]

    def peer(path: str) -> Any:
        trainer = pycrfsuite.Trainer(verbose=False)
        for features, labels in rows:
            trainer.append(features, labels)
        trainer.set_params({"c2": 0.5, "feature.possible_states": 1, "feature.possible_transitions": 1})
        trainer.train(path)
        return trainer.logparser.last_iteration["loss"]

    with TemporaryDirectory() as folder:
        ours, theirs = with_allocations(
            lambda: model.observe(word=texts, tag=tags).fit(), lambda: peer(str(Path(folder, "tagger")))
        )
    penalty = sum((weights**2).sum() for weights in ours.value.params.values()) / 2
    _at_least("CRF", ours.value.log_likelihood - penalty, -theirs.value, 0.5)
    case = f"{sentences:,} sentences, {words:,} words, {count} tags"
    report.add("Chain CRF", case, ours, theirs, 2, "python-crfsuite")


def series(report: Report, length: int, period: int, seed: int = 0) -> None:
    """A local linear trend, or with a `period` a level and seasons."""
    rng = np.random.default_rng(seed)
    y, other = rng.normal(0, 0.5, length).cumsum() + rng.normal(size=length), rng.normal(size=length)
    if period:
        for t in range(period - 1, length):
            other[t] = 0.1 * other[t] - other[t - period + 1 : t].sum()
        earlier = " ".join(f"- season[t-{lag}]" for lag in range(1, period))
        text, y = SEASONS.replace("LAGS", str(period - 1)).replace("EARLIER", earlier), y + other
        options = {"level": "local level", "seasonal": period}
    else:
        text, y, options = TREND, y + 0.05 * other.cumsum().cumsum(), {"level": "local linear trend"}
    model = plates.parse(text)
    ours, theirs = with_allocations(
        lambda: model.observe(y=y).fit(), lambda: sm.tsa.UnobservedComponents(y, **options).fit(disp=0), 2
    )
    # The two count the first observations differently, so our estimate is scored by the peer.
    variances = np.array(list(ours.value.params.values())) ** 2
    _at_least("series", theirs.value.model.loglike(variances), theirs.value.llf, 1)
    case = f"level and {period} seasons" if period else "local linear trend"
    report.add(f"State space, T={length:,}", case, ours, theirs, 2, "statsmodels")


def raters(report: Report, items: int, people: int = 100, count: int = 4, each: int = 5) -> None:
    rng = np.random.default_rng(0)
    skill = rng.uniform(0.3, 0.8, (people, 1, 1))
    theta = skill * np.eye(count) + (1 - skill) * rng.dirichlet(np.full(count, 3), (people, count))
    item, rater = np.repeat(np.arange(items), each), rng.integers(people, size=items * each)
    y = _drawn(rng, theta[rater, rng.integers(count, size=items)[item]])
    model = plates.parse(RATERS).set(K=count)

    def peer() -> float:
        """From the shares of the votes, to our default tolerance."""
        votes = sparse.csr_array((np.ones(len(y)), (item, rater * count + y)), (items, people * count))
        by_answer, before = votes.T.tocsr(), -np.inf
        belief = np.bincount(item * count + y, minlength=items * count).reshape(items, count) / each
        while True:
            tallies = (by_answer @ belief).reshape(people, count, count) + 1e-300
            logs = votes @ np.log(tallies / tallies.sum(axis=1, keepdims=True)).reshape(-1, count)
            logs += np.log(belief.mean(axis=0))
            peaks = logs.max(axis=1, keepdims=True)
            belief = np.exp(logs - peaks)
            belief /= (sums := belief.sum(axis=1, keepdims=True))
            if (total := float((peaks + np.log(sums)).sum())) - before < 1e-10 * len(y):
                return total
            before = total

    ours, theirs = with_allocations(lambda: model.observe(item=item, rater=rater, y=y).fit(), peer, 2)
    _at_least("Dawid-Skene", ours.value.log_likelihood, theirs.value, 1)
    report.add("Dawid-Skene", f"{len(y):,} labels, {people} raters", ours, theirs, 0.7, "sparse EM in numpy")


def classes(report: Report, rows: int, questions: int, count: int) -> None:
    rng = np.random.default_rng(0)
    chances = rng.uniform(0.1, 0.9, (count, questions))[rng.integers(count, size=rows)]
    y, model = 1 * (rng.random(chances.shape) < chances), plates.parse(CLASSES).set(K=count)
    peer = StepMix(count, measurement="binary", random_state=0, verbose=0, progress_bar=0)
    ours, theirs = with_allocations(lambda: model.observe(y=y).fit(), lambda: peer.fit(y), 2)
    _at_least("latent classes", ours.value.log_likelihood, peer.score(y) * rows, 0.5)
    report.add("Latent classes", f"N={rows:,}, {questions} questions, K={count}", ours, theirs, 2, "StepMix")
