import numpy as np
import pytest
from scipy.special import logsumexp

from plates.errors import TooLarge
from plates.exact.tables.block import Eliminated, plan_block
from plates.runtime.budget import Budget
from tests.tables.enumeration import log_joint, onto, random_scope

pytestmark = pytest.mark.filterwarnings("error")
RANK = 7


def eliminate(sizes, scopes, logs, keep, count, **options):
    return Eliminated(plan_block(sizes, scopes, keep, count, Budget.from_limits(), **options), logs, count)


def random_block(seed):
    rng = np.random.default_rng(seed)
    sizes, count = rng.integers(1, 5, RANK).tolist(), int(rng.choice([1, 5, 64], p=[0.4, 0.4, 0.2]))
    scopes = [random_scope(rng, RANK, 4) for _ in range(rng.integers(0, 9))]
    shapes = [[sizes[v] for v in scope] + [rng.choice([1, count])] for scope in scopes]
    spread = rng.choice([1, 1, 1500])
    logs = [np.where(rng.random(shape) < 0.1, -np.inf, rng.normal(0, spread, shape)) for shape in shapes]
    for table in logs:
        table.flags.writeable = False
    return rng, sizes, scopes, logs, random_scope(rng, RANK, 2), count


def names(sizes):
    return [f"v{variable}" for variable in range(len(sizes))]


@pytest.mark.parametrize("seed", range(40))
def test_message_and_weights_match_enumeration(seed, regime):
    rng, sizes, scopes, logs, keep, count = random_block(seed)
    joint = log_joint(sizes, scopes, logs, [count])
    message = onto(joint, keep, RANK, logsumexp)
    done = eliminate(sizes, scopes, logs, keep, count, names=names(sizes))
    np.testing.assert_allclose(done.message, message, atol=1e-9)

    weights = np.where(np.isfinite(message), rng.normal(size=message.shape), 0)
    given = log_joint(sizes, [keep], [np.where(np.isfinite(message), message, 0)], [count])
    posterior = np.exp(joint - given) * log_joint(sizes, [keep], [weights], [count])
    of_tables = done.reverse(weights, range(len(scopes)))
    for slot, scope in enumerate(scopes):
        np.testing.assert_allclose(of_tables[slot], onto(posterior, scope, RANK), atol=1e-9, strict=True)
    assert all(
        np.isfinite(w).all() for w in done.reverse(np.ones(message.shape), range(len(scopes))).values()
    )


@pytest.mark.parametrize("seed", range(24))
def test_maxima_follow_the_sums(seed, regime):
    rng, sizes, scopes, logs, keep, count = random_block(seed)
    maximised = [v for v in range(RANK) if v not in keep and rng.random() < 0.7]
    table = onto(log_joint(sizes, scopes, logs, [count]), [*keep, *maximised], RANK, logsumexp)
    try:
        done = eliminate(sizes, scopes, logs, keep, count, maximise=frozenset(maximised), names=names(sizes))
    except TooLarge:
        assert regime == "little memory"  # summed variables cannot be conditioned on
        return
    best = table.max(tuple(range(len(keep), table.ndim - 1)))
    np.testing.assert_allclose(done.message, best, atol=1e-9)
    kept = [rng.integers(sizes[v], size=(3, count)) for v in keep]
    chosen = done.choose(kept, 3, None)
    assert sorted(chosen) == maximised
    reached = table[(*kept, *[chosen[v] for v in maximised], np.arange(count))]
    np.testing.assert_allclose(
        reached, np.broadcast_to(best[(*kept, np.arange(count))], reached.shape), atol=1e-9
    )


@pytest.mark.parametrize("seed", range(8))
def test_draws_follow_the_posterior(seed, regime):
    rng, sizes, scopes, logs, keep, count = random_block(seed)
    joint, draws = log_joint(sizes, scopes, logs, [count]), 4000
    done = eliminate(sizes, scopes, logs, keep, count, names=names(sizes))
    likeliest = done.message.reshape(-1, count).argmax(0)
    kept = np.unravel_index(likeliest, done.message.shape[:-1]) if keep else ()
    kept = [np.broadcast_to(state, (draws, count)) for state in kept]
    states = done.choose(kept, draws, rng) | dict(zip(keep, kept, strict=True))
    for element in np.flatnonzero(np.isfinite(done.message.reshape(-1, count).max(0)))[:5]:
        counts = np.zeros(sizes)
        np.add.at(counts, tuple(states[v][:, element] for v in range(RANK)), 1 / draws)
        posterior = joint[..., element] + np.where(
            log_joint(sizes, [keep], [onto(counts, keep, RANK)]), 0, -np.inf
        )
        posterior = np.exp(posterior - logsumexp(posterior))
        assert not counts[posterior == 0].any()
        for scope in scopes:
            np.testing.assert_allclose(onto(counts, scope, RANK), onto(posterior, scope, RANK), atol=0.04)


def test_tables_that_disagree_by_more_than_a_float_can_hold():
    a, b = np.zeros((2, 70, 1)), np.zeros((2, 70, 1))
    a[1], b[0] = -800, -799
    done = eliminate([2, 70, 70], [(0, 1), (0, 2)], [a, b], (1, 2), 1, names="abc")
    np.testing.assert_allclose(done.message, np.logaddexp(-800, -799))


def test_a_plate_of_no_elements():
    done = eliminate([3], [(0,), (0,)], [np.zeros((3, 1)), np.zeros((3, 0))], (), 0, names="z")
    assert done.message.shape == (0,)
    assert done.reverse(np.ones(0), [0])[0].shape == (3, 0)
    assert done.choose([], 2, np.random.default_rng(0))[0].shape == (2, 0)


def test_steps_follow_the_given_order():
    logs = [np.zeros((2, 3, 1)), np.zeros((3, 4, 1))]
    done = eliminate([2, 3, 4], [(0, 1), (1, 2)], logs, (2,), 1, names="abc", order=[1])
    assert done._block.order == [1, 0]
