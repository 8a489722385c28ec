"""Chains of counts whose range only a guard or a capacity bounds, against the forward algorithm."""

import numpy as np
import pytest
from scipy import stats

import plates
from plates.errors import NoExactRoute

Y = np.random.default_rng(0).normal(np.arange(120) % 50, 3)
STATES = np.arange(-60, 80)


def between(low, high):
    return stats.randint.pmf(STATES, low, high + 1)


def chain(step):
    text = f"""plate t in T {{
      q[t] ~ DiscreteUniform(0, 2) if t == 0 else {step}
      observed y[t] ~ Normal(q[t], 3)
    }}"""
    return plates.parse(text).observe(y=Y)


@pytest.mark.parametrize(
    ("step", "row"),
    [
        (
            "DiscreteUniform(max(q[t-1] - 1, 0), min(q[t-1] + 2, 60))",
            lambda q: between(max(q - 1, 0), min(q + 2, 60)),
        ),
        (
            "DiscreteUniform(5, 50) if q[t-1] == 0 else DiscreteUniform(q[t-1] - 1, q[t-1] - 1)",
            lambda q: between(q - 1, q - 1) if q else between(5, 50),
        ),
        (
            "DiscreteUniform(q[t-1] - 1, q[t-1] + 1) if abs(q[t-1]) < 45 else DiscreteUniform(0, 0)",
            lambda q: between(q - 1, q + 1) if abs(q) < 45 else between(0, 0),
        ),
    ],
)
def test_a_bounded_range_is_found(step, row):
    moves, belief, log = np.nan_to_num([row(q) for q in STATES]), between(0, 2), 0.0
    for y in Y:
        belief = belief * stats.norm.pdf(y, STATES, 3)
        log, belief = log + np.log(belief.sum()), belief / belief.sum() @ moves
    assert float(chain(step).log_evidence(method="exact")) == pytest.approx(log, abs=1e-8)


def test_an_endless_one_is_refused():
    with pytest.raises(NoExactRoute, match="grows along its chain"):
        chain("DiscreteUniform(q[t-1] - 1, q[t-1] + 1)").log_evidence(method="exact")
