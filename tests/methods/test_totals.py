"""Gibbs sampling of finite variables under wide totals, against elimination."""

import numpy as np
import pytest

import plates
from plates.errors import NoExactRoute
from plates.methods.mcmc.moves import partition, totals

CAUSES = """
plate i in N { input p[i] : unit; x[i] ~ Bernoulli(p[i] * (1 + u) / 2); z[i] ~ [0.2, 0.5, 0.3] }
plate j in M { input w[j] : unit[N]; input h[j] : int[N] }
"""
FINDINGS = [
    "observed y[j] ~ Bernoulli(1 - 0.95 * prod(1 - w[j] * x))",
    "observed y[j] ~ Bernoulli(1 - prod(1 - h[j] * x))",
    "observed y[j] ~ Bernoulli(1 - (0.5 + 0.2 * z[0]) * exp(-w[j] @ x))",
    "observed y[j] ~ Bernoulli(0.1 + 0.8 * max(w[j] * x))",
    "observed y[j] ~ Bernoulli(0.1 + 0.25 * min(z + h[j]))",
    "observed y[j] ~ Bernoulli(sigmoid((h[j] @ x - 1) * (z[1] - 0.5)))",
    "observed y[j] ~ Bernoulli(0.8 if (h[j] @ x + z[0]) % 2 == 1 else 0.3)",
    "observed y[j] ~ Bernoulli(0.5); factor f[j] = sum(x) == 4",
]


@pytest.fixture
def updates(monkeypatch):
    """Leaves no other move for finite variables, and lists this one's updates."""

    def refuse(*arguments):
        raise NoExactRoute("too wide", ())

    seen, update = [], totals.TotalsMove.update
    monkeypatch.setattr(partition, "CutsetGibbsMove", refuse)
    monkeypatch.setattr(partition.Partition, "exact", lambda *arguments: None)
    monkeypatch.setattr(totals.TotalsMove, "update", lambda *own: seen.append(update(*own)))
    return seen


def diagnosis(finding, prevalence):
    rng, n = np.random.default_rng(0), 14
    linked = rng.random((4, n)) < [[1], [0.9], [0], [0.3]]
    return (
        plates.parse(f"{prevalence}\n{CAUSES}plate j in M {{ {finding} }}")
        .observe(p=rng.random(n) / 3, w=rng.random((4, n)) * linked, h=linked * 1)
        .observe(y=[1, 1, 0, 0], x=[np.nan] * (n - 1) + [0])
    )


@pytest.mark.parametrize(
    ("finding", "prevalence"), [*((own, "const u = 1") for own in FINDINGS), (FINDINGS[0], "u ~ Beta(1, 1)")]
)
def test_marginals_agree_with_elimination(finding, prevalence, updates):
    model = diagnosis(finding, prevalence)
    draws = model.sample(3000, method="gibbs", seed=1)
    for name in "xz":
        assert np.mean(draws[name], axis=0) == pytest.approx(model.query(f"P({name})").mean, abs=0.06)
    assert updates


def test_a_diagnosis_with_dozens_of_positive_findings_agrees_with_its_proven_map():
    rng = np.random.default_rng(1)
    weights = rng.uniform(0.3, 0.9, (300, 400)) * (rng.random((300, 400)) < 0.06)
    causes = np.arange(400) % 67 == 0
    findings = rng.random(300) > 0.99 * np.prod(1 - weights * causes, axis=1)
    model = plates.parse("""
        plate n in N { x[n] ~ Bernoulli(0.01) }
        plate m in M { input w[m] : unit[N]; observed y[m] ~ Bernoulli(1 - 0.99 * prod(1 - w[m] * x)) }
    """).observe(w=weights, y=findings * 1)
    assert findings.sum() > 50
    assert np.array_equal(model.query("P(x)").probs[:, 1] > 0.5, model.query("map(x)", method="exact")["x"])
