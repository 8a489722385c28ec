"""Quadrature against published values, closed forms and scipy's integrals."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import plates
from plates.errors import NoExactRoute, NotConverged
from tests.methods.hierarchical import MODELS, published

TWO_RATES = """
pA ~ Beta(1, 1); observed a ~ Binomial(100, pA); data a = 30
pB ~ Beta(1, 1); observed b ~ Binomial(120, pB); data b = 25
"""
A, B = stats.beta(31, 71), stats.beta(26, 96)


def over_b(function):
    return integrate.quad(lambda x: B.pdf(x) * function(x), 0, 1, epsabs=1e-13)[0]


def assert_within_error(answer, truth, most):
    assert answer.method == "quadrature"
    assert 0 < answer.error < most
    assert abs((answer if isinstance(answer, float) else answer.mean) - truth) <= 2 * answer.error


@pytest.mark.parametrize("name", MODELS)
def test_published_posteriors_to_a_thousandth_of_a_deviation(reference_data, name):
    model, answers = published(reference_data, name)
    for variable, answer in answers.items():
        found, sd = model.query(f"P({variable})"), np.array(answer["sd"])
        assert found.method == "quadrature"
        assert (np.abs(found.mean - np.array(answer["mean"])) < 1e-6 * sd).all()
        assert (np.abs(found.sd - sd) < 1e-6 * sd).all()
        assert (found.error < 1e-3 * sd).all()


def test_every_form_of_query_on_eight_schools(reference_data):
    model, _ = published(reference_data, "eight_schools")
    y, sigma = np.loadtxt(
        reference_data / "tables/eight_schools.csv", delimiter=",", skiprows=1, usecols=(1, 2)
    ).T

    def mass(low, high):
        def joint(tau):
            marginal = stats.multivariate_normal(np.zeros(8), np.diag(sigma**2 + tau**2) + 25)
            return stats.halfcauchy(scale=5).pdf(tau) * marginal.pdf(y)

        return integrate.quad(joint, low, high, epsabs=0, epsrel=1e-10)[0]

    below, above = mass(0, 2), mass(2, np.inf)
    assert_within_error(model.log_evidence(), np.log(below + above), 1e-6)
    assert_within_error(model.query("P(tau > 2)"), above / (below + above), 1e-6)
    assert model.query("P(tau)").quantile(below / (below + above)) == pytest.approx(2, abs=1e-6)
    with pytest.raises(NotConverged, match="tails too heavy"):
        model.query("E(1 / tau)")
    draws = model.sample(20_000, seed=0)
    assert draws.method == "quadrature"
    assert len(np.unique(draws["tau"])) == 20_000
    assert (draws["tau"] > 2).mean() == pytest.approx(above / (below + above), abs=0.015)
    first_wins = (draws["theta"][:, 0] > draws["theta"][:, 1]).mean()
    assert model.query("P(theta[0] > theta[1])") == pytest.approx(first_wins, abs=0.015)
    assert model.query("P(max(theta))", seed=0).mean == pytest.approx(
        draws["theta"].max(axis=1).mean(), abs=0.4
    )


@pytest.mark.parametrize(
    ("query", "truth", "most"),
    [
        ("P(pA > pB)", lambda: over_b(A.sf), 1e-7),
        ("P(pA - pB)", lambda: A.mean() - B.mean(), 1e-7),
        ("E(pA / pB)", lambda: A.mean() * 121 / 25, 1e-7),
        ("P(abs(pA - pB) < 0.001)", lambda: over_b(lambda x: A.cdf(x + 0.001) - A.cdf(x - 0.001)), 1e-7),
        ("P((pA - pB) ^ 2 < 0.0001)", lambda: over_b(lambda x: A.cdf(x + 0.01) - A.cdf(x - 0.01)), 1e-6),
        ("P(pA > 0.3 and pB < 0.2)", lambda: A.sf(0.3) * B.cdf(0.2), 1e-3),
    ],
)
def test_functions_of_exact_posteriors(query, truth, most):
    assert_within_error(plates.parse(TWO_RATES).query(query), truth(), most)


def test_an_event_behind_a_let_keeps_its_sharp_edge():
    model = plates.parse(TWO_RATES + "let better = pA > pB")
    assert model.query("P(better)")[1] == pytest.approx(over_b(A.sf), abs=1e-8)


def test_quantiles_are_smooth():
    model = plates.parse("t ~ Gamma(2, 1); plate n in N { observed x[n] ~ Normal(0, precision=t) }")
    levels = np.array([0.001, 0.025, 0.5, 0.975])
    found = model.observe(x=[1, -1, 2]).query("P(1 / sqrt(t))").quantile(levels)
    assert found == pytest.approx(stats.gamma(3.5, scale=1 / 4).isf(levels) ** -0.5, rel=1e-7)
    median = plates.parse(TWO_RATES).query("P(pA - pB)").quantile(0.5)
    assert over_b(lambda x: A.cdf(x + median)) == pytest.approx(0.5, abs=1e-7)


def test_a_forced_method_is_used_or_refuses():
    model = plates.parse(TWO_RATES)
    assert_within_error(model.query("P(pA)", method="quadrature"), A.mean(), 1e-7)
    with pytest.raises(NoExactRoute):
        model.query("P(pA > pB)", method="exact")
    with pytest.raises(NotConverged):
        plates.parse("x : real[4] ~ Laplace(0, 1)").query("P(x)", method="quadrature")


def test_modes_far_apart_are_all_weighed():
    line = plates.parse("m ~ Normal(1, 10); observed y ~ Normal(m ^ 2, 0.1); data y = 900")
    assert line.query("P(m > 0)") == pytest.approx(special.expit(0.6), abs=1e-6)
    plane = plates.parse("""
        a ~ Normal(1, 10); b ~ Normal(0, 1)
        observed y ~ Normal(a ^ 2 + b ^ 3, 0.1); data y = 901
        observed w ~ Normal(b, 0.1); data w = 1
    """)
    assert plane.query("P(a > 0)") == pytest.approx(special.expit(0.6), abs=1e-4)
    comb = plates.parse("m ~ Uniform(0, 100); observed y ~ Normal(m % 1, 0.05); data y = 0.5")
    assert_within_error(comb.query("P(m)"), 50, 1e-3)


def test_a_funnel():
    model = plates.parse("v ~ Normal(0, 3); plate i in 9 { x[i] ~ Normal(0, exp(v / 2)) }")
    model = model.extend("observed y ~ Normal(x[0], 10); data y = 1")
    v = np.linspace(-30, 30, 6001)
    weights = stats.norm(0, 3).pdf(v) * stats.norm(0, np.sqrt(100 + np.exp(v))).pdf(1)
    assert_within_error(model.query("P(v)"), np.average(v, weights=weights), 1e-5)


def test_a_mean_that_does_not_exist_is_not_a_number():
    found = plates.parse("t ~ Cauchy(0, 1); observed y ~ Bernoulli(sigmoid(t)); data y = 1").query("P(t)")
    assert np.isnan(found.mean)
    assert found.sd == np.inf
    assert "too heavy" in found.notes[0]
    below = integrate.quad(lambda t: 2 * stats.cauchy.pdf(t) * special.expit(t), -np.inf, found.quantile(0.9))
    assert below[0] == pytest.approx(0.9, abs=1e-6)


def test_densities_that_jump():
    tanks = plates.parse("t ~ Uniform(0, 100); plate n in N { observed y[n] ~ Uniform(0, t) }")
    mean = 4 / 3 * (7**-3 - 1e-6) / (7**-4 - 1e-8)
    assert_within_error(tanks.observe(y=[1, 5, 7, 3, 2]).query("P(t)"), mean, 1e-2)
    rare = plates.parse("m ~ Normal(0, 1); observed y ~ Bernoulli(1e-12 if m < 6 else 0.9); data y = 1")
    assert_within_error(rare.query("P(m > 6)"), 1 / (1 + 1e-12 / 0.9 / stats.norm.sf(6)), 1e-3)


def test_unbounded_counts_are_summed():
    thinned = plates.parse("n ~ Poisson(20); observed y ~ Binomial(n, 0.3); data y = 9").query("P(n)")
    assert_within_error(thinned, 23, 1e-6)
    assert thinned[20] == pytest.approx(stats.poisson(14).pmf(11))
    assert thinned[3] == 0
    model = plates.parse("""
        rate ~ HalfNormal(20); p ~ Beta(2, 3); n ~ Poisson(rate)
        plate i in I { observed y[i] ~ Binomial(n, p) }
        data y = [9, 7, 11]
    """)
    n, rate = np.arange(11, 250), np.linspace(0, 200, 2001)[:, None]
    prior = (stats.halfnorm(scale=20).pdf(rate) * stats.poisson(rate).pmf(n)).sum(axis=0)
    weights = prior * special.comb(n[:, None], [9, 7, 11]).prod(axis=1) * special.beta(29, 3 * n - 24)
    assert_within_error(model.query("P(n > 20)"), weights[n > 20].sum() / weights.sum(), 1e-6)


def test_counts_with_gaps_in_their_support():
    diagonal = plates.parse("n ~ Poisson(3); k ~ Poisson(2)").query("P(n | n + k == 7)")
    assert_within_error(diagonal, 4.2, 1e-6)
    tens = plates.parse("n ~ Poisson(9)").query("P(n | n % 10 == 0)")
    n = np.arange(0, 100, 10)
    assert_within_error(tens, np.average(n, weights=stats.poisson(9).pmf(n)), 1e-6)


def test_values_far_from_the_origin():
    model = plates.parse(
        "m ~ Normal(0, 1e9); s ~ HalfCauchy(1); plate n in N { observed y[n] ~ StudentT(5, m, s) }"
    )
    y = np.array([1.1, 2.3, 2.8, 4.4])
    near, far = (model.observe(y=y + shift).query("P(m)") for shift in (0, 1e8))
    assert far.mean - 1e8 == pytest.approx(near.mean, abs=1e-4)
    assert far.sd == pytest.approx(near.sd, abs=1e-4)


def test_mass_beyond_floating_point_is_not_dropped():
    model = plates.parse("p ~ Beta(0.05, 0.05); observed y ~ Normal(p, 1); data y = 0.5")
    assert model.query("P(p)", method="quadrature").mean == pytest.approx(0.5, abs=1e-6)


def test_invalid_arguments_are_reported():
    found = plates.parse("s ~ Normal(1, 1); observed y ~ Normal(0, s); data y = 0.5").query("P(s)")
    assert "sd must be positive" in found.notes[0]
