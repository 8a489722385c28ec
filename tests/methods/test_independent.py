"""Ancestral and importance sampling, and what every sampled answer carries."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

import plates
from plates.errors import NotConverged
from tests.methods.coverage import CASES, coverage
from tests.methods.hierarchical import MODELS, published

LOOP = """
A ~ Bernoulli(0.4); B ~ Bernoulli([0.1, 0.9][A]); C ~ Bernoulli([0.15, 0.8][A])
D ~ Bernoulli(0.95 if B == C else 0.05)
"""
LOGISTIC = """
w : real[D] ~ Normal(0, 2.5)
plate n in N { input x[n] : real[D]; observed y[n] ~ Bernoulli(sigmoid(w @ x[n])) }
"""
MIXTURE = """
pi : simplex[2] ~ Dirichlet(1)
plate k in 2 { mu[k] ~ Normal(0, 10) }
plate n in N { z[n] ~ Categorical(pi); observed x[n] ~ Normal(mu[z[n]], 1) }
"""


def test_ancestral_answers_carry_their_standard_error():
    found = plates.parse(LOOP).query("P(D = 1)", method="ancestral", draws=100_000, seed=0)
    assert found.method == "ancestral"
    assert found.error == pytest.approx(np.sqrt(0.7376 * 0.2624 / 100_000), rel=0.02)
    assert abs(found - 0.7376) < 4 * found.error


def test_ancestral_sampling_gives_the_posterior_or_refuses():
    found = plates.parse(LOOP).query("P(A | D = 1)", method="ancestral", seed=0)
    assert abs(found[1] - 0.388286) < 4 * found.error[1]
    with pytest.raises(NotConverged, match="cannot condition"):
        plates.parse("m ~ Laplace(0, 1); observed y ~ Normal(m, 1); data y = 3").query(
            "m", method="ancestral"
        )


def test_a_seed_fixes_the_result_in_any_process():
    script = f"""import numpy, plates; numpy.random.seed(); model = plates.parse({LOOP!r})
print(model.sample(100_000, seed=3)["D"].mean())
print([model.query("P(A | D = 1)", method=method, seed=3)[1] for method in ("ancestral", "importance")])"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
    assert float(first.split()[0]) == pytest.approx(0.7376, abs=0.006)


def test_states_that_were_never_drawn_keep_their_place():
    model = plates.parse("x : {usual, other, rare} ~ [0.7, 0.2999, 0.0001]; k ~ Binomial(30, 0.01)")
    found = model.query("P(x)", method="ancestral", draws=100, seed=0)
    assert found.states == ("usual", "other", "rare")
    assert found["rare"] == 0 < found.error[2]
    assert found.ess == 100
    assert model.query("P(k)", method="ancestral", draws=100, seed=0).states == tuple(range(31))


def test_with_no_evidence_ancestral_sampling_comes_first():
    model = plates.parse("s ~ HalfCauchy(1); m ~ Normal(0, s); jump ~ Bernoulli(0.002); e ~ Laplace(0, 1)")
    found = model.query("P(m)", seed=0)
    assert found.method == "ancestral"
    assert np.isnan(found.mean)
    with pytest.raises(NotConverged, match="tails too heavy"):
        model.query("E(s * s)", seed=0)
    assert model.query("E(1000 * jump + e ^ 2)", seed=0) == pytest.approx(4, abs=1)


@pytest.mark.parametrize("name", MODELS)
def test_importance_sampling_on_published_posteriors(reference_data, name):
    model, answers = published(reference_data, name)
    found = model.marginals(method="importance", seed=0)
    assert found.diagnostics["ess"] >= 400
    assert found.diagnostics["khat"] < 0.7
    for variable, answer in answers.items():
        assert found[variable].method == "importance"
        assert (np.abs(found[variable].mean - np.array(answer["mean"])) < 4 * found[variable].error).all()
    evidence = model.log_evidence(method="importance", seed=0)
    assert abs(evidence - model.log_evidence()) < 4 * evidence.error


@pytest.mark.parametrize("case", CASES)
def test_the_truth_is_usually_within_two_errors(case):
    assert coverage(case, runs=30) >= 0.8


def test_logistic_regression_and_its_predictions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 4))
    y = rng.random(60) < special.expit(x @ [1, -1, 0.5, 0])
    model = plates.parse(LOGISTIC).observe(x=x, y=y * 1)
    w = rng.normal([1, -1, 0.5, 0], 0.8, (200_000, 4))
    logs = special.log_expit(w @ x.T * (2 * y - 1)).sum(axis=1) + stats.norm(0, 2.5).logpdf(w).sum(axis=1)
    weights = special.softmax(logs - stats.norm([1, -1, 0.5, 0], 0.8).logpdf(w).sum(axis=1))
    found = model.query("P(w)", seed=0)
    assert found.method == "importance"
    assert found.mean == pytest.approx(weights @ w, abs=0.04)
    predicted = model.predict("y", {"x": x[:5]}, seed=0)
    assert predicted.probs[:, 1] == pytest.approx(weights @ special.expit(w @ x[:5].T), abs=0.01)
    assert model.sample(1000, seed=0)["w"].mean(axis=0) == pytest.approx(weights @ w, abs=0.08)


def test_answers_do_not_depend_on_earlier_queries():
    text = "a ~ Laplace(0, 1); b ~ Laplace(a, 1); observed y ~ Normal(b, 1); data y = 2"
    used = plates.parse(text)
    used.sample(20_000, method="importance", seed=1)
    first, second = (m.query("E(a)", method="importance", seed=1) for m in (used, plates.parse(text)))
    assert first == second


def test_a_rare_cause_of_unlikely_evidence_is_found():
    model = plates.parse("d ~ Bernoulli(1e-7); observed y ~ Bernoulli(0.9 if d else 1e-9); data y = 1")
    found = model.query("P(d = 1)", method="importance", seed=0)
    assert abs(found - 90 / 91) < 4 * found.error < 0.01


def test_a_prediction_allows_for_causes_that_were_never_drawn():
    model = plates.parse("""
        cause ~ Bernoulli(1e-6); effect ~ Bernoulli(0.5 * cause)
        m ~ Laplace(0, 1); observed y ~ Normal(m, 1); data y = 1
    """)
    found = model.query("P(effect)", method="importance", seed=0)
    assert abs(found[1] - 5e-7) < found.error[1]


def test_zero_weights_do_not_prove_evidence_impossible():
    model = plates.parse("s ~ Laplace(0, 1); observed y ~ Uniform(s, s + 1e-6); data y = 300")
    with pytest.raises(NotConverged, match="very unlikely or impossible"):
        model.query("P(s)", method="importance", seed=0)


def test_two_modes_are_both_weighed():
    model = plates.parse("""
        m ~ Normal(1, 10); observed y ~ Normal(m ^ 2, 0.1); data y = 900
        v : real[4] ~ Laplace(0, 1); observed w ~ Normal(sum(v), 1); data w = 0
    """)
    found = model.query("P(m > 0)", seed=0)
    assert found.method == "importance"
    assert abs(found - special.expit(0.6)) < 4 * found.error


def test_the_evidence_of_a_mixture_counts_every_labelling():
    x = np.r_[np.linspace(-9, -7, 30), np.linspace(7, 9, 20)]
    parts = [
        stats.multivariate_normal(np.zeros(len(own)), np.eye(len(own)) + 100).logpdf(own)
        for own in (x[:30], x[30:])
    ]
    truth, model = sum(parts) + special.betaln(31, 21) + np.log(2), plates.parse(MIXTURE).observe(x=x)
    for method in ("quadrature", "importance"):
        found = model.log_evidence(method=method, seed=0)
        assert abs(found - truth) < 4 * found.error
    assert "labellings" in model.query("P(mu)", method="importance", seed=0).notes[0]


def test_rows_that_inform_shared_unknowns_are_predicted_apart(reference_data):
    model, _ = published(reference_data, "eight_schools")
    y, sigma = np.loadtxt(
        reference_data / "tables/eight_schools.csv", delimiter=",", skiprows=1, usecols=(1, 2)
    ).T
    rows = {"y": [3.0, 20.0, 200.0], "sigma": [5.0] * 3}
    blank = plates.parse(MODELS["eight_schools"])
    truths = [blank.observe(y=[*y, new], sigma=[*sigma, 5]).query("P(theta[8])").mean for new in rows["y"]]
    for method in ("auto", "importance"):
        found = model.predict("theta", rows, method=method, seed=0)
        assert (np.abs(found.mean - truths) < 4 * found.error).all()
        assert len(found.to_frame()) == 3


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_draws_convert_to_arviz():
    pytest.importorskip("arviz")
    model = plates.parse("""
        const J = {north, south}
        s ~ HalfNormal(1)
        plate j in J { a[j] ~ Normal(0, s); observed y[j] ~ Normal(a[j], 1) }
        data y = [1, -2]
    """)
    draws = model.sample(101, seed=0)
    posterior = draws.to_arviz().posterior
    assert posterior["a"].dims == ("chain", "draw", "J")
    assert np.array_equal(posterior["a"].sel(J="south")[0], draws["a"][:, 1])
    chains = model.sample(101, seed=0, method="gibbs")
    assert chains.to_arviz().posterior.sizes["chain"] == chains.diagnostics["chains"]


def test_the_evidence_of_spike_and_slab_priors_misses_none_of_their_modes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 4))
    y = rng.normal(x @ [1, 0.4, 0, 0])
    model = plates.parse("""
        plate d in D { on[d] ~ Bernoulli(0.3); w[d] ~ StudentT(1e6, 0, 1 if on[d] == 1 else 0.01) }
        plate n in N { input x[n] : real[D]; observed y[n] ~ Normal(w @ x[n], 1) }""").observe(x=x, y=y)
    logs = [
        stats.multivariate_normal.logpdf(y, cov=np.eye(30) + x * np.where(on, 1, 1e-4) @ x.T)
        + stats.bernoulli.logpmf(on, 0.3).sum()
        for on in np.ndindex(2, 2, 2, 2)
    ]
    found = model.log_evidence(seed=0)
    assert found == pytest.approx(special.logsumexp(logs), abs=4 * found.error)
