"""`loo` against leaving each row out in turn, and against ArviZ on the same draws."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import plates
from plates.errors import ImpossibleEvidence, QueryError
from plates.methods.draws.smoothing import smoothed

rng = np.random.default_rng(0)
N = 12
X, Y, Y2, G = rng.normal(size=N), rng.normal(size=N), rng.normal(size=N), np.r_[np.arange(N - 1) % 3, 3]
COUNTS, BITS, CODES = rng.poisson(3, N), rng.integers(0, 2, N), np.arange(N) ** 2 % 3
PAIRS, GAPS = rng.normal(size=(N, 2)), np.where(np.arange(N) % 4 == 1, np.nan, Y2)
OUTLIER = np.r_[Y[:-1], 40.0]
CHAIN = "plate t in T { z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical([[0.9, 0.1], [0.2, 0.8]][z[t-1]])\n"


def rows(text):
    return "\nplate n in N {\n" + text + "\n}"


def in_turn(text, data, inputs=(), **options):
    """By the evidence with and without each row."""
    model = plates.parse(text)
    whole, found = model.observe(**data).log_evidence(**options), []
    for row in range(len(next(iter(data.values())))):
        blanked = {name: np.array(values, None if name in inputs else float) for name, values in data.items()}
        for name in blanked.keys() - set(inputs):
            blanked[name][row] = np.nan
        found.append(whole - model.observe(**blanked).log_evidence(**options))
    return np.array(found)


NORMAL = "mu ~ Normal(0, 3)"
SCALED = "tau ~ Gamma(2, 2)\nmu ~ Normal(0, precision=0.1 * tau)"
EXACT = {
    "coin": ("p ~ Beta(2, 3)" + rows("observed y[n] ~ Bernoulli(p)"), {"y": BITS}),
    "die": ("p ~ Dirichlet([1, 2, 1])" + rows("observed y[n] ~ Categorical(p)"), {"y": CODES}),
    "rate": ("r ~ Gamma(2, 1)" + rows("observed y[n] ~ Poisson(2 * r)"), {"y": COUNTS}),
    "precision": (SCALED + rows("observed y[n] ~ Normal(mu, precision=tau)"), {"y": OUTLIER}),
    "variance": ("v ~ InverseGamma(2, 2)" + rows("observed y[n] ~ Normal(0, var=v)"), {"y": Y}),
    "groups": (
        NORMAL
        + "\nb ~ Normal(0, 1)\nplate j in J { a[j] ~ Normal(mu, 1) }"
        + rows("input x[n]\ninput g[n] : index[J]\nobserved y[n] ~ Normal(a[g[n]] + b * x[n], 0.7)"),
        {"y": OUTLIER, "x": X, "g": G},
    ),
    "own gaussian": (NORMAL + rows("u[n] ~ Normal(mu, 1)\nobserved y[n] ~ Normal(u[n], 0.5)"), {"y": Y}),
    "own conjugate": (rows("r[n] ~ Gamma(2, 1)\nobserved y[n] ~ Poisson(r[n])"), {"y": COUNTS}),
    "two variables": (
        NORMAL
        + "\nb ~ Normal(0, 1)"
        + rows("observed y[n] ~ Normal(mu, 1)\nobserved w[n] ~ Normal(b - mu, 2)"),
        {"y": Y, "w": GAPS},
    ),
    "blank parent": (
        NORMAL + rows("observed w[n] ~ Normal(mu, 2)\nobserved y[n] ~ Normal(w[n] + mu, 1)"),
        {"y": Y, "w": GAPS},
    ),
    "naive bayes": (
        "p ~ Beta(1, 1)\nplate k in 2 { q[k] ~ Dirichlet([1, 1, 1]) }"
        + rows("observed c[n] ~ Bernoulli(p)\nobserved y[n] ~ Categorical(q[c[n]])"),
        {"y": CODES, "c": BITS},
    ),
    "vectors": (
        "L ~ Wishart(4, [[1, 0], [0, 1]])\nm ~ MvNormal([0, 0], precision=L)"
        + rows("observed y[n] ~ MvNormal(m, precision=L)"),
        {"y": PAIRS},
    ),
    "cells": (
        "r : positive[3] ~ Gamma(2, 1)" + rows("observed y[n] : int[3] ~ Poisson(r)"),
        {"y": rng.poisson(2, (N, 3))},
    ),
    "mixture": (
        "m ~ Bernoulli(0.5)" + rows("z[n] ~ Bernoulli(0.2 + 0.5 * m)\nobserved y[n] ~ Normal(2 * z[n], 1)"),
        {"y": Y},
    ),
    "choice of models": (
        NORMAL + "\nm ~ Bernoulli(0.5)" + rows("observed y[n] ~ Normal(mu, 1 if m == 1 else 3)"),
        {"y": np.r_[Y[:-1], 80.0]},
    ),
    "change point": (
        "s ~ Categorical([0.25, 0.25, 0.25, 0.25])\na ~ Gamma(2, 1)\nb ~ Gamma(2, 1)"
        + rows("observed y[n] ~ Poisson(a if n < 3 * s else b)"),
        {"y": COUNTS},
    ),
    "hidden chain": (CHAIN + "observed y[t] ~ Poisson([1, 5][z[t]]) }", {"y": COUNTS}),
    "impossible emissions": (
        CHAIN + "observed y[t] ~ Categorical([[0.5, 0.5, 0], [0, 0.4, 0.6]][z[t]]) }",
        {"y": np.arange(N) % 3},
    ),
    "occupancy": (
        "m ~ Bernoulli(0.5)\nplate j in J { z[j] ~ Bernoulli(0.3 + 0.4 * m) }"
        + rows("input g[n] : index[J]\nobserved y[n] ~ Bernoulli(0.6 * z[g[n]])"),
        {"y": np.isin(np.arange(N), [0, 1, 4, 7]) * 1, "g": G},
    ),
    "one row overrules all the others": (
        "m ~ Bernoulli(0.5)" + rows("observed y[n] ~ Uniform(0, 1 if m == 1 else 1e20)"),
        {"y": np.r_[np.full(N - 1, 0.5), 2]},
    ),
    "kalman": (
        "plate t in T { z[t] ~ Normal(0, 5) if t == 0 else Normal(z[t-1], 0.4)\nobserved y[t] ~ Normal(z[t], 1) }",
        {"y": Y},
    ),
    "a chain in each row": (
        "m ~ Bernoulli(0.5)"
        + rows(
            "observed c[n] ~ Bernoulli(0.3 + 0.3 * m)\n"
            "plate t in T { z[n, t] ~ Bernoulli(0.2 + 0.5 * (c[n] if t == 0 else z[n, t-1]))\n"
            "observed y[n, t] ~ Normal(z[n, t] + m, 1) }"
        ),
        {"c": BITS, "y": np.c_[Y, GAPS, X]},
    ),
    "cells of crossed plates": (
        "plate d in D { b[d] ~ Normal(0, 1) }"
        + rows(
            "observed w[n] ~ Normal(0, 1)\nu[n] ~ Normal(w[n], 1)\n"
            "plate d in D { observed y[n, d] ~ Normal(u[n] + b[d], 1) }"
        ),
        {"w": Y, "y": np.c_[Y, GAPS, X]},
    ),
    "vague": (
        "plate j in J { a[j] ~ Normal(0, 1e7) }"
        + rows("input g[n] : index[J]\nobserved y[n] ~ Normal(a[g[n]], 1)"),
        {"y": Y, "g": G},
    ),
}
NEED_SOLVING = {
    "cells of crossed plates",
    "choice of models",
    "change point",
    "one row overrules all the others",
    "vague",
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_rows_match_leaving_each_out(name):
    text, data = EXACT[name]
    found = plates.parse(text).observe(**data).loo()
    assert (found.method, found.error) == ("exact", 0)
    assert found.pointwise == pytest.approx(in_turn(text, data, ("x", "g")), abs=1e-7)
    assert found.solved_again.any() == (name in NEED_SOLVING)


SAMPLED = {
    "outlier": (NORMAL + "\ns ~ HalfNormal(1)" + rows("observed y[n] ~ Normal(mu, s)"), {"y": OUTLIER}),
    "logistic": (
        NORMAL + "\nb ~ Normal(0, 1)" + rows("input x[n]\nobserved y[n] ~ Bernoulli(sigmoid(mu + b * x[n]))"),
        {"y": BITS, "x": X},
    ),
    "mixture": (
        "a ~ Normal(-1, 1)\nb ~ Normal(2, 1)"
        + rows("z[n] ~ Bernoulli(0.3)\nobserved y[n] ~ Normal(a if z[n] == 1 else b, 1)"),
        {"y": np.r_[Y[:-1], 9]},
    ),
    "schools": (
        NORMAL + "\ns ~ HalfCauchy(2)" + rows("u[n] ~ Normal(mu, s)\nobserved y[n] ~ Normal(u[n], 1)"),
        {"y": 2 * Y},
    ),
    "a group of one": (
        NORMAL
        + "\ns ~ HalfNormal(2)\nplate j in J { a[j] ~ Normal(mu, s) }"
        + rows("input g[n] : index[J]\nobserved y[n] ~ Normal(a[g[n]], 0.3)"),
        {"y": 0.3 * Y + G, "g": G},
    ),
    "largest of a uniform": (
        "s ~ Gamma(2, 0.5)" + rows("observed y[n] ~ Uniform(0, s)"),
        {"y": np.r_[abs(Y[:-1]), 4]},
    ),
    "hidden chain": (
        "r ~ LogNormal(1, 1)\n" + CHAIN + "observed y[t] ~ Poisson([1, r][z[t]]) }",
        {"y": COUNTS},
    ),
}


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.parametrize("name", SAMPLED)
def test_reweighted_rows_match_leaving_each_out(name, method):
    text, data = SAMPLED[name]
    found, expected = (
        plates.parse(text).observe(**data).loo(method=method, seed=0),
        in_turn(text, data, ("x", "g")),
    )
    assert found.method == ("exact" if (name, method) == ("mixture", "auto") else "psis")
    assert found.pointwise == pytest.approx(expected, abs=0.15)
    assert abs(found.elpd - expected.sum()) < 4 * found.error + 1e-9 < 0.5
    assert found.solved_again[found.khat > 0.7].all()
    assert found.solved_again[-1] or name not in ("outlier", "largest of a uniform")


def test_a_class_that_a_few_rows_share_is_summed_out_rather_than_drawn():
    text = "a ~ Beta(8, 1)\nb ~ Beta(1, 8)\nplate j in J { z[j] ~ Bernoulli(0.5) }" + rows(
        "input g[n] : index[J]\nobserved y[n] ~ Bernoulli(a if z[g[n]] == 1 else b)"
    )
    g = np.arange(90) // 3
    y = (g % 2) ^ (np.arange(90) % 11 == 0)
    found = plates.parse(text).observe(g=g, y=y).loo(seed=0)
    a, b = np.meshgrid(*[np.arange(0.0025, 1, 0.005)] * 2)
    rates, weights = np.stack([a, b]), stats.beta.pdf(a, 8, 1) * stats.beta.pdf(b, 1, 8)
    each = np.where(y[:, None, None, None], rates, 1 - rates)
    groups = each.reshape(30, 3, *rates.shape).prod(axis=1)
    weights = weights * groups.mean(axis=1).prod(axis=0)
    gains = (groups[g] / each).sum(axis=1) / groups[g].sum(axis=1)
    assert found.pointwise == pytest.approx(
        -np.log((gains * weights).sum(axis=(1, 2)) / weights.sum()), abs=0.05
    )
    assert not found.solved_again.any()


def test_an_effect_for_each_row_is_integrated_out():
    counts = np.r_[COUNTS[:-1], 30]
    text = NORMAL + "\ns ~ HalfNormal(1)" + rows("u[n] ~ Normal(mu, s)\nobserved y[n] ~ Poisson(exp(u[n]))")
    mu, s, e = np.linspace(-2, 4, 61)[:, None], np.linspace(0.025, 4, 80), np.linspace(-7, 7, 401)
    rates = np.exp(mu[..., None] + s[:, None] * e)
    logs = np.log([stats.poisson.pmf(y, rates) @ stats.norm.pdf(e) * (e[1] - e[0]) for y in counts])
    joint = logs.sum(axis=0) - mu**2 / 18 - s**2 / 2
    expected = [special.logsumexp(joint) - special.logsumexp(joint - own) for own in logs]
    assert plates.parse(text).observe(y=counts).loo(seed=0).pointwise == pytest.approx(expected, abs=0.15)


def test_a_truncated_latent_of_each_row_is_integrated_out():
    text = NORMAL + rows("u[n] ~ Truncated(Normal(mu, 1), low=0)\nobserved y[n] ~ Normal(u[n], 0.5)")
    mu, u = np.linspace(-15, 5, 401), np.arange(0.001, 8, 0.002)
    priors = stats.truncnorm.pdf(u[:, None], -mu, np.inf, mu)
    logs = np.log(stats.norm.pdf(Y[:, None], u, 0.5) @ priors * 0.002)
    joint = logs.sum(axis=0) - mu**2 / 18
    expected = [special.logsumexp(joint) - special.logsumexp(joint - own) for own in logs]
    assert plates.parse(text).observe(y=Y).loo(seed=0).pointwise == pytest.approx(expected, abs=0.05)


def test_a_regression_with_flat_priors_gives_the_deleted_residuals():
    text = "a ~ Flat()\nb ~ Flat()" + rows("input x[n]\nobserved y[n] ~ Normal(a + b * x[n], 1)")
    design = np.c_[np.ones(N), X]
    hat = design @ np.linalg.pinv(design)
    rest = 1 - np.diag(hat)
    expected = stats.norm.logpdf((Y - hat @ Y) / rest, 0, rest**-0.5)
    assert plates.parse(text).observe(x=X, y=Y).loo().pointwise == pytest.approx(expected)


def test_smoothing_matches_arviz_on_the_same_draws():
    arviz = pytest.importorskip("arviz")
    if not hasattr(arviz, "psislw"):
        pytest.skip("ArviZ 1 has another interface")
    draws = np.random.default_rng(1).normal(0, 0.4, (2001, 1))
    logs = stats.norm.logpdf(np.linspace(-6, 3, 600), draws)
    weights, shapes = arviz.psislw(-logs.T, reff=1)
    found, khat, _ = smoothed(logs.__getitem__, len(logs), 16)
    assert khat == pytest.approx(shapes, abs=1e-4)
    assert found == pytest.approx(special.logsumexp(weights + logs.T, axis=1), abs=1e-5)


def test_many_rows_are_exact_without_solving_for_each():
    y = np.random.default_rng(2).normal(size=50_000)
    found = plates.parse(NORMAL + rows("observed y[n] ~ Normal(mu, 1)")).observe(y=y).loo()
    precision = len(y) - 1 + 1 / 9
    expected = stats.norm.logpdf(y, (y.sum() - y) / precision, np.sqrt(1 + 1 / precision))
    assert found.pointwise == pytest.approx(expected, abs=1e-9)
    assert found.se == pytest.approx(expected.std(ddof=1) * np.sqrt(len(y)))
    assert not found.solved_again.any()


def test_blank_rows_are_not_scored():
    model = plates.parse(NORMAL + rows("observed y[n] ~ Normal(mu, 1)"))
    found, known = model.observe(y=GAPS).loo(), ~np.isnan(GAPS)
    assert found.pointwise == pytest.approx(model.observe(y=GAPS[known]).loo().pointwise)
    assert found.to_frame()["n"].tolist() == np.flatnonzero(known).tolist()
    assert pickle.loads(pickle.dumps(found)).elpd == found.elpd


def test_nested_and_flat_groups_score_the_same_rows_in_the_same_order():
    table, prior = {"j": list("abcabcabcabd"), "y": Y}, NORMAL + "\nplate j in J { a[j] ~ Normal(mu, 1)\n"
    nested = plates.parse(prior + "plate n in N[j] { observed y[j, n] ~ Normal(a[j], 1) } }").observe(table)
    flat = plates.parse(prior + "}" + rows("input g[n] : index[J]\nobserved y[n] ~ Normal(a[g[n]], 1)"))
    found = plates.compare({"nested": nested, "flat": flat.observe({"g": table["j"], "y": Y})})
    assert found["nested"].pointwise == pytest.approx(found["flat"].pointwise)


def test_separate_plates_each_give_rows():
    text = (
        NORMAL
        + "\nplate a in A { observed u[a] ~ Normal(mu, 1) }\nplate b in B { observed v[b] ~ Normal(mu, 1) }"
    )
    together = plates.parse(NORMAL + rows("observed y[n] ~ Normal(mu, 1)")).observe(y=Y).loo()
    assert plates.parse(text).observe(u=Y[:5], v=Y[5:]).loo().pointwise == pytest.approx(together.pointwise)


def test_a_model_without_plates_has_a_row_for_each_case():
    found = plates.parse("a ~ Bernoulli(0.3)\nb ~ Bernoulli(0.2 + 0.5 * a)").observe({"b": [1, 0, 1]}).loo()
    assert np.exp(found.pointwise) == pytest.approx([0.35, 0.65, 0.35])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("param mu = 0.1" + rows("observed y[n] ~ Normal(mu, 1)"), "too good if mu was fitted"),
        (
            NORMAL + rows("observed y[n] ~ Normal(mu if n == 0 else y[n-1], 1)"),
            "other rows or a factor depend",
        ),
        (NORMAL + "\nobserved y : real[12] ~ Normal(mu, 1)", "needs rows"),
        (rows("u[n] ~ Flat()\nobserved y[n] ~ Normal(u[n], 1)"), "without row 1, the posterior is improper"),
        ("a ~ Flat()\nb ~ Flat()" + rows("observed y[n] ~ Normal(a + b, 1)"), "^the posterior is improper"),
    ],
)
def test_refusals(text, reason):
    with pytest.raises(QueryError, match=reason):
        plates.parse(text).observe(y=Y).loo()


def test_impossible_data_is_refused():
    with pytest.raises(ImpossibleEvidence):
        plates.parse("m ~ Bernoulli(0.5)" + rows("observed y[n] ~ Bernoulli(m)")).observe(y=[0, 1]).loo()


def test_compare_ranks_models_and_refuses_other_rows():
    narrow, wide = (plates.parse(NORMAL + rows(f"observed y[n] ~ Normal(mu, {sd})")) for sd in (1, 5))
    scores = {"wide": wide.observe(y=Y).loo(), "narrow": narrow.observe(y=Y).loo()}
    table = plates.compare({"wide": scores["wide"], "narrow": narrow.observe(y=Y)}).to_frame()
    gaps = scores["wide"].pointwise - scores["narrow"].pointwise
    assert table["model"].tolist() == ["narrow", "wide"]
    assert table["difference"].tolist() == pytest.approx([0, gaps.sum()])
    assert table["difference_se"].tolist() == pytest.approx([0, gaps.std(ddof=1) * np.sqrt(N)])
    for other in Y[1:], Y[::-1], np.exp(Y):
        with pytest.raises(QueryError, match="only models of the same data"):
            plates.compare({"a": scores["wide"], "b": narrow.observe(y=other)})
