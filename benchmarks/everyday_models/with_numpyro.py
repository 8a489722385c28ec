"""The everyday models in NumPyro, as a process of its own: MODEL TABLE CHAINS DRAWS OUTPUT.

Each is in the form that its manual advises: non-centred where the data is weak, and with finite variables summed out.
"""

import sys
import time

import numpy as np
import numpyro

numpyro.set_host_device_count(int(sys.argv[3]))

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpyro.distributions as dist  # noqa: E402
from numpyro import deterministic, sample  # noqa: E402
from numpyro.infer import MCMC, NUTS  # noqa: E402


def normal(name, mean, sd, *shape):
    return sample(name, dist.Normal(mean, sd).expand(shape))


def multilevel_logistic(t):
    a = normal("a", normal("mu", 0, 2), sample("tau", dist.HalfNormal(1)), 200)
    logits = a[t["g"]] + normal("b1", 0, 2) * t["x1"] + normal("b2", 0, 2) * t["x2"]
    sample("y", dist.Bernoulli(logits=logits), obs=t["y"])


def item_response(t):
    a = sample("a", dist.LogNormal(0, sample("sigma_a", dist.HalfNormal(1))).expand([30]))
    b = normal("b", normal("mu_b", 0, 2), sample("sigma_b", dist.HalfNormal(2)), 30)
    sample(
        "y", dist.Bernoulli(logits=a * (normal("theta", 0, 1, 500)[:, None] - b)), obs=t["y"].reshape(500, 30)
    )


def crossed_poisson(t):
    u = normal("u", 0, sample("su", dist.HalfNormal(1)), 100)
    v = normal("v", 0, sample("sv", dist.HalfNormal(1)), 50)
    rates = jnp.exp(normal("mu", 0, 2) + normal("b", 0, 1) * t["x"] + u[t["g"]] + v[t["h"]])
    sample("y", dist.Poisson(rates), obs=t["y"])


def stochastic_volatility(t):
    mu, phi, sigma = (
        normal("mu", 0, 2),
        sample("phi", dist.Uniform(-1, 1)),
        sample("sigma", dist.HalfNormal(1)),
    )
    shocks = sigma * normal("_shocks", 0, 1, 500).at[0].divide(jnp.sqrt(1 - phi**2))
    h = deterministic("h", mu + jax.lax.scan(lambda last, shock: (phi * last + shock,) * 2, 0.0, shocks)[1])
    sample("y", dist.Normal(0, jnp.exp(h / 2)), obs=t["y"])


def mixture(t):
    m = sample("m", dist.ImproperUniform(dist.constraints.ordered_vector, (), (3,)))
    numpyro.factor("_prior", dist.Normal(0, 5).log_prob(m).sum())
    w, s = sample("w", dist.Dirichlet(jnp.full(3, 2.0))), sample("s", dist.HalfNormal(2).expand([3]))
    sample("y", dist.MixtureSameFamily(dist.Categorical(w), dist.Normal(m, s)), obs=t["y"])


def varying_slopes(t):
    sa, sb = sample("sa", dist.HalfNormal(1)), sample("sb", dist.HalfNormal(1))
    rho, r = sample("rho", dist.Uniform(-1, 1)), sample("r", dist.Gamma(2, 0.2))
    factor = jnp.array([[sa, 0], [rho * sb, sb * jnp.sqrt(1 - rho**2)]])
    b = sample("b", dist.MultivariateNormal(normal("mu", 0, 2, 2), scale_tril=factor).expand([60]))[t["g"]]
    sample("y", dist.NegativeBinomial2(jnp.exp(b[:, 0] + b[:, 1] * t["x"]), r), obs=t["y"])


def softmax_regression(t):
    x = np.column_stack([t[f"x{d}"] for d in range(8)])
    sample("y", dist.Categorical(logits=x @ normal("W", 0, 1, 4, 8).T + normal("c", 0, 2, 4)), obs=t["y"])


def robust_trend(t):
    steps = normal("_steps", 0, 1, 200) * jnp.full(200, sample("step", dist.HalfNormal(0.5))).at[0].set(2.0)
    level, nu = deterministic("level", jnp.cumsum(steps)), sample("nu", dist.Gamma(2, 0.1))
    sample("y", dist.StudentT(nu, level[t["day"]], sample("noise", dist.HalfNormal(1))), obs=t["y"])


def paired_comparisons(t):
    skill = sample("skill", dist.StudentT(5, 0, sample("spread", dist.HalfNormal(2))).expand([150]))
    sample(
        "won", dist.Bernoulli(logits=normal("edge", 0, 1) + skill[t["home"]] - skill[t["away"]]), obs=t["won"]
    )


def nested_gamma(t):
    hospital = normal("hospital", normal("mu", 0, 3), sample("between", dist.HalfNormal(1)), 20)
    ward = normal("ward", hospital[:, None], sample("within", dist.HalfNormal(1)), 20, 6)
    shape, logs = sample("shape", dist.Gamma(2, 0.2)), ward[t["site"], t["unit"]] + normal("b", 0, 1) * t["x"]
    sample("y", dist.Gamma(shape, shape / jnp.exp(logs)), obs=t["y"])


def growth_curves(t):
    size = sample(
        "size", dist.LogNormal(normal("top", 4, 2), sample("top_sd", dist.HalfNormal(0.5))).expand([80])
    )
    age = normal("age", normal("mid", 10, 5), sample("mid_sd", dist.HalfNormal(3)), 80)
    curves = size[t["g"]] * jax.nn.sigmoid((t["t"] - age[t["g"]]) / sample("width", dist.LogNormal(1, 1)))
    sample("y", dist.Normal(curves, sample("noise", dist.HalfNormal(10))), obs=t["y"])


def main(case, path, chains, draws, output):
    table = np.genfromtxt(path, delimiter=",", names=True, dtype=None)
    kernel = NUTS(lambda: globals()[case](table))
    mcmc = MCMC(kernel, num_warmup=500, num_samples=int(draws), num_chains=int(chains), progress_bar=False)
    begun = time.perf_counter()
    mcmc.run(jax.random.PRNGKey(0))
    found = {
        name: np.asarray(own) for name, own in mcmc.get_samples(group_by_chain=True).items() if name[0] != "_"
    }
    np.savez(output, seconds=time.perf_counter() - begun, **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
