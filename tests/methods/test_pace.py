"""`auto` leaves a sampler that cannot finish. The clock is a stand-in, which moves only with NUTS's transitions."""

import time

import numpy as np
import pytest

import plates
from plates.methods.mcmc.nuts import sampler
from plates.methods.mcmc.nuts.chain import NutsChain

MODEL = "plate j in 12 { m[j] ~ StudentT(5, 0, 1); observed y[j] ~ Logistic(m[j], 1) }"


def answer_and_seconds(monkeypatch, warming, drawing):
    """Given the seconds that one transition of one chain takes."""
    now, run = [0.0], NutsChain.run

    def slow(chain, count, acceptance, depth):
        now[0] += count * (warming if acceptance else drawing)
        return run(chain, count, acceptance, depth)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(NutsChain, "run", slow)
    monkeypatch.setattr(sampler, "_CELLS_AT_ONCE", 1)
    return plates.parse(MODEL).observe(y=np.linspace(-1, 1, 12)).query("P(m)", seed=1), now[0]


@pytest.mark.parametrize("warming", [0.3, 0.0], ids=["in its warm-up", "in its first round"])
def test_a_hopeless_pace_is_left_early(monkeypatch, warming):
    found, seconds = answer_and_seconds(monkeypatch, warming, 0.3)
    assert found.method != "nuts"
    assert 0 < seconds < plates.limits.sampling_seconds / 10


def test_a_slow_pace_that_will_do_is_kept(monkeypatch):
    found, seconds = answer_and_seconds(monkeypatch, 0.05, 0.05)
    assert found.method == "nuts" and seconds > plates.limits.sampling_seconds / 2
