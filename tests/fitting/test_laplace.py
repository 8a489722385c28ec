"""Fits with non-Gaussian latents, against plain quadrature, dense Laplace approximations and exact fits."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import plates
from plates.errors import FitError
from plates.fitting.laplace.sparse import Factors, Pattern
from plates.fitting.search import Search
from plates.fitting.settings import Settings
from tests.fitting import zoo
from tests.fitting.test_standard_errors import flat

LOGISTIC = """
param a; param b; param s : positive
plate g in G {
  u[g] ~ Normal(0, s)
  plate i in I { input x[g, i]; observed y[g, i] ~ Bernoulli(sigmoid(a + b * x[g, i] + u[g])) }
}
"""
CROSSED = """
param a; param s : positive; param t : positive
plate j in J { u[j] ~ Normal(0, s) }
plate k in K { v[k] ~ Normal(0, t) }
plate n in N {
  input g[n] : index[J]; input h[n] : index[K]
  observed y[n] ~ LAW
}
"""
COUNTS = CROSSED.replace("LAW", "Poisson(exp(a + u[g[n]] + v[h[n]]))")


def grouped(params, latent, *body):
    return f"{params}\nplate g in G {{\n{latent}\nplate i in I {{\n{'; '.join(body)}\n}} }}"


def logistic_data(groups, scale):
    rng = np.random.default_rng(0)
    x, u = rng.normal(size=(groups, 4)), scale * rng.normal(size=(groups, 1))
    return {"x": x, "y": 1 * (rng.random(x.shape) < special.expit(0.5 + x + u))}


def crossed_data(nested):
    rng = np.random.default_rng(1)
    g = np.arange(400) % 40
    h = g // 5 if nested else rng.integers(8, size=400)
    return {
        "g": g,
        "h": h,
        "y": rng.poisson(np.exp(0.5 + rng.normal(0, 0.5, 40)[g] + rng.normal(0, 0.7, 8)[h])),
    }


def assert_maximises(fit, log_likelihood, tolerance):
    """The fit's value, its params and their errors are those of a function of the flat params."""
    best, step = flat(fit.params), 1e-3 * np.eye(len(flat(fit.params)))
    assert fit.converged and not fit.notes
    assert fit.log_likelihood == pytest.approx(log_likelihood(best), abs=tolerance)

    def slope(at):
        return np.array([log_likelihood(at + own) - log_likelihood(at - own) for own in step]) / 2e-3

    covariance = np.linalg.inv([(slope(best - own) - slope(best + own)) / 2e-3 for own in step])
    np.testing.assert_allclose(covariance @ slope(best), 0, atol=tolerance)
    np.testing.assert_allclose(flat(fit.se), np.sqrt(covariance.diagonal()), rtol=max(tolerance, 1e-3))


@pytest.mark.parametrize("scale", [1, 3])
def test_a_logistic_mixed_model_matches_80_point_gauss_hermite(scale):
    data, (nodes, weights) = logistic_data(200, scale), special.roots_hermitenorm(80)

    def log_likelihood(params):
        eta = params[0] + params[1] * data["x"] + params[2] * nodes[:, None, None]
        rows = special.log_expit(eta * (2 * data["y"] - 1)).sum(axis=2)
        return np.log(weights / weights.sum() @ np.exp(rows)).sum()

    fit = plates.parse(LOGISTIC).observe(**data).fit()
    assert (fit.method, fit.approximation) == ("laplace", "quadrature")
    assert_maximises(fit, log_likelihood, 0.005)


def test_a_spike_with_heavy_tails_matches_the_voigt_profile():
    rng = np.random.default_rng(0)
    x = 3 + 0.2 * rng.standard_cauchy(100) + rng.normal(size=100)
    text = zoo.rows("param m; param s : positive", "h[n] ~ Cauchy(m, s)", "observed x[n] ~ Normal(h[n], 1)")
    fit = plates.parse(text).observe(x=x).fit(restarts=1)
    assert_maximises(
        fit, lambda params: np.log(special.voigt_profile(x - params[0], 1, params[1])).sum(), 0.01
    )


def test_two_correlated_effects_match_a_product_rule():
    rng, (nodes, weights) = np.random.default_rng(2), special.roots_hermitenorm(40)
    x, u = rng.normal(size=(60, 6)), rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 60)
    y = rng.binomial(2, special.expit(u[:, :1] + u[:, 1:] * x))
    text = grouped(
        "param s : positive; param t : positive; param c",
        "u[g] ~ Normal(0, s); v[g] ~ Normal(c * u[g], t)",
        "input x[g, i]",
        "observed y[g, i] ~ Binomial(2, sigmoid(u[g] + v[g] * x[g, i]))",
    )

    def log_likelihood(params):
        u = params[0] * nodes[:, None, None, None]
        eta = u + (params[2] * u + params[1] * nodes[:, None, None]) * x
        rows = (y * eta - 2 * np.logaddexp(0, eta) + np.log(2) * (y == 1)).sum(axis=-1)
        return np.log(np.einsum("a,b,abg->g", weights, weights, np.exp(rows)) / weights.sum() ** 2).sum()

    assert_maximises(plates.parse(text).observe(x=x, y=y).fit(), log_likelihood, 0.005)


def test_finite_latents_are_summed_inside_the_integral():
    rng, (nodes, weights) = np.random.default_rng(3), special.roots_hermitenorm(100)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.5, (50, 1))), (50, 5)) * (rng.random((50, 5)) < 0.7)
    text = grouped(
        "param p : unit; param a; param s : positive",
        "u[g] ~ Normal(a, s)",
        "z[g, i] ~ Bernoulli(p)",
        "observed y[g, i] ~ Poisson(z[g, i] * exp(u[g]))",
    )

    def log_likelihood(params):
        p, rate = params[0], np.exp(params[1] + params[2] * nodes[:, None, None])
        rows = p * stats.poisson.pmf(y, rate) + (1 - p) * (y == 0)
        return np.log(weights / weights.sum() @ rows.prod(axis=2)).sum()

    fit = plates.parse(text).observe(y=y).fit(restarts=1)
    assert fit.approximation == "quadrature"
    assert_maximises(fit, log_likelihood, 0.005)


@pytest.mark.parametrize("nested", [False, True])
def test_nested_and_crossed_effects_match_a_dense_laplace_approximation(nested):
    data = crossed_data(nested)
    design, y = np.hstack([np.eye(40)[data["g"]], np.eye(8)[data["h"]]]), data["y"]

    def log_likelihood(params):
        scales, u = np.repeat(params[1:], [40, 8]), np.zeros(48)
        for _ in range(8):
            rate = np.exp(params[0] + design @ u)
            hessian = design.T * rate @ design + np.diag(scales**-2)
            u += np.linalg.solve(hessian, design.T @ (y - rate) - u / scales**2)
        joint = stats.poisson.logpmf(y, rate).sum() + stats.norm.logpdf(u, 0, scales).sum()
        return joint - np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2

    fit = plates.parse(COUNTS).observe(**data).fit()
    assert fit.approximation == "laplace"
    assert_maximises(fit, log_likelihood, 1e-4)


@pytest.mark.parametrize("name", ["random effects", "factor analysis", "stationary", "beta-binomial"])
def test_it_agrees_with_exact_fits(name):
    exact, fit = (zoo.model(name).fit(method, restarts=1) for method in ("auto", "laplace"))
    assert exact.approximation is None and fit.approximation
    assert fit.log_likelihood == pytest.approx(exact.log_likelihood, abs=3e-3)
    np.testing.assert_allclose(abs(flat(fit.params)), abs(flat(exact.params)), rtol=3e-3, atol=1e-4)
    np.testing.assert_allclose(flat(fit.se), flat(exact.se), rtol=1e-2)


SHAPES = {
    "a softmax": ("param m : real[3]", "u[g] : real[3] ~ Normal(m, 1)", "Categorical(softmax(u[g]))"),
    "a simplex": ("param m : positive[3]", "u[g] ~ Dirichlet(m + 1)", "Poisson(u[g] @ [1, 2, 4])"),
    "a shape": (
        "param m; param r : positive",
        "u[g] ~ LogNormal(m, 0.3)",
        "NegativeBinomial(u[g], r / (1 + r))",
    ),
    "a covariance": ("param S : cov[3]", "u[g] ~ MvNormal([0, 0, 0], S)", "Poisson(exp(u[g] @ [1, 0, 0.5]))"),
    "an interval": ("param m : positive", "u[g] ~ Uniform(0, 3 + m)", "Poisson(u[g]^2)"),
    "a product": ("param m", "u[g] : real[2] ~ Normal(m, 0.4)", "Poisson(exp(prod(u[g])))"),
}


@pytest.mark.parametrize("name", SHAPES)
@np.errstate(all="ignore")
def test_the_gradient_is_the_slope_of_the_approximation(name):
    params, latent, law = SHAPES[name]
    rng = np.random.default_rng(4)
    model = plates.parse(grouped(params, latent, f"observed y[g, i] ~ {law}"))
    objective = Search(
        model.observe(y=rng.integers(3, size=(12, 3))).bound, Settings(), None, "laplace"
    ).objective
    point = objective.after(
        objective.at(objective.space.initial), 0.2 * rng.normal(size=objective.space.size)
    )
    step = 1e-5 * rng.normal(size=objective.space.size)
    above, below = (objective.after(point, sign * step).value for sign in (1, -1))
    assert np.isfinite(point.value) and objective.slope(point) @ step == pytest.approx(
        (above - below) / 2, rel=1e-5
    )


@pytest.mark.parametrize("links", [0, 150, 400, 4_000])
def test_sparse_factors_match_dense_algebra(links):
    rng, size = np.random.default_rng(links), 300
    ends = np.array(np.tril_indices(size, -1))[:, rng.choice(size * (size - 1) // 2, links, replace=False)]
    matrix = np.zeros((size, size))
    matrix[*ends] = rng.normal(size=links)
    matrix += matrix.T
    matrix += np.diag(abs(matrix).sum(axis=0) + 0.1)
    factors, inverse = Factors(Pattern(size, ends), matrix.diagonal(), matrix[*ends]), np.linalg.inv(matrix)
    assert factors.definite and factors.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    root = np.array([factors.draw(noise) for noise in np.eye(size)])
    np.testing.assert_allclose(root.T @ root, inverse, atol=1e-10)
    np.testing.assert_allclose(factors.solve(np.ones(size)), inverse.sum(axis=0), atol=1e-10)
    np.testing.assert_allclose(
        np.hstack(factors.inverse()), [*inverse.diagonal(), *inverse[*ends]], atol=1e-10
    )


def test_an_inexact_likelihood_is_marked_wherever_it_shows():
    fit = plates.parse(COUNTS).observe(**crossed_data(False)).fit()
    for shown in repr(fit), fit._repr_html_():
        assert shown.count("≈") == 3 and "approximate, by Laplace" in shown
    assert fit.to_json()["approximation"] == "laplace"


def test_the_fitted_model_answers_queries():
    data = logistic_data(30, 1)
    fit = plates.parse(LOGISTIC).observe(**data).fit()
    a, b, s = flat(fit.params)
    grid = np.linspace(-8, 8, 801)
    eta = (a + b * data["x"][0] + grid[:, None]) * (2 * data["y"][0] - 1)
    mean = np.average(grid, weights=stats.norm.pdf(grid, 0, s) * special.expit(eta).prod(axis=1))
    answer = fit.model.query("E(u[0])", seed=0)
    assert answer == pytest.approx(mean, abs=5 * answer.error + 1e-6)


@pytest.mark.parametrize(
    ("latent", "law", "reason"),
    [
        ("u[g] ~ Normal(m, 1)", "Poisson(2 if u[g] > 0 else exp(u[g]))", "makes the density jump"),
        (
            "s[g] ~ HalfNormal(1); u[g] : real[3] ~ Normal(m, s[g])",
            "Poisson(exp(sum(u[g])))",
            "s is the scale",
        ),
    ],
)
def test_where_it_does_not_apply(latent, law, reason):
    model = plates.parse(grouped("param m", latent, f"observed y[g, i] ~ {law}")).observe(
        y=np.ones((5, 3), int)
    )
    with pytest.raises(FitError, match=reason):
        model.fit("laplace")


def sparse_binary(groups, rows, intercept, scale):
    """A model, and its exact likelihood. The second set of effects is too narrow to count, but links the groups."""
    rng, (nodes, weights) = np.random.default_rng(5), special.roots_hermitenorm(80)
    y = 1 * (rng.random((groups, rows)) < special.expit(rng.normal(intercept, scale, (groups, 1))))
    text = grouped(
        "param a; param s : positive; v ~ Normal(0, 1e-4)",
        "u[g] ~ Normal(0, s)",
        "observed y[g, i] ~ Bernoulli(sigmoid(a + u[g] + v))",
    )

    def loss(params):
        chances = special.expit(params[0] + params[1] * nodes[:, None])
        each = weights / weights.sum() @ (chances ** y.sum(axis=1) * (1 - chances) ** (1 - y).sum(axis=1))
        return -np.log(each).sum()

    return plates.parse(text).observe(y=y), optimize.minimize(loss, [intercept, scale], method="Nelder-Mead")


@pytest.mark.parametrize(
    ("case", "method"), [((2_000, 6, 0, 1.2), "laplace"), ((500, 6, -4, 2.5), "sampling")]
)
def test_its_bias_on_sparse_binary_data_is_corrected_or_avoided(case, method):
    model, best = sparse_binary(*case)
    plain, fit = model.fit("laplace"), model.fit()
    assert (
        abs(plain.params["s"] - best.x[1]) > plain.se["s"] and "more than a standard error" in plain.notes[0]
    )
    assert fit.method == method and (abs(flat(fit.params) - best.x) < 0.4 * flat(fit.se)).all()
    if method == "laplace":
        assert abs(fit.log_likelihood + best.fun) < 0.2 * abs(plain.log_likelihood + best.fun)
        assert fit.model.fit("laplace", max_iter=0).params == pytest.approx(fit.params)


def test_three_effects_get_a_quadrature_where_laplace_is_far_off():
    rng, (nodes, weights) = np.random.default_rng(0), special.roots_hermitenorm(30)
    chances = special.expit(-1 + rng.normal(0, 1.5, (800, 1, 1)) + rng.normal(0, 1.2, (800, 2, 1)))
    y = 1 * (rng.random((800, 2, 3)) < chances)
    model = plates.parse("""
        param m; param s; param q
        plate g in G { u[g] ~ Normal(0, s); plate h in H { v[g, h] ~ Normal(0, q); plate i in I {
          observed y[g, h, i] ~ Bernoulli(sigmoid(m + u[g] + v[g, h]))
        } } }""").observe(y=y)

    def log_likelihood(params):
        chance = special.expit(params[0] + params[1] * nodes[:, None] + params[2] * nodes)
        ones = np.arange(4)[:, None, None]
        given_u = chance**ones * (1 - chance) ** (3 - ones) @ weights / weights.sum()
        return np.log(given_u[y.sum(axis=-1)].prod(axis=1) @ weights / weights.sum()).sum()

    best = optimize.minimize(lambda params: -log_likelihood(params), [-1, 1.5, 1.2])
    assert abs(model.fit("laplace").log_likelihood + best.fun) > 5
    fit = model.fit()
    assert fit.converged and fit.log_likelihood == pytest.approx(-best.fun, abs=0.02)
    assert flat(fit.params) == pytest.approx(best.x, abs=0.005)


def test_a_dense_prior_matches_dense_algebra():
    rng = np.random.default_rng(0)
    gaps = abs((x := rng.uniform(0, 10, 80))[:, None] - x)
    y = rng.poisson(np.exp(1 + rng.multivariate_normal(np.zeros(80), np.exp(-gaps))))
    model = plates.parse("""
        param m; param s : positive; input gaps : real[N, N]
        f : real[N] ~ MvNormal(0, s^2 * exp(-gaps))
        plate n in N { observed y[n] ~ Poisson(exp(m + f[n])) }""")

    def log_likelihood(params):
        precision, f = np.linalg.inv(prior := params[1] ** 2 * np.exp(-gaps)), np.zeros(80)
        for _ in range(60):
            rate = np.exp(params[0] + f)
            f += np.linalg.solve(precision + np.diag(rate), y - rate - precision @ f) / 2
        volume = np.linalg.slogdet(np.eye(80) + prior * rate)[1]
        return stats.poisson.logpmf(y, rate).sum() - (f @ precision @ f + volume) / 2

    assert_maximises(model.observe(gaps=gaps, y=y).fit(), log_likelihood, 1e-3)


@pytest.mark.parametrize("effect", ["u[g[n]] + v[h[n]]", "u[g[n]] - u[h[n]]", "u[g[n]] * x[n] + v[h[n]]"])
def test_crossed_normal_effects_have_the_exact_likelihood(effect):
    rng = np.random.default_rng(0)
    (g, h), x = rng.integers(50, size=(2, 700)), rng.normal(size=700)
    by_u = np.eye(50)[g] * (x[:, None] if "*" in effect else 1) - np.eye(50)[h] * ("-" in effect)
    by_v = np.eye(50)[h] * ("v" in effect)
    y = 300 + by_u @ rng.normal(size=50) + by_v @ rng.normal(0, 0.5, 50) + rng.normal(size=700)
    text = f"""param a; param s : positive; param e : positive
    plate j in 50 {{ u[j] ~ Normal(0, s); v[j] ~ Normal(0, 0.5) }}
    plate n in N {{ input g[n] : index[50]; input h[n] : index[50]; input x[n] : real
      observed y[n] ~ Normal(a + {effect}, e) }}"""
    model = plates.parse(text).observe(g=g, h=h, x=x, y=y)
    fit, by_em = model.fit(), model.fit("em")
    a, s, e = fit.params.values()
    spread = s**2 * by_u @ by_u.T + by_v @ by_v.T / 4 + e**2 * np.eye(700)
    assert (fit.method, fit.approximation, fit.converged) == ("gradient", None, True)
    assert fit.log_likelihood == pytest.approx(stats.multivariate_normal.logpdf(y - a, cov=spread), abs=1e-6)
    assert fit.params == pytest.approx(by_em.params, abs=1e-4)
    assert fit.se == pytest.approx(by_em.se, rel=1e-2)
