"""Conjugate answers against textbook formulas and numerical integration."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

import plates
from plates.errors import ImpossibleEvidence, NoExactRoute, QueryError

COUNTS = np.array([3, 0, 5, 2, 1])
TIMES = np.array([0.7, 1.9, 2.5, 0.4, 1.1])


def rows(prior, likelihood, **data):
    text = f"{prior}\nplate n in N {{\n input u[n] : positive\n observed x[n] ~ {likelihood}\n}}"
    return plates.parse(text).observe(**({"u": TIMES} | data))


# prior, its density, likelihood, data, the likelihood's scipy law given the unknown and the input
PAIRS = [
    ("Beta(2, 3)", stats.beta(2, 3), "Bernoulli(a)", COUNTS % 2, lambda a, u: stats.bernoulli(a)),
    ("Beta(2, 3)", stats.beta(2, 3), "Bernoulli(1 - a)", COUNTS % 2, lambda a, u: stats.bernoulli(1 - a)),
    ("Uniform(0, 1)", stats.uniform(), "Binomial(6, a)", COUNTS, lambda a, u: stats.binom(6, a)),
    ("Beta(4, 2)", stats.beta(4, 2), "Geometric(a)", COUNTS, lambda a, u: stats.geom(a, loc=-1)),
    ("Beta(4, 2)", stats.beta(4, 2), "NegativeBinomial(3, a)", COUNTS, lambda a, u: stats.nbinom(3, a)),
    (
        "Gamma(3, 2)",
        stats.gamma(3, scale=0.5),
        "Poisson(a * u[n])",
        COUNTS,
        lambda a, u: stats.poisson(a * u),
    ),
    (
        "Exponential(2)",
        stats.expon(scale=0.5),
        "Exponential(a / u[n])",
        TIMES**2,
        lambda a, u: stats.expon(scale=u / a),
    ),
    (
        "Gamma(3, 2)",
        stats.gamma(3, scale=0.5),
        "Gamma(2, a)",
        TIMES,
        lambda a, u: stats.gamma(2, scale=1 / a),
    ),
    (
        "Gamma(3, 2)",
        stats.gamma(3, scale=0.5),
        "InverseGamma(4, a)",
        TIMES,
        lambda a, u: stats.invgamma(4, scale=a),
    ),
    (
        "Gamma(3, 2)",
        stats.gamma(3, scale=0.5),
        "Normal(1, precision=a * u[n])",
        TIMES,
        lambda a, u: stats.norm(1, (a * u) ** -0.5),
    ),
    (
        "Gamma(3, 2)",
        stats.gamma(3, scale=0.5),
        "Normal(1, 2 / sqrt(a))",
        TIMES,
        lambda a, u: stats.norm(1, 2 * a**-0.5),
    ),
    (
        "InverseGamma(3, 2)",
        stats.invgamma(3, scale=2),
        "Normal(u[n], var=a)",
        COUNTS,
        lambda a, u: stats.norm(u, a**0.5),
    ),
    (
        "InverseGamma(3, 2)",
        stats.invgamma(3, scale=2),
        "Exponential(1 / a)",
        TIMES,
        lambda a, u: stats.expon(scale=a),
    ),
    (
        "Normal(1, 2)",
        stats.norm(1, 2),
        "Normal(3 * a - u[n], 1.5)",
        TIMES,
        lambda a, u: stats.norm(3 * a - u, 1.5),
    ),
]


@pytest.mark.parametrize(
    ("prior", "law", "likelihood", "data", "given"), PAIRS, ids=[pair[2] for pair in PAIRS]
)
def test_a_conjugate_pair_equals_numerical_integration(prior, law, likelihood, data, given):
    nodes, weights = special.roots_legendre(3000)
    low, high = law.ppf(1e-14), min(law.isf(1e-14), 400)
    grid, weights = low + (nodes + 1) * (high - low) / 2, weights * (high - low) / 2
    each = given(grid[:, None], TIMES[:4])
    joint = law.pdf(grid) * (each.pmf if hasattr(each.dist, "pmf") else each.pdf)(data[:4]).prod(axis=1)
    evidence = weights @ joint
    posterior = weights * joint / evidence
    model = rows(f"a ~ {prior}", likelihood, x=[*data[:4].tolist(), None])

    found = model.query("a", method="exact")
    assert model.log_evidence() == pytest.approx(np.log(evidence), abs=1e-7)
    assert found.mean == pytest.approx(posterior @ grid, rel=1e-6)
    assert model.map()["a"] == pytest.approx(found.mode)
    assert model.map().log_prob == pytest.approx(np.log(joint.max()), abs=5e-3)
    predicted = model.query("P(x[4])", method="exact")
    assert predicted.cdf(0.9) == pytest.approx(posterior @ given(grid, TIMES[4]).cdf(0.9), rel=1e-6)
    drawn = model.sample(4000, seed=0, method="exact")
    assert drawn["a"].mean() == pytest.approx(found.mean, abs=5 * found.sd / 63)
    assert np.mean(drawn["x"][:, 4] <= 0.9) == pytest.approx(predicted.cdf(0.9), abs=0.04)


def test_the_coin():
    posterior = rows("a ~ Beta(2, 2)", "Bernoulli(a)", x=[1, 1, 0, 1, 1, 0, 1, 1, 0, 1], u=np.ones(10)).query(
        "a"
    )
    assert (posterior.family, posterior.params) == ("Beta", {"a": 9, "b": 5})
    assert (posterior.method, posterior.error) == ("exact", 0)
    assert posterior.quantile([0.025, 0.975]) == pytest.approx(stats.beta(9, 5).ppf([0.025, 0.975]))


@pytest.mark.parametrize(("spread", "mean"), [("4", 4.705882), ("var=4", 4), ("precision=4", 1)])
def test_deviation_variance_and_precision(spread, mean):
    model = plates.parse(f"mu ~ Normal(0, {spread})\ny ~ Normal(mu, 1)")
    assert model.query("P(mu | y = 5)").mean == pytest.approx(mean)


def test_dirichlet_keeps_the_declared_order_of_states():
    model = plates.parse(
        "p ~ Dirichlet([1, 2, 7])\nplate n in N { observed x[n] : {high, medium, low} ~ Categorical(p) }"
    ).observe(x=["high", "high", "low", "medium", "high", None])
    np.testing.assert_allclose(model.query("p").params["alpha"], [4, 3, 8])
    np.testing.assert_allclose(model.query("P(x[5])").probs, np.array([4, 3, 8]) / 15)
    assert model.query("P(p[0])").params == {"a": 4, "b": 11}
    assert model.log_evidence() == pytest.approx(np.log(1 * 2 * 3 * 2 * 7 / (10 * 11 * 12 * 13 * 14)))


def test_dirichlet_with_multinomial():
    counts = np.array([[2, 1, 1], [0, 0, 4]])
    model = plates.parse("p ~ Dirichlet([1, 2, 3])\nplate n in 3 { observed x[n] ~ Multinomial(4, p) }")
    model = model.observe(x=[*counts.tolist(), [None] * 3])
    first = stats.dirichlet_multinomial([1, 2, 3], 4).logpmf(counts[0])
    assert model.log_evidence() == pytest.approx(
        first + stats.dirichlet_multinomial([3, 3, 4], 4).logpmf(counts[1])
    )
    np.testing.assert_allclose(model.query("P(x[2])").mean, 4 * np.array([3, 3, 8]) / 14)


def test_rows_of_a_table_are_picked_by_observed_states():
    model = plates.parse(
        """A : simplex[2, 2] ~ Dirichlet(1)
        plate t in T { observed s[t] : index[2] ~ [0.5, 0.5] if t == 0 else Categorical(A[s[t-1]]) }"""
    ).observe(s=[0, 0, 0, 1, 1, 0])
    np.testing.assert_allclose(model.query("A").params["alpha"], [[3, 2], [2, 2]])


def test_unknown_mean_and_precision_together():
    x = np.array([4.1, 5.3, 3.8, 6.0, 5.1])
    model = rows(
        "tau ~ Gamma(2, 3)\nmu ~ Normal(1, precision=0.5 * tau)",
        "Normal(mu, precision=tau)",
        x=[*x, None],
        u=np.ones(6),
    )
    weight, shape = 5.5, 4.5
    centre = (0.5 + x.sum()) / weight
    rate = 3 + ((x - x.mean()) ** 2).sum() / 2 + 0.5 * 5 * (x.mean() - 1) ** 2 / (2 * weight)
    assert model.query("tau").params == pytest.approx({"shape": shape, "rate": rate})
    assert model.query("mu").params == pytest.approx(
        {"df": 9, "loc": centre, "scale": np.sqrt(rate / shape / weight)}
    )
    predicted = {"df": 9, "loc": centre, "scale": np.sqrt(rate / shape * (1 + 1 / weight))}
    assert model.query("P(x[5])").params == pytest.approx(predicted)
    assert model.query("P(1 / tau)").family == "InverseGamma"
    assert dict(model.map()) == pytest.approx({"tau": (shape - 0.5) / rate, "mu": centre})
    assert model.map("mu")["mu"] == pytest.approx(centre)


@pytest.mark.parametrize("inverse", [False, True])
def test_unknown_mean_and_covariance_together(inverse):
    x = np.random.default_rng(0).normal(size=(6, 2)) @ [[1, 0.5], [0, 2]] + [3, -1]
    scatter0 = np.array([[2, 0.3], [0.3, 1]])
    prior = (
        f"InverseWishart(5, {scatter0.tolist()})"
        if inverse
        else f"Wishart(5, {np.linalg.inv(scatter0).round(15).tolist()})"
    )
    wide, own = ("S / 0.5", "S") if inverse else ("precision=0.5 * S", "precision=S")
    model = plates.parse(
        f"S ~ {prior}\nmu ~ MvNormal([1, 0], {wide})\nplate n in N {{ observed x[n] ~ MvNormal(mu, {own}) }}"
    ).observe(x=np.vstack([x, [np.nan, np.nan]]))
    gap = x.mean(axis=0) - [1, 0]
    scatter = scatter0 + np.cov(x.T) * 5 + 0.5 * 6 / 6.5 * np.outer(gap, gap)
    found = model.query("S", method="exact").params
    assert found["df"] == pytest.approx(11)
    np.testing.assert_allclose(found["scale"], scatter if inverse else np.linalg.inv(scatter))
    mean = model.query("mu")
    np.testing.assert_allclose(mean.mean, (np.array([0.5, 0]) + x.sum(axis=0)) / 6.5)
    np.testing.assert_allclose(mean.sd**2, np.diag(scatter) / 6.5 / 8)
    np.testing.assert_allclose(model.query("P(x[6])").sd ** 2, np.diag(scatter) * (1 + 1 / 6.5) / 8)
    gammas = (
        special.multigammaln(5.5, 2) - special.multigammaln(2.5, 2) - 6 * np.log(np.pi) + np.log(0.5 / 6.5)
    )
    assert model.log_evidence() == pytest.approx(
        gammas + 2.5 * np.log(np.linalg.det(scatter0)) - 5.5 * np.log(np.linalg.det(scatter))
    )
    np.testing.assert_allclose(np.cov(model.sample(20000, seed=0)["mu"].T), scatter / 6.5 / 8, rtol=0.1)


def test_a_choice_between_models_is_an_exact_mixture():
    model = rows(
        "coin : {fair, bent} ~ [0.5, 0.5]\na ~ Beta(1, 1)",
        "switch coin { fair: Bernoulli(0.5); bent: Bernoulli(a) }",
        x=[1, 1, 1, 1, None],
    )
    bent = (1 / 5) / (1 / 5 + 1 / 16)
    assert model.query("coin")["bent"] == pytest.approx(bent)
    posterior = model.query("a")
    assert (posterior.family, posterior.mean) == ("Mixture", pytest.approx(bent * 5 / 6 + (1 - bent) / 2))
    assert posterior.cdf(posterior.quantile(0.3)) == pytest.approx(0.3)
    assert model.query("P(a > 0.5)") == pytest.approx(bent * (1 - 0.5**5) + (1 - bent) / 2)
    assert model.query("P(x[4] = 1)") == pytest.approx(bent * 5 / 6 + (1 - bent) / 2)


@pytest.mark.parametrize("length", [5, 40])
@pytest.mark.parametrize("test", ["t < s", "s > t", "not t >= s", "t <= s - 1"])
def test_a_change_point_in_mean_and_precision(length, test):
    x = np.random.default_rng(1).normal(size=length) + 3 * (np.arange(length) > length / 2)
    regimes = "".join(f"p{k} ~ Gamma(2, 1)\nm{k} ~ Normal(0, precision=0.1 * p{k})\n" for k in "ab")
    model = plates.parse(
        f"s ~ DiscreteUniform(0, T)\n{regimes}plate t in T {{\n"
        f"observed x[t] ~ Normal(ma, precision=pa) if {test} else Normal(mb, precision=pb) }}"
    ).observe(x=x)

    def log_evidence(part):
        return (
            stats.multivariate_t(shape=(np.eye(len(part)) + 10) / 2, df=4).logpdf(part) if len(part) else 0.0
        )

    logs = np.array([log_evidence(x[:s]) + log_evidence(x[s:]) for s in range(length + 1)])
    np.testing.assert_allclose(model.query("s", method="exact").probs, special.softmax(logs), atol=1e-10)
    assert model.query("ma").mean == pytest.approx(
        special.softmax(logs) @ [x[:s].sum() / (s + 0.1) for s in range(length + 1)]
    )


def test_two_change_points():
    x = np.array([1, 0, 2, 1, 7, 9, 8, 6, 2, 3, 2, 4])
    model = plates.parse(
        """a ~ DiscreteUniform(0, T); b ~ DiscreteUniform(a, T)
        plate k in 3 { rate[k] ~ Gamma(2, 1) }
        plate t in T { observed x[t] ~ Poisson(rate[0 if t < a else 1 if t < b else 2]) }"""
    ).observe(x=x)
    joint = np.zeros((13, 13))
    for a, b in itertools.combinations_with_replacement(range(13), 2):
        logs = [
            special.gammaln(2 + p.sum()) - (2 + p.sum()) * np.log(1 + len(p)) for p in np.split(x, [a, b])
        ]
        joint[a, b] = np.exp(sum(logs)) / (13 - a)
    np.testing.assert_allclose(model.query("P(a, b)", method="exact").probs, joint / joint.sum(), atol=1e-12)


MIXTURE = """pi ~ Dirichlet([1, 1])
plate k in 2 { mu[k] ~ Normal(3 * k, 2) }
plate n in N { z[n] ~ Categorical(pi); observed x[n] ~ Normal(mu[z[n]], 1) }"""


def test_a_small_bayesian_mixture_is_enumerated():
    x = np.array([-0.5, 0.3, 2.5, 4.0, 1.4])
    total = first = 0.0
    for z in map(np.array, itertools.product([0, 1], repeat=5)):
        law = stats.multivariate_normal(3 * z, np.eye(5) + 4 * (z[:, None] == z))
        weight = special.beta(1 + z.sum(), 6 - z.sum()) * law.pdf(x)
        total, first = total + weight, first + weight * z
    model = plates.parse(MIXTURE).observe(x=x)
    assert model.log_evidence(method="exact") == pytest.approx(np.log(total))
    np.testing.assert_allclose(model.query("z", method="exact").probs[:, 1], first / total)


@pytest.mark.parametrize(
    ("text", "blamed"),
    [
        (MIXTURE, {"mu", "pi"}),
        ("a ~ HalfNormal(1)\nplate n in N { observed x[n] ~ Normal(0, a) }", {"a"}),
        ("a ~ Normal(0, 1)\nplate n in N { observed x[n] ~ Normal(exp(a), 1) }", {"a"}),
        ("m ~ Normal(0, 1); a ~ Gamma(1, 1)\nplate n in N { observed x[n] ~ Normal(m, precision=a) }", {"a"}),
        ("a ~ Poisson(3)\nplate n in N { observed x[n] ~ Normal(a, 1) }", {"a"}),
    ],
)
def test_the_variable_that_blocks_an_exact_answer_is_named(text, blamed):
    with pytest.raises(NoExactRoute) as caught:
        plates.parse(text).observe(x=np.linspace(0, 3, 500)).log_evidence(method="exact")
    assert set(caught.value.variables) <= blamed
    assert caught.value.variables[0] in str(caught.value)


def test_limits_on_a_continuous_variable():
    model = plates.parse("a ~ Beta(3, 4); b ~ Gamma(2, 3); u ~ Normal(1, 2); v ~ Normal(u / 2, 1)")
    law = stats.beta(3, 4)
    assert model.query("P(a > 0.2 and a <= 0.6)") == pytest.approx(law.cdf(0.6) - law.cdf(0.2))
    assert model.query("P(not 0.2 < a or a > 0.6)") == pytest.approx(law.cdf(0.2) + law.sf(0.6))
    assert model.query("P(u > v)") == pytest.approx(stats.norm(0.5, np.sqrt(2)).sf(0))
    assert model.query("E(2 * a - b / 4 + u)", method="exact") == pytest.approx(6 / 7 - 1 / 6 + 1)
    np.testing.assert_allclose(model.query("P(u, v)").params["cov"], [[4, 2], [2, 2]])
    assert integrate.quad(lambda x: model.query("b").law.density(x)[0], 0, 1)[0] == pytest.approx(
        model.query("P(b < 1)")
    )


def test_data_outside_a_branchs_support_rules_the_branch_out():
    model = rows("c ~ Bernoulli(0.5); a ~ Beta(1, 1)", "Binomial(3, a) if c else Binomial(9, a)", x=COUNTS)
    assert model.query("c")[1] == 0
    with pytest.raises(ImpossibleEvidence):
        model.query("P(a | c = 1)")


def test_a_density_with_no_peak_has_no_map():
    with pytest.raises(QueryError, match="no most probable value"):
        rows("a ~ Beta(0.5, 0.5)", "Bernoulli(a)", x=[1] * 5).map()
