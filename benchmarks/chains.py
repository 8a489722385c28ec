"""Gibbs sweeps beside JAGS, and the approximate map beside an exact minimum cut."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import plates
from benchmarks.harness import Disagreement, Report, Unavailable, side_by_side
from plates.density.joint import Joint
from plates.methods.mcmc.gibbs import GibbsChains
from plates.queries.compiled import CompiledModel
from tests.methods import planted

JAGS_LDA = """
for (k in 1:K) { phi[k, 1:V] ~ ddirch(rep(0.1, V)) }
for (d in 1:max(document)) { theta[d, 1:K] ~ ddirch(rep(0.3, K)) }
for (n in 1:length(w)) { z[n] ~ dcat(theta[document[n], ]); w[n] ~ dcat(phi[z[n], ]) }
"""
JAGS_MIXTURE = """
pi ~ ddirch(rep(1, K))
for (k in 1:K) { mu[k] ~ dnorm(0, 1 / 400); precision[k] ~ dgamma(2, 1) }
for (n in 1:length(x)) { z[n] ~ dcat(pi); x[n] ~ dnorm(mu[z[n]], precision[z[n]]) }
"""


def run(quick: bool) -> Report:
    if not shutil.which("jags"):
        raise Unavailable("install JAGS, as with apt-get install jags")
    report = Report("Markov chains", peer="JAGS")
    for topics, words, documents, length in [(3, 30, 40, 40), (5, 100, 50, 80)][: 1 if quick else 2]:
        model, truth = planted.corpus(topics, words, documents, length)
        ours, chains = _our_sweep(model, 200)
        distance = min(planted.topic_distance(phi, truth["phi"]) for phi in chains.state["phi"])
        if distance > 0.3:
            raise Disagreement(f"LDA: a planted topic is {distance:.2f} from the nearest one found")
        data = {
            "K": topics,
            "V": words,
            "w": truth["w"] + 1,
            "document": np.repeat(np.arange(documents), length) + 1,
        }
        case = f"{documents * length:,} tokens, {topics} topics, {words:,} words"
        report.add("LDA, one sweep of one chain", case, ours, _jags_sweep(JAGS_LDA, data, 500), target=1)
    for count in [300] if quick else [300, 6000]:
        x = planted.clusters(count)[1]
        ours, _ = _our_sweep(plates.parse(planted.MIXTURE).set(K=3).observe(x=x), 100)
        theirs = _jags_sweep(JAGS_MIXTURE, {"K": 3, "x": x}, 10**6 // count)
        report.add("Mixture, one sweep of one chain", f"{count:,} rows", ours, theirs)
    y = planted.noisy_disc(side := 40 if quick else 100)
    [found] = side_by_side(
        lambda: plates.parse(planted.SEGMENTATION).observe(y=y).map(seed=0), rounds=1, clock=time.process_time
    )
    best = planted.minimum_cut(y)
    gap = planted.segmentation_score(best, y) - planted.segmentation_score(found.value["x"], y)
    report.notes.append(
        f"Times are processor times. The approximate map of a {side} × {side} segmentation took {found.seconds:.2g} s. "
        f"Its log probability is {gap:.2g} below that of the exact minimum cut, "
        f"and {(best != found.value['x']).sum()} pixels differ."
    )
    return report


def _our_sweep(model: plates.Model, sweeps: int) -> tuple[float, GibbsChains]:
    chains = GibbsChains(Joint(CompiledModel(model.bound).problem()), np.random.default_rng(0))
    chains.start(np.ones(chains.chains, bool))
    begun = time.process_time()
    for _ in range(sweeps):
        chains.sweep()
    return (time.process_time() - begun) / sweeps / chains.chains, chains


def _jags_sweep(model: str, data: dict[str, object], sweeps: int) -> float:
    """The difference between a long run and a short one, which leaves out compilation."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.bug").write_text(f"model {{{model}}}\n")
        (folder / "data.R").write_text(
            "".join(f"{k} <- c({', '.join(map(str, np.ravel(v)))})\n" for k, v in data.items())
        )

        def seconds(updates: int) -> float:
            script = ["model in model.bug", "data in data.R", "compile", "initialize", f"update {updates}"]
            (folder / "script").write_text("\n".join(script) + "\n")
            before = os.times().children_user
            subprocess.run(["jags", "script"], cwd=folder, check=True, capture_output=True)
            return os.times().children_user - before

        short = seconds(1)
        while (long := seconds(sweeps + 1)) < 1.5 * short:  # or the difference would be mostly noise
            sweeps *= 5
        return (long - short) / sweeps
