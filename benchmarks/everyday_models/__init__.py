"""Everyday models with no closed form, written the natural way, each with a simulated table."""

import numpy as np
import pandas as pd


def _flips(rng, logits):
    return (rng.logistic(size=np.shape(logits)) < logits) * 1


def multilevel_logistic(rng):
    text = """
    mu ~ Normal(0, 2); tau ~ HalfNormal(1); b1 ~ Normal(0, 2); b2 ~ Normal(0, 2)
    plate j in J { a[j] ~ Normal(mu, tau) }
    plate n in N {
      input g[n] : index[J]; input x1[n] : real; input x2[n] : real
      observed y[n] ~ Bernoulli(sigmoid(a[g[n]] + b1 * x1[n] + b2 * x2[n]))
    }"""
    g, (x1, x2) = rng.integers(200, size=10_000), rng.normal(size=(2, 10_000))
    return text, {"g": g, "x1": x1, "x2": x2, "y": _flips(rng, rng.normal(-0.5, 0.8, 200)[g] + x1 - x2 / 2)}


def item_response(rng):
    text = """
    mu_b ~ Normal(0, 2); sigma_b ~ HalfNormal(2); sigma_a ~ HalfNormal(1)
    plate i in I { a[i] ~ LogNormal(0, sigma_a); b[i] ~ Normal(mu_b, sigma_b) }
    plate p in P {
      theta[p] ~ Normal(0, 1)
      plate i in I { observed y[p, i] ~ Bernoulli(sigmoid(a[i] * (theta[p] - b[i]))) }
    }"""
    p, i = np.divmod(np.arange(500 * 30), 30)
    logits = rng.lognormal(0, 0.3, 30)[i] * (rng.normal(size=500)[p] - rng.normal(size=30)[i])
    return text, {"p": p, "i": i, "y": _flips(rng, logits)}


def crossed_poisson(rng):
    text = """
    mu ~ Normal(0, 2); b ~ Normal(0, 1); su ~ HalfNormal(1); sv ~ HalfNormal(1)
    plate j in J { u[j] ~ Normal(0, su) }
    plate k in K { v[k] ~ Normal(0, sv) }
    plate n in N {
      input g[n] : index[J]; input h[n] : index[K]; input x[n] : real
      observed y[n] ~ Poisson(exp(mu + b * x[n] + u[g[n]] + v[h[n]]))
    }"""
    g, h, x = rng.integers(100, size=5000), rng.integers(50, size=5000), rng.normal(size=5000)
    rates = np.exp(0.5 + 0.3 * x + rng.normal(0, 0.5, 100)[g] + rng.normal(0, 0.3, 50)[h])
    return text, {"g": g, "h": h, "x": x, "y": rng.poisson(rates)}


def stochastic_volatility(rng):
    text = """
    mu ~ Normal(0, 2); phi ~ Uniform(-1, 1); sigma ~ HalfNormal(1)
    plate t in T {
      h[t] ~ Normal(mu, sigma / sqrt(1 - phi^2)) if t == 0 else Normal(mu + phi * (h[t-1] - mu), sigma)
      observed y[t] ~ Normal(0, exp(h[t] / 2))
    }"""
    h = rng.normal(0, 0.25, 500)
    for t in range(1, 500):
        h[t] += 0.95 * h[t - 1]
    return text, {"y": rng.normal(0, np.exp((h - 1) / 2))}


def mixture(rng):
    text = """
    w : simplex[3] ~ Dirichlet(2)
    plate k in 3 { m[k] ~ Normal(0, 5); s[k] ~ HalfNormal(2) }
    plate n in N { z[n] ~ Categorical(w); observed y[n] ~ Normal(m[z[n]], s[z[n]]) }"""
    z = rng.choice(3, 10_000, p=[0.5, 0.3, 0.2])
    return text, {"y": rng.normal(np.array([-3, 0, 4])[z], np.array([1, 0.7, 1.5])[z])}


def varying_slopes(rng):
    text = """
    mu : real[2] ~ Normal(0, 2); sa ~ HalfNormal(1); sb ~ HalfNormal(1); rho ~ Uniform(-1, 1); r ~ Gamma(2, 0.2)
    plate j in J { b[j] : real[2] ~ MvNormal(mu, [[sa^2, rho * sa * sb], [rho * sa * sb, sb^2]]) }
    plate n in N {
      input g[n] : index[J]; input x[n] : real
      observed y[n] ~ NegativeBinomial(r, r / (r + exp(b[g[n]][0] + b[g[n]][1] * x[n])))
    }"""
    g, x = rng.integers(60, size=3000), rng.normal(size=3000)
    b = rng.multivariate_normal([1, 0.4], [[0.36, 0.08], [0.08, 0.09]], 60)[g]
    return text, {"g": g, "x": x, "y": rng.negative_binomial(4, 4 / (4 + np.exp(b[:, 0] + b[:, 1] * x)))}


def softmax_regression(rng):
    text = """
    W : real[4, 8] ~ Normal(0, 1); c : real[4] ~ Normal(0, 2)
    plate n in N { input x[n] : real[8]; observed y[n] ~ Categorical(softmax(c + W @ x[n])) }"""
    x = rng.normal(size=(3000, 8)) + rng.normal(size=(3000, 1))
    y = np.argmax(x @ rng.normal(0, 0.5, (8, 4)) + rng.gumbel(size=(3000, 4)), axis=1)
    return text, {**{f"x[{d}]": x[:, d] for d in range(8)}, "y": y}


def robust_trend(rng):
    text = """
    step ~ HalfNormal(0.5); noise ~ HalfNormal(1); nu ~ Gamma(2, 0.1)
    plate t in T { level[t] ~ Normal(0, 2) if t == 0 else Normal(level[t-1], step) }
    plate n in N { input day[n] : index[T]; observed y[n] ~ StudentT(nu, level[day[n]], noise) }"""
    day = np.repeat(np.arange(200), 10)
    return text, {"day": day, "y": rng.normal(0, 0.15, 200).cumsum()[day] + 0.8 * rng.standard_t(4, 2000)}


def paired_comparisons(rng):
    text = """
    spread ~ HalfNormal(2); edge ~ Normal(0, 1)
    plate p in P { skill[p] ~ StudentT(5, 0, spread) }
    plate n in N {
      input home[n] : index[P]; input away[n] : index[P]
      observed won[n] ~ Bernoulli(sigmoid(edge + skill[home[n]] - skill[away[n]]))
    }"""
    home, skill = rng.integers(150, size=6000), rng.standard_t(5, 150)
    away = (home + rng.integers(1, 150, 6000)) % 150
    return text, {"home": home, "away": away, "won": _flips(rng, 0.3 + skill[home] - skill[away])}


def nested_gamma(rng):
    text = """
    mu ~ Normal(0, 3); b ~ Normal(0, 1); shape ~ Gamma(2, 0.2); between ~ HalfNormal(1); within ~ HalfNormal(1)
    plate h in 20 {
      hospital[h] ~ Normal(mu, between)
      plate w in 6 { ward[h, w] ~ Normal(hospital[h], within) }
    }
    plate n in N {
      input site[n] : index[20]; input unit[n] : index[6]; input x[n] : real
      observed y[n] ~ Gamma(shape, shape / exp(ward[site[n], unit[n]] + b * x[n]))
    }"""
    site, unit, x = rng.integers(20, size=4000), rng.integers(6, size=4000), rng.normal(size=4000)
    wards = rng.normal(rng.normal(2, 0.4, (20, 1)), 0.25, (20, 6))
    return text, {
        "site": site,
        "unit": unit,
        "x": x,
        "y": rng.gamma(3, np.exp(wards[site, unit] + 0.2 * x) / 3),
    }


def growth_curves(rng):
    text = """
    top ~ Normal(4, 2); top_sd ~ HalfNormal(0.5); mid ~ Normal(10, 5); mid_sd ~ HalfNormal(3)
    width ~ LogNormal(1, 1); noise ~ HalfNormal(10)
    plate j in J { size[j] ~ LogNormal(top, top_sd); age[j] ~ Normal(mid, mid_sd) }
    plate n in N {
      input g[n] : index[J]; input t[n] : real
      observed y[n] ~ Normal(size[g[n]] / (1 + exp((age[g[n]] - t[n]) / width)), noise)
    }"""
    g, t = np.repeat(np.arange(80), 25), np.tile(np.arange(25.0), 80)
    curves = rng.lognormal(4.5, 0.2, 80)[g] / (1 + np.exp((rng.normal(11, 2, 80)[g] - t) / 2.5))
    return text, {"g": g, "t": t, "y": rng.normal(curves, 5)}


MODELS = {
    own.__name__: own
    for own in (
        *(multilevel_logistic, item_response, crossed_poisson, stochastic_volatility, mixture),
        *(varying_slopes, softmax_regression, robust_trend, paired_comparisons, nested_gamma, growth_curves),
    )
}


def write(name, folder):
    """Its model file and its table."""
    text, columns = MODELS[name](np.random.default_rng(0))
    (folder / "model.plate").write_text(text, encoding="utf-8")
    pd.DataFrame(columns).to_csv(folder / "data.csv", index=False)
