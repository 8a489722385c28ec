import numpy as np
import pytest
from scipy.special import logsumexp

from plates.errors import ImpossibleEvidence, TooLarge
from plates.exact.network.network import Network
from plates.exact.network.structure import Potential
from tests.tables.enumeration import enumerate_network, onto, random_factor, random_network, random_scope

pytestmark = pytest.mark.filterwarnings("error")
RANK = 8


def random_question(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng, factors=[0, 0, 2, 9][seed % 4], spread=rng.choice([1, 1, 700]))
    evidence = {v: int(rng.integers(network.sizes[v])) for v in random_scope(rng, RANK, 3)}
    extra = [random_factor(rng, network.sizes) for _ in range(rng.integers(2))]
    return rng, network, evidence, extra


@pytest.mark.parametrize("seed", range(48))
def test_answers_match_enumeration(seed, regime):
    rng, network, evidence, extra = random_question(seed)
    targets = random_scope(rng, RANK, 3)
    for _ in range(3):  # later rounds reuse the plans, with new values
        evidence = {v: int(rng.integers(network.sizes[v])) for v in evidence}
        joint = enumerate_network(network, evidence, extra)
        total = logsumexp(joint)
        assert network.log_sum(evidence, extra) == pytest.approx(total, abs=1e-9)
        if total == -np.inf:
            for ask in (
                lambda e=evidence: network.joint(targets, e, extra),
                lambda e=evidence: network.marginals(e, extra),
                lambda e=evidence: network.best(None, e, extra),
                lambda e=evidence: network.sample(1, e, extra, rng),
            ):
                with pytest.raises(ImpossibleEvidence):
                    ask()
            continue
        posterior = np.exp(joint - total)
        expected = onto(posterior, targets, RANK)
        np.testing.assert_allclose(network.joint(targets, evidence, extra), expected, atol=1e-10, strict=True)
        for variable, marginal in enumerate(network.marginals(evidence, extra)):
            np.testing.assert_allclose(marginal, onto(posterior, [variable], RANK), atol=1e-10, strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_best_states_match_enumeration(seed, regime):
    rng, network, evidence, extra = random_question(seed)
    joint = enumerate_network(network, evidence, extra)
    for targets in (None, random_scope(rng, RANK, 4)) if joint.max() > -np.inf else ():
        try:
            states, log_best = network.best(targets, evidence, extra)
        except TooLarge:
            assert regime == "little memory" and targets is not None
            continue
        assert list(states) == list(
            targets if targets is not None else sorted(set(range(RANK)) - set(evidence))
        )
        table = onto(joint, list(states), RANK, logsumexp)
        assert log_best == pytest.approx(table.max(), abs=1e-9)
        assert table[tuple(states.values())] == pytest.approx(log_best, abs=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_draws_follow_the_posterior(seed, regime):
    rng, network, evidence, extra = random_question(seed)
    joint = enumerate_network(network, evidence, extra)
    if joint.max() > -np.inf:
        posterior, counts = np.exp(joint - logsumexp(joint)), np.zeros(network.sizes)
        np.add.at(counts, tuple(network.sample(10_000, evidence, extra, rng)), 1e-4)
        assert not counts[joint == -np.inf].any()
        for scope, *_ in network.potentials:
            np.testing.assert_allclose(onto(counts, scope, RANK), onto(posterior, scope, RANK), atol=0.025)


@pytest.mark.parametrize("size", [2, 3, 127, 128, 300])
@pytest.mark.parametrize("count", [7, 900, 300_000])
def test_ancestral_draws_keep_rare_and_impossible_states(size, count):
    rng = np.random.default_rng(size)
    table = rng.random((300, size)) ** 8 * (rng.random((300, size)) < 0.8) + np.eye(size)[1] * 1e-3
    table /= table.sum(1, keepdims=True)
    network = Network(
        "ab", [300, size], [Potential((0, 1), table, 1), Potential((0,), np.full(300, 1 / 300), 0)]
    )
    a, b = network.sample(count, {}, (), rng)
    assert table[a, b].all() and b.itemsize <= 2
    expected = table[a].sum(0)
    assert (abs(np.bincount(b, minlength=size) - expected) < 5 * np.sqrt(expected) + 3).all()


@pytest.mark.parametrize("seed", range(24))
def test_rows_match_single_queries(seed, regime):
    rng, network, evidence, _ = random_question(seed)
    targets = random_scope(rng, RANK, 2)
    rows = {v: rng.integers(-rng.integers(2), network.sizes[v], 30) for v in random_scope(rng, RANK, 5)}
    expected, possible = [], []
    for row in range(30):
        given = {v: column[row] for v, column in rows.items() if column[row] >= 0 and v not in targets}
        joint = enumerate_network(
            network, evidence, [Potential((v,), np.eye(network.sizes[v])[s]) for v, s in given.items()]
        )
        possible.append(joint.max() > -np.inf)
        if possible[-1]:
            expected.append(onto(np.exp(joint - logsumexp(joint)), targets, RANK))
    if not all(possible):
        with pytest.raises(ImpossibleEvidence, match=r"row \d+") as caught:
            network.joint_rows(targets, rows, evidence, count=30)
        assert not possible[int(str(caught.value).split()[3]) - 1]
    if expected:
        rows = {variable: column[possible] for variable, column in rows.items()}
        np.testing.assert_allclose(
            network.joint_rows(targets, rows, evidence, count=len(expected)), expected, atol=1e-10
        )


def test_marginals_of_a_network_too_wide_for_one_pass():
    rng = np.random.default_rng(0)
    priors = rng.dirichlet([1, 1], 60)
    pairs = [(a, b) for a in range(60) for b in range(a)]
    tables = rng.dirichlet([1, 1], (len(pairs), 2, 2))
    potentials = [Potential((v,), prior, v) for v, prior in enumerate(priors)]
    potentials += [Potential((*pair, 60 + i), tables[i], 60 + i) for i, pair in enumerate(pairs)]
    found = Network([f"v{v}" for v in range(len(potentials))], [2] * len(potentials), potentials).marginals(
        {}
    )
    expected = [priors[a] @ (priors[b] @ table) for (a, b), table in zip(pairs, tables, strict=True)]
    np.testing.assert_allclose(found, [*priors, *expected])
