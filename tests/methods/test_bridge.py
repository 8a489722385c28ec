"""The evidence from NUTS draws, against exact answers and one-dimensional integrals."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit, logsumexp

import plates
from plates.errors import NotConverged, SeparateModes
from plates.methods.draws.smoothing import bridged
from tests.methods.chain_coverage import CASES, COVARIANCE, SIMPLEX, standardised_errors


@pytest.mark.parametrize("case", [case for case in CASES if "evidence" in case])
def test_stated_errors_are_honest(case):
    assert np.sqrt(np.mean(standardised_errors(case, 8) ** 2)) < 1.7


@pytest.mark.parametrize("text", [SIMPLEX, COVARIANCE])
def test_jacobians_are_counted(text):
    model = plates.parse(text)
    found = model.log_evidence(method="nuts", seed=0)
    assert found == pytest.approx(model.log_evidence(), abs=4 * found.error) and found.error <= 0.05


def test_a_multilevel_logistic_model_is_answered_by_default():
    rng, groups, trials = np.random.default_rng(0), 150, 12
    y = rng.binomial(trials, 1 / (1 + np.exp(-rng.normal(0, 1, groups))))
    model = plates.parse(f"""
        tau ~ HalfNormal(1)
        plate j in J {{ a[j] ~ Normal(0, tau); observed y[j] ~ Binomial({trials}, sigmoid(a[j])) }}
    """).observe(y=y)
    tau, (nodes, weights) = np.arange(0.005, 4, 0.01), np.polynomial.hermite_e.hermegauss(100)
    chances = np.exp(log_expit(tau[:, None, None] * nodes))
    each = stats.binom.pmf(y[:, None], trials, chances) @ weights / weights.sum()
    truth = logsumexp(np.log(each).sum(axis=1) + stats.halfnorm.logpdf(tau)) + np.log(0.01)
    found = model.log_evidence(seed=0)
    assert found.method == "nuts" and found == pytest.approx(truth, abs=4 * found.error)
    assert model.log_evidence(seed=0) == found


@pytest.mark.parametrize("apart", [1, 8])
def test_every_labelling_is_counted_once_whether_or_not_components_overlap(apart):
    y = np.arange(9) % 3 * apart + np.random.default_rng(0).normal(size=9)
    model = plates.parse("""
        pi : simplex[3] ~ Dirichlet(2); plate k in 3 { m[k] ~ Normal(0, 8) }
        plate n in N { z[n] ~ Categorical(pi); observed y[n] ~ Normal(m[z[n]], 1) }
    """).observe(y=y)
    found = model.log_evidence(method="nuts", seed=0)
    assert found == pytest.approx(model.log_evidence(method="exact"), abs=4 * found.error)


def test_modes_that_lie_apart_are_refused():
    model = plates.parse("a ~ Normal(0, 2); b ~ Gamma(2, 2); observed y ~ Normal(a * a + b, 0.2)").observe(
        y=9
    )
    for seed in range(3):
        with pytest.raises((SeparateModes, NotConverged)):
            model.log_evidence(method="nuts", seed=seed)


def test_a_bridge_between_unequal_numbers_of_draws():
    rng = np.random.default_rng(0)
    draws = rng.normal(0, 1, 3000), rng.normal(1, 2, 20_000)
    found, error = bridged(*(1e6 + stats.norm.logpdf(x) - stats.norm.logpdf(x, 1, 2) for x in draws))
    assert found == pytest.approx(1e6, abs=3 * error) and error < 0.02
