"""A budget belongs to one piece of work."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plates
from plates.errors import TooLarge
from plates.runtime.budget import Budget

CHAIN = """
plate t in 40000 {
  z[t] ~ Bernoulli(0.5) if t == 0 else Bernoulli(0.9 if z[t-1] else 0.3)
}
"""
HIERARCHY = """
mu ~ Normal(0, 1)
tau ~ Gamma(2, 2)
plate i in 3 { observed x[i] ~ Normal(mu, precision=tau) }
"""


def last_state():
    return plates.parse(CHAIN).query("P(z[39999])", method="exact").mean


def test_planning_gibbs_moves_leaves_a_query_in_another_thread_alone(monkeypatch):
    afford, answers = Budget.afford, []

    def interrupted(budget, cells, blame):
        """At the first check against a small budget, wait for a larger query in another thread."""
        if budget.memory <= 2**20 and not answers:
            answers.append(None)
            with ThreadPoolExecutor(1) as pool:
                answers[0] = pool.submit(last_state).result()
        afford(budget, cells, blame)

    monkeypatch.setattr(Budget, "afford", interrupted)
    plates.parse(HIERARCHY).observe(x=np.array([0.1, 0.5, 0.9])).query("P(mu)", method="gibbs", seed=1)
    assert answers == [pytest.approx(0.3 / (0.1 + 0.3))]


def test_limits_are_read_again_for_each_query(monkeypatch):
    assert last_state() == pytest.approx(0.75)
    monkeypatch.setattr(plates.limits, "memory", 2**20)
    with pytest.raises(TooLarge, match="memory budget"):
        last_state()
