"""Everyday posteriors as whole processes, to an effective sample size of 400 in every number."""

import compileall
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import plates
from benchmarks import everyday_models
from benchmarks.harness import Disagreement, Measure, Report, fastest, whole_process
from plates.methods.draws.diagnostics import chain_quality
from plates.runtime.workers import cores

SCRIPTS = Path(everyday_models.__file__).parent
ENOUGH, CHAINS = 400, max(min(cores(), 4), 2)
MOST_DRAWS, PATIENCE = 16_000, 200  # of a peer's chain; and seconds


def run(quick: bool) -> Report:
    report = Report("Everyday posteriors", peer="the faster of NumPyro and nutpie")
    compileall.compile_dir(Path(plates.__file__).parent, quiet=1)  # as pip does when it installs
    for case in list(everyday_models.MODELS)[: 1 if quick else None]:
        with TemporaryDirectory() as name:
            folder = Path(name)
            everyday_models.write(case, folder)
            arguments = (
                SCRIPTS / "with_plates.py",
                folder / "model.plate",
                folder / "data.csv",
                folder / "out.npz",
            )
            sampling = whole_process(folder, *arguments, "again").value["seconds"]
            ours = fastest(*(whole_process(folder, *arguments) for _ in range(2)))
            peers = {peer: _peer(peer, case, folder, ours) for peer in ("NumPyro", "nutpie")}
        report.add("Whole process", case, ours, fastest(*peers.values()), target=5)
        for peer, theirs in peers.items():
            report.add(f"Whole process, beside {peer}", case, ours, theirs, peer=peer)
        if peers["nutpie"].value:
            report.add(
                "Sampling alone", case, float(sampling), float(peers["nutpie"].value["seconds"]), 2, "nutpie"
            )
        print(
            f"{case}: {ours.seconds:.2f} s",
            *(f"{peer} {own.seconds:.1f} s" for peer, own in peers.items()),
            file=sys.stderr,
        )
    report.notes.append(
        f"Each peer runs {CHAINS} chains at once. An untimed run fills its caches and finds the fewest draws that "
        "are enough, which the timed run then takes. Its diagnostics are not timed, whereas ours are."
    )
    return report


def _peer(peer: str, case: str, folder: Path, ours: Measure) -> Measure:
    def sampled(draws: int) -> Measure:
        script = SCRIPTS / f"with_{peer.lower()}.py"
        return whole_process(folder, script, case, folder / "data.csv", CHAINS, draws, folder / "out.npz")

    draws, enough = 1000, None
    while not enough:
        trial = sampled(draws)
        if trial.failure:
            return trial
        names = [name for name in ours.value if name != "seconds"]
        cells = np.concatenate([trial.value[name].reshape(CHAINS, draws, -1) for name in names], axis=2)
        lengths = np.geomspace(draws / 4, draws, 9).astype(int)
        enough = next((n for n in lengths if chain_quality(cells[:, :n]).ess.min() >= ENOUGH), None)
        if not enough and (draws >= MOST_DRAWS or 4 * trial.seconds > PATIENCE):
            return Measure(failure=f"not there after {trial.seconds:.0f} s")
        draws *= 4
    means, errors = np.concatenate([ours.value[name].reshape(2, -1) for name in names], axis=1)
    if (
        worst := np.max(
            np.abs(cells.mean(axis=(0, 1)) - means) / np.hypot(errors, chain_quality(cells).error)
        )
    ) > 5:
        raise Disagreement(f"{case}: a mean is {worst:.1f} standard errors from {peer}'s")
    return sampled(enough)
