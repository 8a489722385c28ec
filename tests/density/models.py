"""Models that between them sum out every kind of unknown, with the names that are held."""

import numpy as np

import plates
from plates.density.density import Density

RNG = np.random.default_rng(0)
REALS, COUNTS, FLAGS = RNG.normal(size=12), RNG.poisson(3, 12), RNG.integers(2, size=12)
GROUPS, PAIRS = np.arange(12) % 3, RNG.normal(size=(12, 2))

MODELS = {
    "nothing summed": (
        """a ~ Normal(0, 1); s ~ HalfCauchy(1); plate j in J { u[j] ~ StudentT(4, a, s) }
        plate n in N { input g[n] : index[J]; observed y[n] ~ Bernoulli(sigmoid(u[g[n]])) }""",
        {"g": GROUPS, "y": FLAGS},
        "a s u",
    ),
    "a mixture": (
        """w : simplex[3] ~ Dirichlet(2); plate k in 3 { m[k] ~ Normal(0, 2); s[k] ~ LogNormal(0, 1) }
        plate n in N { z[n] ~ Categorical(w); observed y[n] ~ Normal(m[z[n]], s[z[n]]) }""",
        {"y": REALS},
        "w m s",
    ),
    "nested switches, one partly known": (
        """p ~ Beta(2, 2); r ~ Gamma(2, 1); top ~ Bernoulli(p)
        plate j in J { observed c[j] ~ Bernoulli(p if top == 1 else 0.3) }
        plate n in N { input g[n] : index[J]; z[n] ~ Bernoulli(p^2)
          observed y[n] ~ Poisson(r + c[g[n]] + 2 * z[n]) }""",
        {"g": GROUPS, "y": COUNTS, "c": [1, None, None]},
        "p r",
    ),
    "a hidden chain": (
        """A : simplex[2, 2] ~ Dirichlet(2); r : positive[2] ~ Gamma(2, 1)
        plate t in T { z[t] ~ Categorical([0.4, 0.6]) if t == 0 else Categorical(A[z[t-1]])
          observed y[t] ~ Poisson(r[z[t]]) }""",
        {"y": COUNTS},
        "A r",
    ),
    "several chains whose steps differ": (
        """b ~ Normal(0, 1); p ~ Uniform(0, 1)
        plate i in I { plate t in T { input x[i, t] : real
          z[i, t] ~ Bernoulli(1) if t == 0 else Bernoulli(z[i, t-1] * sigmoid(b * x[i, t]))
          observed y[i, t] ~ Bernoulli(p * z[i, t]) } }""",
        {"y": FLAGS.reshape(3, 4), "x": REALS.reshape(3, 4)},
        "b p",
    ),
    "a chain that looks two steps back": (
        """p : unit[2, 2] ~ Beta(2, 2)
        plate t in T { z[t] ~ Bernoulli(0.5) if t < 2 else Bernoulli(p[z[t-2], z[t-1]])
          observed y[t] ~ Normal(z[t], 1) }""",
        {"y": REALS},
        "p",
    ),
    "Gaussian effects": (
        """tau ~ HalfNormal(1); s ~ HalfNormal(1); c ~ Laplace(0, 1); m ~ Normal(c, 3)
          plate j in J { u[j] ~ Normal(m, tau) }
        plate n in N { input g[n] : index[J]; observed y[n] ~ Normal(c * u[g[n]] + c^2, s) }""",
        {"g": GROUPS, "y": REALS},
        "tau s c",
    ),
    "a Gaussian chain of vectors": (
        """phi ~ Uniform(-1, 1); Q : cov[2] ~ Wishart(4, eye(2))
        plate t in T { h[t] : real[2] ~ Normal(0, 1) if t == 0 else MvNormal(phi * h[t-1], Q)
          observed y[t] : real[2] ~ Normal(h[t], 1) }""",
        {"y": PAIRS},
        "phi Q",
    ),
    "a mixture of factor models": (
        """W : real[2, 2] ~ Laplace(0, 1); p ~ Beta(2, 2)
        plate n in N { z[n] ~ Bernoulli(p); f[n] ~ Normal(0, 1)
          observed y[n] : real[2] ~ Normal(W[z[n]] * f[n], 1) }""",
        {"y": PAIRS},
        "W p",
    ),
    "conjugate rates and chances": (
        """a ~ HalfNormal(2); b ~ HalfNormal(2)
        plate n in N { r[n] ~ Gamma(a, b); observed y[n] ~ Poisson(a * r[n])
          p[n] ~ Beta(a, b); observed k[n] ~ NegativeBinomial(b, p[n]) }""",
        {"y": COUNTS, "k": COUNTS[::-1]},
        "a b",
    ),
    "conjugate proportions": (
        """a : positive[3] ~ HalfNormal(2); p ~ Dirichlet(a); plate n in N { observed y[n] ~ Categorical(p) }""",
        {"y": GROUPS},
        "a",
    ),
    "a mean and a precision": (
        """c ~ Laplace(0, 1); k ~ HalfNormal(1); L : cov[2] ~ Wishart(3 + k, k * eye(2))
        m ~ MvNormal([c, 0], precision=k * L); plate n in N { observed y[n] ~ MvNormal(m, precision=L) }""",
        {"y": PAIRS},
        "c k",
    ),
    "a change point": (
        """s ~ HalfNormal(1); r ~ HalfNormal(3); tau ~ DiscreteUniform(0, T - 1); m ~ Normal(0, 1)
        plate t in T { observed y[t] ~ Normal(m if t < tau else 0, s)
          observed k[t] ~ Poisson(r if t < tau else 2) }""",
        {"y": REALS, "k": COUNTS},
        "s r",
    ),
    "an affine recursion": (
        """a ~ HalfNormal(1); b ~ Uniform(0, 1); c ~ Uniform(0, 1 - b)
        plate t in T { let v[t] = 1 if t < 2 else a + c * y[t-1]^2 + b * v[t-1] + c * w[t-2]; let w[t] = v[t] / 2
          observed y[t] ~ Normal(0, sqrt(v[t])) }""",
        {"y": REALS},
        "a b c",
    ),
    "a recursion that is not affine": (
        """r ~ HalfNormal(1); plate t in T { let v[t] = 0.1 if t == 0 else tanh(r * v[t-1]) + 0.1
          observed y[t] ~ Normal(v[t], 1) }""",
        {"y": REALS},
        "r",
    ),
    "a Gaussian process": (
        """l ~ LogNormal(0, 1); const x : real[3] = [0, 1, 3]; plate i in 3 { let K[i] = exp(-(x[i] - x)^2 / l) }
        f : real[3] ~ MvNormal(zeros(3), K); plate n in N { input g[n] : index[3]
          observed y[n] ~ Poisson(exp(f[g[n]])) }""",
        {"y": COUNTS, "g": GROUPS},
        "l f",
    ),
    "a regression on many rows": (
        """c ~ Laplace(0, 1); b : real[2] ~ Normal(0, 1); s ~ HalfCauchy(1)
        plate n in N { input x[n] : real[2]; observed y[n] ~ Normal(c + x[n] @ b, s) }""",
        {"y": 1e3 + RNG.normal(size=600), "x": 1e3 + RNG.normal(size=(600, 2))},
        "c b s",
    ),
}
MODELS["the same with the slopes summed out"] = (*MODELS["a regression on many rows"][:2], "c s")


def density_named(name):
    text, data, held = MODELS[name]
    return Density(plates.parse(text).observe(**data)._compiled.problem(), held.split())
