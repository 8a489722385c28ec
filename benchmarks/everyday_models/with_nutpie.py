"""The same in PyMC, sampled by nutpie with its default warm-up: MODEL TABLE CHAINS DRAWS OUTPUT."""

import sys
import time

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt


def multilevel_logistic(t):
    a = pm.Normal("a", pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1), shape=200)
    logits = a[t["g"]] + pm.Normal("b1", 0, 2) * t["x1"] + pm.Normal("b2", 0, 2) * t["x2"]
    pm.Bernoulli("y", logit_p=logits, observed=t["y"])


def item_response(t):
    a = pm.LogNormal("a", 0, pm.HalfNormal("sigma_a", 1), shape=30)
    b = pm.Normal("b", pm.Normal("mu_b", 0, 2), pm.HalfNormal("sigma_b", 2), shape=30)
    pm.Bernoulli(
        "y", logit_p=a * (pm.Normal("theta", 0, 1, shape=500)[:, None] - b), observed=t["y"].reshape(500, 30)
    )


def crossed_poisson(t):
    u, v = (
        pm.Normal("u", 0, pm.HalfNormal("su", 1), shape=100),
        pm.Normal("v", 0, pm.HalfNormal("sv", 1), shape=50),
    )
    rates = pt.exp(pm.Normal("mu", 0, 2) + pm.Normal("b", 0, 1) * t["x"] + u[t["g"]] + v[t["h"]])
    pm.Poisson("y", rates, observed=t["y"])


def stochastic_volatility(t):
    mu, phi, sigma = pm.Normal("mu", 0, 2), pm.Uniform("phi", -1, 1), pm.HalfNormal("sigma", 1)
    first = pm.Normal.dist(mu, sigma / pt.sqrt(1 - phi**2))
    h = pm.AR("h", pt.stack([mu * (1 - phi), phi]), sigma, constant=True, init_dist=first, shape=500)
    pm.Normal("y", 0, pt.exp(h / 2), observed=t["y"])


def mixture(t):
    m = pm.Normal("m", 0, 5, shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    pm.NormalMixture(
        "y", pm.Dirichlet("w", np.full(3, 2.0)), m, pm.HalfNormal("s", 2, shape=3), observed=t["y"]
    )


def varying_slopes(t):
    sa, sb, rho = pm.HalfNormal("sa", 1), pm.HalfNormal("sb", 1), pm.Uniform("rho", -1, 1)
    factor = pt.stack([pt.stack([sa, 0]), pt.stack([rho * sb, sb * pt.sqrt(1 - rho**2)])])
    b = pm.MvNormal("b", pm.Normal("mu", 0, 2, shape=2), chol=factor, shape=(60, 2))[t["g"]]
    pm.NegativeBinomial(
        "y", mu=pt.exp(b[:, 0] + b[:, 1] * t["x"]), alpha=pm.Gamma("r", 2, 0.2), observed=t["y"]
    )


def softmax_regression(t):
    x = np.column_stack([t[f"x{d}"] for d in range(8)])
    logits = x @ pm.Normal("W", 0, 1, shape=(4, 8)).T + pm.Normal("c", 0, 2, shape=4)
    pm.Categorical("y", logit_p=logits, observed=t["y"])


def robust_trend(t):
    level = pm.GaussianRandomWalk(
        "level", 0, pm.HalfNormal("step", 0.5), init_dist=pm.Normal.dist(0, 2), shape=200
    )
    nu, noise = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("noise", 1)
    pm.StudentT("y", nu=nu, mu=level[t["day"]], sigma=noise, observed=t["y"])


def paired_comparisons(t):
    skill = pm.StudentT("skill", nu=5, sigma=pm.HalfNormal("spread", 2), shape=150)
    pm.Bernoulli(
        "won", logit_p=pm.Normal("edge", 0, 1) + skill[t["home"]] - skill[t["away"]], observed=t["won"]
    )


def nested_gamma(t):
    hospital = pm.Normal("hospital", pm.Normal("mu", 0, 3), pm.HalfNormal("between", 1), shape=20)
    ward = pm.Normal("ward", hospital[:, None], pm.HalfNormal("within", 1), shape=(20, 6))
    shape, logs = pm.Gamma("shape", 2, 0.2), ward[t["site"], t["unit"]] + pm.Normal("b", 0, 1) * t["x"]
    pm.Gamma("y", shape, shape / pt.exp(logs), observed=t["y"])


def growth_curves(t):
    size = pm.LogNormal("size", pm.Normal("top", 4, 2), pm.HalfNormal("top_sd", 0.5), shape=80)
    age = pm.Normal("age", pm.Normal("mid", 10, 5), pm.HalfNormal("mid_sd", 3), shape=80)
    curves = size[t["g"]] * pm.math.sigmoid((t["t"] - age[t["g"]]) / pm.LogNormal("width", 1, 1))
    pm.Normal("y", curves, pm.HalfNormal("noise", 10), observed=t["y"])


def main(case, path, chains, draws, output):
    with pm.Model() as model:
        globals()[case](np.genfromtxt(path, delimiter=",", names=True, dtype=None))
    compiled = nutpie.compile_pymc_model(model)
    begun = time.perf_counter()
    trace = nutpie.sample(compiled, draws=int(draws), chains=int(chains), seed=0, progress_bar=False)
    seconds = time.perf_counter() - begun
    np.savez(
        output, seconds=seconds, **{own.name: trace.posterior[own.name].to_numpy() for own in model.free_RVs}
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
