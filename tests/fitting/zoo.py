"""Small models of many shapes with simulated data: name -> (text, sizes, data), and whether EM is closed."""

import numpy as np

import plates
from tests.fitting import models

rng = np.random.default_rng(0)
N = 120
z = rng.integers(2, size=N)
u, v = rng.normal(size=(2, N))
group = rng.integers(4, size=N)
points = rng.normal(size=(N, 3)) @ rng.normal(size=(3, 3)) + 5 * z[:, None]
factors = rng.normal(size=(N, 1)) @ rng.normal(size=(1, 4)) * 2 + rng.normal(size=(N, 4)) + 3
sticky = np.cumsum(rng.random(N) < 0.1) % 2
drift = np.array([0.8 ** np.arange(t, -1, -1) @ u[: t + 1] for t in range(N)])
ratings = np.where(rng.random((N, 4)) < 0.8, z[:, None], 1 - z[:, None])
chances = 1 / (1 + np.exp(-1 - 2 * u + v))


def blanked(array, share=0.2):
    return np.where(rng.random(array.shape) < share, np.nan, array)


def rows(params, *body):
    return "\n".join([params, "plate n in N {", *body, "}"])


def mixture(params, law, kind=""):
    head = f"const K = 2; param pi : simplex[K]; {params}"
    return rows(head, "z[n] ~ Categorical(pi)", f"observed x[n] {kind} ~ {law}")


def regression(params, law):
    return rows(params, "input u[n] : real", "input v[n] : real", f"observed x[n] ~ {law}")


def with_inputs(x):
    return {"u": u, "v": v, "x": x}


TABLES = """
a : {0, 1} ~ table()
b : {0, 1} ~ table(a)
c : {0, 1} ~ table(a, b, prior=1)
"""
STATE_SPACE = """
param a : real; param C : real[D]; param R : cov[D]; param m : real[D]
plate t in T {
  s[t] ~ Normal(0, 1) if t == 0 else Normal(a * s[t-1], 1)
  observed x[t] ~ MvNormal(C * s[t] + m, R)
}
"""
STATIONARY = """
param a : unit; param q : positive; param r : positive; param m : real
plate t in T {
  s[t] ~ Normal(m, q / sqrt(1 - a^2)) if t == 0 else Normal(m + a * (s[t-1] - m), q)
  observed x[t] ~ Normal(s[t], r)
}
"""
CRF = """
param w : real[2]; param stay : real
plate s in S { plate t in T {
  input u[s, t] : real
  observed var y[s, t] : {0, 1}
  factor own[s, t] = exp(y[s, t] * (w[0] + w[1] * u[s, t]))
  factor link[s, t] = 1 if t == 0 else exp(stay * (y[s, t] == y[s, t-1]))
} }
"""
FIELD = """
param J : real[3]; param t : positive
var a, b, c : {0, 1}
factor ab = exp(J[0] * (a == b))
factor bc = exp(J[1] * (b == c) + J[2] * c)
factor ac = t if a == c else 1
"""
SWITCHING = """
param A : simplex[2, 2]; param b : real[2]; param m : real[2]; param s : positive
plate t in T {
  z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Normal(0, 5) if t == 0 else Normal(m[z[t]] + b[z[t]] * x[t-1], s)
}
"""
MIXED = """
param m : real; param b : real; param tau : positive; param s : positive
plate j in J { a[j] ~ Normal(m, tau) }
plate n in N {
  input g[n] : index[J]; input u[n] : real
  observed x[n] ~ Normal(a[g[n]] + b * u[n], s)
}
"""
RATERS = """
const K = 2; param pi : simplex[K]; param theta : simplex[J, K, K]
plate i in I {
  z[i] ~ Categorical(pi)
  plate j in J { observed x[i, j] ~ Categorical(theta[j, z[i]]) }
}
"""
SMOOTHING = """
param a : unit; param s : positive
plate t in T {
  let m[t] = 0 if t == 0 else a * x[t-1] + (1 - a) * m[t-1]
  observed x[t] ~ Normal(m[t], s)
}
"""
network = {"a": blanked(ratings[:, 0]), "b": blanked(ratings[:, 1]), "c": blanked(ratings[:, 2])}
VECTORS = "param mu : real[K, D]; "

CLOSED = {
    "tied": (mixture(VECTORS + "param S : cov[D]", "MvNormal(mu[z[n]], S)"), {"x": points}),
    "diagonal": (
        mixture(VECTORS + "param s : positive[K, D]", "Normal(mu[z[n]], s[z[n]])"),
        {"x": blanked(points)},
    ),
    "diag": (
        mixture(VECTORS + "param s : positive[K, D]", "MvNormal(mu[z[n]], diag(s[z[n]]))"),
        {"x": points},
    ),
    "spherical": (
        mixture(VECTORS + "param s : positive[K]", "MvNormal(mu[z[n]], s[z[n]]^2 * eye(D))"),
        {"x": points},
    ),
    "precisions": (mixture(VECTORS + "param L : cov[D]", "MvNormal(mu[z[n]], precision=L)"), {"x": points}),
    "full with blanks": ("const K = 2" + models.MIXTURE, {"x": blanked(points, 0.1)}),
    "shared mean": (
        mixture("param m : real; param s : positive[K]", "Normal(m, s[z[n]])"),
        {"x": u * (1 + 9 * z)},
    ),
    "poissons": (mixture("param r : positive[K]", "Poisson(r[z[n]])"), {"x": rng.poisson(2 + 8 * z)}),
    "exponentials": (
        mixture("param r : positive[K]", "Exponential(1 / r[z[n]])"),
        {"x": rng.exponential(1 + 20 * z)},
    ),
    "binomials": (
        mixture("param p : unit[K]", "Binomial(10, p[z[n]])"),
        {"x": rng.binomial(10, 0.2 + 0.6 * z)},
    ),
    "lognormals": (
        mixture("param m : real[K]; param s : positive", "LogNormal(m[z[n]], s)"),
        {"x": np.exp(u + 5 * z)},
    ),
    "multinomials": (
        mixture("param p : simplex[K, D]", "Multinomial(9, p[z[n]])"),
        {"x": rng.multinomial(9, np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])[z])},
    ),
    "zero-inflated": (
        rows(
            "param p : unit; param r : positive",
            "z[n] ~ Bernoulli(p)",
            "observed x[n] ~ Poisson(r if z[n] == 1 else 0)",
        ),
        {"x": rng.poisson(3 * z)},
    ),
    "outliers": (
        rows(
            "param p; param m; param s",
            "z[n] ~ Bernoulli(p)",
            "observed x[n] ~ Uniform(-30, 30) if z[n] == 1 else Normal(m, s)",
        ),
        {"x": np.where(z, 8 * v, u)},
    ),
    "regressions": (
        mixture(
            "param a : real[K]; param b : real[K]; param s : positive[K]",
            "Normal(a[z[n]] + b[z[n]] * u[n], s[z[n]])",
        )
        + "\nplate n in N { input u[n] : real }",
        {"u": u, "x": (4 * z - 2) * u + 0.3 * v},
    ),
    "interaction": (
        regression(
            "param b : real[3]; param s : positive", "Normal(b[0] + b[1] * u[n] * v[n] - b[2] * u[n]^2, s)"
        ),
        with_inputs(drift),
    ),
    "weighted": (
        regression("param b : real; param s : positive", "Normal(b * u[n], s * exp(v[n]))"),
        with_inputs(drift),
    ),
    "exposure": (
        regression("param r : positive", "Poisson(r * exp(u[n]))"),
        with_inputs(rng.poisson(3 * np.exp(u))),
    ),
    "fixed effects": (
        rows(
            "param a : real[J]; param m : real; param s : positive",
            "input g[n] : index[J]",
            "observed x[n] ~ Normal(m + a[g[n]], s)",
        ),
        {"g": group, "x": group + u},
    ),
    "known classes": (
        rows(
            "param mu : real[J, D]\nplate j in J { param S[j] : cov[D] }",
            "input g[n] : index[J]",
            "observed x[n] ~ MvNormal(mu[g[n]], S[g[n]])",
        ),
        {"g": group, "x": points},
    ),
    "priors": (
        mixture(
            "param m : real[K] ~ Normal(1, 2); param s : positive ~ HalfNormal(0.5)", "Normal(m[z[n]], s)"
        ).replace("simplex[K]", "simplex[K] ~ Dirichlet(5)"),
        {"x": u + 5 * z},
    ),
    "conjugate priors": (
        rows(
            "param m : real[3] ~ MvNormal(zeros(3), eye(3)); param S : cov[3] ~ InverseWishart(5, eye(3))",
            "observed x[n] ~ MvNormal(m, S)",
        ),
        {"x": points},
    ),
    "factor analysis": ("const K = 1" + models.FACTOR_ANALYSIS, {"x": factors}),
    "ppca with blanks": ("const K = 2" + models.PPCA, {"x": blanked(factors)}),
    "mixture of ppca": (
        mixture(VECTORS + "param W : real[K, D]; param s : positive", "Normal(W[z[n]] * f[n] + mu[z[n]], s)")
        + "\nplate n in N { f[n] ~ Normal(0, 1) }",
        {"x": factors + 9 * z[:, None] * [1, -1, 1, -1]},
    ),
    "state space": (STATE_SPACE, {"x": drift[:, None] * [1, 2, -1] + rng.normal(size=(N, 3))}),
    "switching": (SWITCHING, {"x": 4 * sticky + 0.5 * drift}),
    "random effects": (MIXED, {"g": group, "u": u, "x": group + 2 * u + v}),
    "raters": (RATERS, {"x": blanked(ratings)}),
    "tables": (TABLES, network),
}

NUMERICAL = {
    "logistic": (
        regression("param b : real[3]", "Bernoulli(sigmoid(b @ [1, u[n], v[n]]))"),
        with_inputs(rng.random(N) < chances),
    ),
    "softmax": (
        regression("param W : real[4, 2] ~ Normal(0, 3)", "Categorical(softmax(W @ [u[n], v[n]]))"),
        with_inputs(group),
    ),
    "gammas": (
        mixture("param a : positive[K]; param b : positive[K]", "Gamma(a[z[n]], b[z[n]])"),
        {"x": rng.gamma(3 + 40 * z)},
    ),
    "students": (
        mixture("param m : real[K]; param s : positive", "StudentT(4, m[z[n]], s)"),
        {"x": 1e4 + u / 2 + 6 * z},
    ),
    "curve": (
        regression("param a; param b; param s : positive ~ LogNormal(0, 1)", "Normal(a * tanh(b * u[n]), s)"),
        with_inputs(np.tanh(u) * 3 + v / 4),
    ),
    "genotypes": (
        rows("param p : unit", "observed x[n] ~ Categorical([p^2, 2 * p * (1 - p), (1 - p)^2])"),
        {"x": rng.binomial(2, 0.3, N)},
    ),
    "low rank": (
        rows(
            "param w : real[4]; param m : real[4]; param s : positive",
            "observed x[n] ~ MvNormal(m, transpose([w]) @ [w] + s * eye(4))",
        ),
        {"x": factors},
    ),
    "beta-binomial": (
        rows(
            "param a : positive; param b : positive",
            "p[n] ~ Beta(a, b)",
            "observed x[n] ~ Binomial(20, p[n])",
        ),
        {"x": rng.binomial(20, rng.beta(2, 5, N))},
    ),
    "stationary": (STATIONARY, {"x": 3 + drift + v / 2}),
    "smoothing": (SMOOTHING, {"x": drift[:33]}),
    "crf": (CRF, {"u": (sticky + u).reshape(6, -1), "y": sticky.reshape(6, -1)}),
    "field": (FIELD, network),
}


def model(name):
    text, data = (CLOSED | NUMERICAL)[name]
    return plates.parse(text).observe(**data)
