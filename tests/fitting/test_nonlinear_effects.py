"""Mixed models whose effects shape a curve, which are no factorisations, against their simulated truth."""

import numpy as np
import pytest
from scipy.special import expit

import plates

AGES = np.tile([118, 484, 664, 1004, 1231, 1372, 1582.0], (25, 1))
HOURS = np.tile([0.5, 1, 2, 4, 8, 12, 24], (40, 1))


def growth(rng):
    text = """
        param a; param m; param c; param sa; param sm; param e
        plate i in I { A[i] ~ Normal(a, sa); M[i] ~ Normal(m, sm); plate j in J {
          input t[i, j]; observed y[i, j] ~ Normal(A[i] * sigmoid((t[i, j] - M[i]) / c), e)
        } }"""
    y = rng.normal(rng.normal(190, 30, (25, 1)) * expit((AGES - rng.normal(720, 80, (25, 1))) / 350), 7)
    return text, {"t": AGES, "y": y}, {"a": 190, "m": 720, "c": 350, "sa": 30, "sm": 80, "e": 7}


def absorption(rng):
    """Its curve is 0 / 0 where the effects are zero."""
    text = """
        param m : real[3] = [0.5, -1.5, 2.5]; param s : positive[3]; param e
        plate i in I { h[i] ~ Normal(m, s); let k[i] = exp(h[i]); plate j in J {
          input t[i, j]
          let level[i, j] = (exp(-k[i][1] * t[i, j]) - exp(-k[i][0] * t[i, j])) / (k[i][0] - k[i][1])
          observed y[i, j] ~ LogNormal(h[i][2] + log(level[i, j]), e)
        } }"""
    fast, slow, dose = np.exp(rng.normal([0, -2, 2], [0.4, 0.3, 0.2], (40, 1, 3))).transpose(2, 0, 1)
    y = rng.lognormal(np.log(dose * (np.exp(-slow * HOURS) - np.exp(-fast * HOURS)) / (fast - slow)), 0.15)
    return text, {"t": HOURS, "y": y}, {"m": [0, -2, 2], "s": [0.4, 0.3, 0.2], "e": 0.15}


def bend(rng):
    text = """
        param a; param b; param k; param sa; param sb; param sk; param e
        plate i in I { A[i] ~ Normal(a, sa); B[i] ~ Normal(b, sb); K[i] ~ Normal(k, sk); plate j in J {
          observed y[i, j] ~ Normal(A[i] - B[i] * max(j - K[i], 0), e)
        } }"""
    level, fall, turn = rng.normal([20, 2, 6], [3, 0.4, 1.2], (50, 1, 3)).transpose(2, 0, 1)
    y = rng.normal(level - fall * np.maximum(np.arange(12) - turn, 0), 1)
    return text, {"y": y}, {"a": 20, "b": 2, "k": 6, "sb": 0.4, "sk": 1.2, "e": 1}


def interaction(rng):
    text = """
        param b; param d; param e; param s
        plate n in N {
          f[n] ~ Normal(0, 1); g[n] ~ Normal(0, 1)
          observed u[n] : real[3] ~ Normal(f[n], s); observed v[n] : real[3] ~ Normal(g[n], s)
          observed y[n] ~ Normal(b * f[n] + d * f[n] * g[n], e)
        }"""
    f, g = rng.normal(size=(2, 400))
    u, v = (rng.normal(own[:, None], 0.6, (400, 3)) for own in (f, g))
    return text, {"u": u, "v": v, "y": rng.normal(0.5 * f + 0.7 * f * g, 0.5)}, {"b": 0.5, "d": 0.7, "e": 0.5}


def scaled_curve(rng):
    text = """
        param m : real[2]; param s; param a; param sa; param e
        plate i in I { w[i] : real[2] ~ Normal(m, s); A[i] ~ Normal(a, sa); plate j in J {
          input x[i, j] : real[2]; observed y[i, j] ~ Normal(A[i] * sigmoid(w[i] @ x[i, j]), e)
        } }"""
    x, w = rng.normal(size=(60, 15, 2)), rng.normal([1, -0.5], 0.3, (60, 1, 2))
    y = rng.normal(rng.normal(2, 0.4, (60, 1)) * expit((w * x).sum(axis=-1)), 0.1)
    return text, {"x": x, "y": y}, {"m": [1, -0.5], "s": 0.3, "a": 2, "sa": 0.4, "e": 0.1}


def population(rng):
    text = """
        param r; param K : positive; param s
        plate t in T {
          x[t] ~ Normal(6, 2) if t == 0 else Normal(x[t-1] + r * (1 - exp(x[t-1]) / K), s)
          observed y[t] ~ Poisson(0.1 * exp(x[t]))
        }"""
    x = [6.0]
    for _ in range(150):
        x.append(rng.normal(x[-1] + 0.8 * (1 - np.exp(x[-1]) / 1000), 0.2))
    return text, {"y": rng.poisson(0.1 * np.exp(x))}, {"r": 0.8, "K": 1000, "s": 0.2}


def outliers(rng):
    text = """
        param q; param e
        plate t in T {
          wild[t] ~ Bernoulli(0.05); x[t] ~ Normal(0, 3) if t == 0 else Normal(x[t-1], q)
          observed y[t] ~ Normal(x[t], 4 if wild[t] == 1 else e)
        }"""
    y = rng.normal(rng.normal(0, 0.2, 300).cumsum(), np.where(rng.random(300) < 0.05, 4, 0.4))
    return text, {"y": y}, {"q": 0.2, "e": 0.4}


@pytest.mark.parametrize("case", [growth, absorption, bend, interaction, scaled_curve, population, outliers])
def test_the_truth_is_within_three_standard_errors(case):
    text, data, truth = case(np.random.default_rng(0))
    fit = plates.parse(text).observe(**data).fit()
    for name, value in truth.items():
        assert (abs(fit.params[name] - np.array(value)) < 3 * fit.se[name]).all(), name


def test_a_fit_by_sampling_keeps_to_one_of_two_mirrored_modes():
    rng = np.random.default_rng(0)
    y = rng.random((150, 12)) < expit(
        rng.normal(1.5, 0.4, 12) * (rng.normal(size=(150, 1)) - rng.normal(size=12))
    )
    model = plates.parse("""
        param a; param s
        plate j in J { sharp[j] ~ Normal(a, s); hard[j] ~ Normal(0, 1) }
        plate i in I { able[i] ~ Normal(0, 1); plate j in J {
          observed y[i, j] ~ Bernoulli(sigmoid(sharp[j] * (able[i] - hard[j])))
        } }""")
    fit = model.observe(y=1 * y).fit(method="sampling")
    assert abs(fit.params["a"]) == pytest.approx(1.5, abs=0.5) and fit.se["a"] < 0.4
