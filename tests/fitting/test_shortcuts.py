"""The short ways through large fits give what the long ways do, and what statsmodels does."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import plates
from plates.fitting.climbs.objective import Objective
from plates.fitting.em import grouped_rows
from plates.fitting.em.terms import counting
from tests.fitting.test_standard_errors import flat

RNG = np.random.default_rng(0)
GROUP, X = RNG.integers(30, size=2400), RNG.normal(3, 1, 2400)
Y = RNG.normal(1 + (2 + RNG.normal(0, 0.3, 30)[GROUP]) * X + RNG.normal(size=30)[GROUP])
ROWS = "plate n in N { input g[n] : index[J]; input x[n] : real; observed y[n] ~ LAW }"
EFFECTS = "param a; param b; param s : positive; param t : positive\nplate j in J { u[j] ~ Normal(a, t) }\n"


@pytest.mark.parametrize(
    "text",
    [
        EFFECTS + ROWS.replace("LAW", "Normal(u[g[n]] + b * x[n], s)"),
        EFFECTS + ROWS.replace("LAW", "Normal(b + u[g[n]] * x[n], s)"),
        EFFECTS + ROWS.replace("LAW", "Normal(u[g[n]] + b * x[n]^2, s)"),
        EFFECTS + ROWS.replace("LAW", "Normal(u[g[n]] + b * x[n], s * exp(x[n] / 9))"),
        EFFECTS + ROWS.replace("LAW", "Normal(u[g[n]] + b * (x[n] - mean(x)) + n / N, s)"),
        "param a; param b; param s\nplate n in N { input x[n] : real; observed y[n] ~ Normal(a + a * b * x[n], s) }",
    ],
)
def test_rows_replaced_by_their_moments(text, monkeypatch):
    model = plates.parse(text).observe({"g": GROUP, "x": X, "y": Y})
    short = model.fit()
    errors = flat(short.se)
    monkeypatch.setattr(grouped_rows, "_FEWEST_ROWS", np.inf)
    long = model.fit()
    assert short.log_likelihood == pytest.approx(long.log_likelihood, abs=1e-5)
    assert_allclose(errors, flat(long.se), rtol=1e-3)
    assert short.observations == len(Y)


@pytest.mark.parametrize(
    ("params", "law", "top"),
    [
        ("param p : simplex[2, 3, 3]", "Categorical(p[r[n], z[g[n]]])", 3),
        ("param p : unit[2, 3]", "Bernoulli(1 - p[r[n], z[g[n]]])", 2),
        ("param p : unit[2, 3]", "Binomial(4, p[r[n], z[g[n]]])", 5),
        ("param p : positive[2, 3]", "Poisson(p[r[n], z[g[n]]] * (1 + r[n]))", 6),
        ("param p : unit[2, 3]", "Bernoulli(p[r[n], z[g[n]]]) if z[g[n]] > 0 else Bernoulli(0.3)", 2),
        ("param p : unit[2, 3]", "Bernoulli(p[r[n], z[g[n]]]) if z[g[n]] < 2 else Bernoulli(0.3)", 2),
    ],
)
def test_sparse_counts(params, law, top, monkeypatch):
    text = f"""{params}; param pi : simplex[3]
    plate j in J {{ z[j] ~ Categorical(pi) }}
    plate n in N {{ input g[n] : index[J]; input r[n] : index[2]; observed y[n] ~ {law} }}"""
    rng = np.random.default_rng(1)
    y = [None if rng.random() < 0.1 else int(value) for value in rng.integers(top, size=150)]
    model = plates.parse(text).set(J=32).observe(g=GROUP[:150], r=rng.integers(2, size=150), y=y)
    dense = model.fit(restarts=1, tol=0, max_iter=3)
    monkeypatch.setattr(counting, "_FEWEST_SPARSE", 0)
    sparse = model.fit(restarts=1, tol=0, max_iter=3)
    assert_allclose(sparse.trace, dense.trace, rtol=1e-10)
    assert_allclose(flat(sparse.params), flat(dense.params), atol=1e-9)


def test_a_level_and_seasons_with_gaps_match_statsmodels():
    rng = np.random.default_rng(2)
    y = (
        rng.normal(size=300).cumsum()
        + np.tile([3, -1, -2], 100) * np.linspace(-1, 2, 300)
        + rng.normal(size=300)
    )
    y[[20, 21, 150]] = np.nan
    model = plates.parse("""param a : positive; param b : positive; param c : positive
    plate t in T {
      level[t] ~ Normal(0, 1e4) if t == 0 else Normal(level[t-1], b)
      season[t] ~ Normal(0, 1e4) if t < 2 else Normal(-season[t-1] - season[t-2], c)
      observed y[t] ~ Normal(level[t] + season[t], a)
    }""")
    fit, peer = model.observe(y=y).fit(), sm.tsa.UnobservedComponents(y, "local level", seasonal=3)
    wanted = peer.fit(disp=0, pgtol=1e-9, factr=10, cov_type="approx")
    assert_allclose(flat(fit.params) ** 2, wanted.params, rtol=2e-3)
    assert_allclose(2 * flat(fit.params) * flat(fit.se), wanted.bse, rtol=5e-3)


@pytest.mark.parametrize("unit", [1, 1e3])
def test_a_vanished_variance_leaves_the_errors_of_least_squares(unit):
    y = 50 + 2 * X + (noise := np.random.default_rng(3).normal(size=len(X)))
    y = unit * (y - 0.8 * (np.bincount(GROUP, noise) / np.bincount(GROUP))[GROUP])
    model = plates.parse(EFFECTS + ROWS.replace("LAW", "Normal(u[g[n]] + b * x[n], s)"))
    fit, wanted = model.observe(g=GROUP, x=X, y=y).fit(), sm.OLS(y, sm.add_constant(X)).fit()
    assert fit.converged and not fit.notes and np.isnan(fit.se["t"]) and "edge" in fit.se_notes[0]
    assert_allclose([fit.se["a"], fit.se["b"]], wanted.bse, rtol=3e-3)


@pytest.mark.parametrize("prior", ["~ Normal(0, 1)", ""])
def test_a_large_tagger_reaches_the_same_end_without_its_expected_counts(prior, monkeypatch):
    rng = np.random.default_rng(0)
    tag = rng.integers(4, size=(150, 6))
    model = plates.parse(f"""
        param fits : real[120, 4] {prior}; param follows : real[4, 4] ~ Normal(0, 2)
        plate s in S {{ plate t in T {{
          input word[s, t] : index[120]; observed var tag[s, t] : index[4]
          factor own[s, t] = exp(fits[word[s, t], tag[s, t]])
          factor link[s, t] = 1 if t == 0 else exp(follows[tag[s, t-1], tag[s, t]])
        }} }}""").observe(word=(rng.zipf(1.4, tag.shape) + 9 * tag) % 120, tag=tag)
    guided = model.fit()
    monkeypatch.setattr(Objective, "modelled", lambda *_: None)
    measured = model.fit()
    assert guided.converged == measured.converged == bool(prior)
    assert guided.trace[-1] == pytest.approx(measured.trace[-1], abs=1e-5)
    assert guided.iterations < measured.iterations or not prior
