"""The No-U-Turn sampler."""

import numpy as np
import pytest
from scipy import stats

import plates
from plates.errors import NotConverged
from tests.methods.hierarchical import MODELS, published


@pytest.mark.parametrize("name", MODELS)
def test_published_posteriors(reference_data, name):
    model, truth = published(reference_data, name)
    found = model.marginals(method="nuts", seed=0)
    for variable, known in truth.items():
        assert found[variable].method == "nuts" and found[variable].diagnostics["divergences"] <= 4
        assert np.all(np.abs(found[variable].mean - known["mean"]) <= 4 * found[variable].error)


def test_a_funnel_beside_a_finite_variable_in_double_precision():
    model = plates.parse("""
        v ~ Normal(0, 3); plate i in 5 { x[i] ~ Normal(0, exp(v / 2)) }; observed y ~ Normal(sum(x), 1e9)
        c ~ Bernoulli(0.3); m ~ Normal(c, 1); observed o ~ Normal(m, 1)
        data y = 0; data o = 2""")
    neck, switch = (model.query(query, method="nuts", seed=0) for query in ("P(v < -4)", "P(c = 1)"))
    odds = np.array([0.7, 0.3]) * stats.norm.pdf(2, [0, 1], np.sqrt(2))
    assert abs(neck - stats.norm.cdf(-4 / 3)) <= 4 * neck.error
    assert abs(switch - odds[1] / odds.sum()) <= 4 * switch.error
    assert model.sample(5, method="nuts", seed=0)["v"].dtype == np.float64


def test_divergences_that_smaller_steps_do_not_cure_are_refused():
    model = plates.parse("v ~ Normal(0, 6); x ~ Normal(0, 1000); observed y ~ Normal(x, exp(v)); data y = 1")
    with pytest.raises(NotConverged, match="diverged"):
        model.query("P(v)", method="nuts", seed=0)


def test_a_hard_edge_is_no_divergence():
    found = plates.parse("x ~ Normal(0, 1)").query("P(x | x > 0.5)", method="nuts", seed=0)
    assert abs(found.mean - stats.truncnorm.mean(0.5, np.inf)) <= 4 * found.error


def test_a_finite_model_is_sent_to_gibbs():
    with pytest.raises(NotConverged, match="gibbs"):
        plates.parse("a ~ Bernoulli(0.5); b ~ Bernoulli(0.2 + 0.5 * a)").query("P(a | b = 1)", method="nuts")
