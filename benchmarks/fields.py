"""Wide finite models: segmentation, parity-check codes, noisy-OR, and the `map` of two hard networks.

Each function prepares, untimed, and returns the work to time. Ours first answer a like question with other data, so
that the kernels are loaded, as the peers' libraries are.
"""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

import plates
from benchmarks import networks
from benchmarks.harness import Measure, Report, agree, fastest, isolated

SEGMENTATION = """
plate i in H { plate j in W {
  var x[i, j] : index[K]
  factor down[i, j] = exp(1) if i > 0 and x[i, j] == x[i-1, j] else 1
  factor across[i, j] = exp(1) if j > 0 and x[i, j] == x[i, j-1] else 1
  observed y[i, j] ~ Normal(x[i, j], 1)
} }
"""
CODE = """
plate n in N { x[n] ~ Bernoulli(0.5); observed y[n] ~ Bernoulli(0.95 if x[n] == 1 else 0.05) }
plate c in C { input bit[c] : index[N][6]; factor even[c] = sum(x[bit[c]]) % 2 == 0 }
"""
NOISY_OR = """
plate i in N { input rate[i] : unit; cause[i] ~ Bernoulli(rate[i]) }
plate j in M { input w[j] : unit[N]; observed sign[j] ~ Bernoulli(1 - 0.99 * prod(1 - w[j] * cause)) }
"""
UNIT = 10**5  # of scipy's capacities, which are integers
FORBIDDEN = 1e6  # toulbar2's cost
NO_PEER = Measure(failure="no peer")

Work = Callable[[], Any]


def picture(side: int, labels: int) -> np.ndarray:
    """Rings in noise."""
    radius = np.hypot(*np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j])
    return np.maximum(labels - 1 - (radius * (labels - 1) / 0.6).astype(int), 0) + np.random.default_rng(
        0
    ).normal(size=radius.shape)


def neighbours(side: int) -> np.ndarray:
    at = np.arange(side * side).reshape(side, side)
    return np.concatenate(
        [[at[1:].ravel(), at[:-1].ravel()], [at[:, 1:].ravel(), at[:, :-1].ravel()]], axis=1
    )


def picture_score(x: np.ndarray, y: np.ndarray) -> float:
    first, second = x.ravel()[neighbours(len(y))]
    return float((first == second).sum() - ((y.ravel() - x.ravel()) ** 2).sum() / 2)


def ours_segmentation(side: int, labels: int) -> Work:
    model, y = plates.parse(SEGMENTATION).set(K=labels), picture(side, labels)
    model.observe(y=picture(32, labels)).map()
    return lambda: model.observe(y=y).map(method="exact")["x"]


def scipy_cut(side: int) -> Work:
    """Only the maximum flow is timed. Its value gives the best score."""
    from scipy.sparse import coo_array, csgraph

    y, (first, second) = picture(side, 2).ravel(), neighbours(side)
    source, sink, pixels, gain = y.size, y.size + 1, np.arange(y.size), np.rint((y - 0.5) * UNIT)
    tails = np.concatenate([first, second, np.where(gain > 0, source, pixels)], dtype=np.int32)
    heads = np.concatenate([second, first, np.where(gain > 0, pixels, sink)], dtype=np.int32)
    room = np.concatenate([np.full(2 * len(first), UNIT), np.abs(gain)]).astype(np.int32)
    graph = coo_array((room, (tails, heads)), shape=(sink + 1,) * 2).tocsr()
    uncut = len(first) - (np.minimum(y**2, (y - 1) ** 2)).sum() / 2
    return lambda: uncut - csgraph.maximum_flow(graph, source, sink).flow_value / UNIT


def toulbar2(own: np.ndarray, scopes: np.ndarray, shared: np.ndarray) -> Work:
    """The states of least cost, with each variable's `own` costs and one `shared` table."""
    import pytoulbar2

    problem, table = pytoulbar2.CFN(FORBIDDEN, resolution=7), shared.ravel().tolist()
    for number, costs in enumerate(own):
        problem.AddVariable(f"v{number}", range(len(costs)))
        problem.AddFunction([number], costs.tolist())
    for scope in scopes.tolist():
        problem.AddFunction(scope, table)
    return lambda: np.array(problem.Solve()[0])


def peer_segmentation(side: int, labels: int) -> Work:
    own = (picture(side, labels).reshape(-1, 1) - np.arange(labels)) ** 2 / 2
    return toulbar2(own, neighbours(side).T, 1 - np.eye(labels))


def code(bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Gallager's checks, and the word of zeros with 5% flipped."""
    rng = np.random.default_rng(0)
    checks = np.concatenate([rng.permutation(bits).reshape(-1, 6) for _ in range(3)])
    return checks, (rng.permutation(bits) < bits // 20) * 1


def ours_code(bits: int) -> Work:
    model, (checks, y), (other_checks, other_y) = plates.parse(CODE), code(bits), code(600)
    model.observe(y=other_y).observe(bit=other_checks).map()
    return lambda: model.observe(y=y).observe(bit=checks).map(method="exact")["x"]


def peer_code(bits: int) -> Work:
    checks, y = code(bits)
    return toulbar2(
        np.log(19) * (y[:, None] != [0, 1]), checks, FORBIDDEN * (np.indices([2] * 6).sum(axis=0) % 2)
    )


def patient(causes: int, signs: int, seen: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    w = rng.random((signs, causes)) * (rng.random((signs, causes)) < (0.03 if signs > 1 else 1))
    return rng.random(causes) * 4 / causes, w, (np.arange(signs) < seen) * 1


def ours_noisy_or(*sizes: int) -> Work:
    model, (rate, w, sign), (few, weak, one) = plates.parse(NOISY_OR), patient(*sizes), patient(20, 1, 1)
    model.observe(rate=few).observe(w=weak, sign=one).query("P(cause)")
    return lambda: model.observe(rate=rate).observe(w=w, sign=sign).query("P(cause)", method="exact")[1]


def quickscore(rate: np.ndarray, w: np.ndarray, sign: np.ndarray) -> np.ndarray:
    """Each cause's posterior, by inclusion and exclusion over the signs seen (Heckerman, 1989), in 28 digits."""
    rate, spared = np.vectorize(Decimal)(rate), 1 - np.vectorize(Decimal)(w)
    seen, absent, total, joint = spared[sign == 1], np.prod(spared[sign == 0], axis=0), 0, 0
    for chosen in map(np.array, itertools.product([False, True], repeat=len(seen))):
        present = rate * absent * np.prod(seen[chosen], axis=0)
        term = Decimal("-0.99") ** int(chosen.sum()) * np.prod(present + 1 - rate)
        total, joint = total + term, joint + term * present / (present + 1 - rate)
    return (joint / total).astype(float)


def ours_network(case: networks.Case, number: int) -> Work:
    model = plates.load(case.path)
    model.map(given=case.questions[0][1])
    return lambda: model.map(given=case.questions[number][1]).log_prob


def peer_network(case: networks.Case, number: int) -> Work:
    return networks.peer_map(replace(case, questions=case.questions[number - 1 :]))


def measure(prepare: Callable[..., Work], *arguments: Any) -> Measure:
    first = isolated(prepare, *arguments, timeout=15)
    return fastest(first, isolated(prepare, *arguments)) if first.seconds < 0.2 else first


def run(quick: bool) -> Report:
    report = Report("Wide finite models", peer="toulbar2")
    for side in [200] if quick else [200, 1000]:
        ours, theirs = measure(ours_segmentation, side, 2), measure(scipy_cut, side)
        agree("the best score", picture_score(ours.value, picture(side, 2)), theirs.value, 1e-6 * side**2)
        report.add("Segmentation", f"{side} × {side}", ours, theirs, 0.5, "scipy")
    ours, theirs = measure(ours_segmentation, 60, 4), measure(peer_segmentation, 60, 4)
    if not theirs.failure:
        agree("the best score", *(picture_score(own.value, picture(60, 4)) for own in (ours, theirs)), 1e-3)
    report.add("Segmentation with 4 labels", "60 × 60", ours, theirs)
    for bits in [1_002] if quick else [1_002, 30_000]:
        ours, theirs = measure(ours_code, bits), measure(peer_code, bits) if bits < 2_000 else NO_PEER
        agree("the decoded word", ours.value, np.zeros(bits), 0)
        report.add("A parity-check code", f"{bits:,} bits", ours, theirs)
    for sizes in [(25, 1, 1), (30, 1, 1), (300, 1, 1), (3_000, 1, 1), (600, 400, 8)][: 2 if quick else None]:
        ours = measure(ours_noisy_or, *sizes)
        agree("the causes", ours.value, quickscore(*patient(*sizes)), 1e-6)
        report.add("Noisy-OR", "{:,} causes, {} signs, {} seen".format(*sizes), ours, NO_PEER, peer="none")
    with tempfile.TemporaryDirectory() as folder:
        for name in "link", "munin1":
            case = networks.make_case(name, Path(folder))
            for number in range(1, 2 if quick else 6):
                ours, theirs = measure(ours_network, case, number), measure(peer_network, case, number)
                agree(f"{name}: map", ours.value, theirs.value, 1e-3)
                report.add(f"`map` of {name}", f"evidence {number}", ours, theirs, 1)
    report.notes.append("Our times include binding the data. The peers' leave out building their problems.")
    return report
