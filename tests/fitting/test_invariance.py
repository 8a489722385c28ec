"""A fit of a random model is the same when its data is mirrored, shifted, rescaled or reordered, or it is reloaded."""

import numpy as np
import pytest
from scipy import special, stats

import plates
from tests.fitting import models, zoo

SEEDS = range(2)
N = 80


def with_input(params, law):
    return zoo.rows(params, "input x[n] : real", f"observed y[n] ~ {law}")


def noisy(params, mean, curve):
    """Each generator gives the model's text, its data, and the log likelihood at the truth."""

    def generate(rng):
        x = rng.uniform(0.1, 5, N)
        truth = curve(x, *rng.uniform(0.6, 1.8, 3))
        sd = truth.std() * 10 ** rng.uniform(-2.5, -0.7)
        y = rng.normal(truth, sd)
        text = with_input("; ".join(f"param {name}" for name in [*params, "s"]), f"Normal({mean}, s)")
        return text, {"x": x, "y": y}, stats.norm.logpdf(y, truth, sd).sum()

    return generate


def linear(params, law, peer):
    def generate(rng):
        x = rng.normal(size=N)
        truth = peer(rng.uniform(-1, 1) + rng.uniform(-1, 1) * x)
        y = truth.rvs(random_state=rng)
        log = truth.logpmf(y) if hasattr(truth.dist, "logpmf") else truth.logpdf(y)
        return (
            with_input("param a; param b" + params, law.format("a + b * x[n]")),
            {"x": x, "y": y},
            log.sum(),
        )

    return generate


def mixture(rng):
    means, sds = np.cumsum(rng.uniform(4, 7, 3)), rng.uniform(0.6, 1.2, 3)
    y = rng.normal(means, sds, (N // 2, 3)).ravel()
    text = "const K = 3" + models.SCALAR_MIXTURE.replace("x[n]", "y[n]")
    return text, {"y": y}, np.log(stats.norm.pdf(y[:, None], means, sds).mean(axis=1)).sum()


def two_lines(rng):
    x, slopes = rng.normal(size=N), rng.uniform(1, 2, 2) * [1, -1]
    y = rng.normal(slopes[rng.integers(2, size=N)] * x, 0.2)
    text = zoo.rows(
        "param pi : simplex[2]; param a : real[2]; param b : real[2]; param s",
        "input x[n] : real; z[n] ~ Categorical(pi)",
        "observed y[n] ~ Normal(a[z[n]] + b[z[n]] * x[n], s)",
    )
    return (
        text,
        {"x": x, "y": y},
        np.log(stats.norm.pdf(y[:, None], slopes * x[:, None], 0.2).mean(axis=1)).sum(),
    )


def chain(rng):
    states, gap = np.cumsum(rng.random(N) < 0.15) % 2, rng.uniform(3, 5)
    y = rng.normal(gap * states)
    text = """param A : simplex[2, 2]; param m : real[2]; param s : positive[2]
    plate t in T {
      z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical(A[z[t-1]])
      observed y[t] ~ Normal(m[z[t]], s[z[t]])
    }"""
    path = np.log(np.where(np.diff(states), 0.15, 0.85)).sum() + np.log(0.5)
    return text, {"y": y}, path + stats.norm.logpdf(y, gap * states).sum()


# For each of x and y, what the model can absorb: Mirroring, a Shift, new Units, or 1 - y (Complement).
KINDS = {
    "line": (noisy("ab", "a + b * x[n]", lambda x, a, b, c: a + b * x), "MSU", "MSU"),
    "robust": (linear("; param s", "StudentT(3, {}, s)", lambda m: stats.t(3, m, 0.3)), "MSU", "MSU"),
    "logistic": (
        linear("", "Bernoulli(sigmoid({}))", lambda m: stats.bernoulli(special.expit(m))),
        "MSU",
        "C",
    ),
    "counts": (linear("", "Poisson(exp({}))", lambda m: stats.poisson(np.exp(m))), "MSU", ""),
    "gamma": (
        linear("; param k", "Gamma(k, k / exp({}))", lambda m: stats.gamma(3, 0, np.exp(m) / 3)),
        "MSU",
        "U",
    ),
    "decay": (noisy("Ak", "A * exp(-k * x[n])", lambda x, a, k, c: a * np.exp(-k * x)), "MU", "MU"),
    "cooling": (
        noisy("cAk", "c + A * exp(-x[n] / k)", lambda x, a, k, c: c + a * np.exp(-x / k)),
        "MU",
        "MSU",
    ),
    "growth": (
        noisy(
            "Lkm", "L / (1 + exp(-k * (x[n] - m)))", lambda x, a, k, m: a * special.expit(2 * k * (x - 1 - m))
        ),
        "MSU",
        "MU",
    ),
    "dose": (
        noisy(
            "lhkm",
            "l + (h - l) * sigmoid(k * (x[n] - m))",
            lambda x, a, k, m: a * special.expit(2 * k * (x - 1 - m)),
        ),
        "MSU",
        "MSU",
    ),
    "saturation": (noisy("VK", "V * x[n] / (K + x[n])", lambda x, v, k, c: v * x / (k + x)), "MU", "MU"),
    "power": (noisy("ab", "a * x[n]^b", lambda x, a, b, c: a * x**b), "U", "MU"),
    "bump": (
        noisy(
            "Amw", "A * exp(-((x[n] - m) / w)^2)", lambda x, a, m, w: a * np.exp(-(((x - 2 * m) / w) ** 2))
        ),
        "MSU",
        "MU",
    ),
    "mixture": (mixture, "", "MSU"),
    "two lines": (two_lines, "MSU", "MSU"),
    "chain": (chain, "", "MSU"),
}


def changed(values, changes, rng):
    """The new values, and the log of how much they were stretched."""
    if "C" in changes:
        return 1 - values, 0.0
    scale = 10 ** rng.uniform(-7, 7) if "U" in changes else 1
    shift = 10 ** rng.uniform(2, 7) * values.std() if "S" in changes else 0
    return (-1 if "M" in changes and rng.random() < 0.5 else 1) * (values + shift) * scale, np.log(scale)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_is_the_same_however_the_data_is_written(kind, seed, tmp_path):
    rng, (generate, *changes) = np.random.default_rng(seed), KINDS[kind]
    text, data, truth = generate(rng)
    usual = plates.parse(text).observe(**data).fit()
    assert usual.converged and not usual.notes and usual.log_likelihood > truth

    order = np.arange(len(data["y"])) if kind == "chain" else rng.permutation(len(data["y"]))
    new = {
        name: changed(data[name][order], own, rng)
        for name, own in zip("xy", changes, strict=True)
        if name in data
    }
    data = {name: values for name, (values, _) in new.items()}
    fit = plates.parse(text).observe(**data).fit()
    assert fit.converged and not fit.notes
    assert fit.log_likelihood + len(order) * new["y"][1] == pytest.approx(usual.log_likelihood, abs=1e-4)

    fit.model.save(tmp_path / "fitted.plate")
    again = plates.load(tmp_path / "fitted.plate").observe(**data).fit(restarts=1)
    assert again.converged and again.trace[[0, -1]] == pytest.approx(fit.log_likelihood, abs=1e-4)


LEVELS = {
    "effects": "plate j in 30 { u[j] ~ Normal(0, s) }\nplate n in N { observed y[n] ~ Normal(a + u[n % 30], e) }",
    "centred effects": "plate j in 30 { u[j] ~ Normal(a, s) }\nplate n in N { observed y[n] ~ Normal(u[n % 30], e) }",
    "a chain": """param r
    plate n in N { u[n] ~ Normal(0 if n == 0 else r * u[n-1], s); observed y[n] ~ Normal(a + u[n], e) }""",
}


@pytest.mark.parametrize("start", ["", " = 0"])
@pytest.mark.parametrize("offset", [1e4, 1e8])
@pytest.mark.parametrize("name", LEVELS)
def test_latents_do_not_take_up_a_large_mean(name, offset, start):
    rng = np.random.default_rng(0)
    y = np.sin(np.arange(600) * np.pi / 15) + 0.5 * rng.normal(size=600)
    model = plates.parse(f"param a{start}; param s : positive; param e : positive\n{LEVELS[name]}")
    near, far = (model.observe(y=y + own).fit() for own in (0, offset))
    assert far.converged and far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-3)
    assert far.params | {"a": far.params["a"] - offset} == pytest.approx(near.params, abs=2e-3)


EFFECTS = {
    "known noise": "u[i] ~ Normal(a, s); plate j in J { ROW; observed y[i, j] ~ Normal(u[i], noise) }",
    "modelled noise": "u[i] ~ Normal(0, s); plate j in J { ROW; observed y[i, j] ~ Normal(a + u[i], exp(b + j / 9)) }",
    "slopes": "u[i] ~ Normal(0, s); plate j in J { ROW; observed y[i, j] ~ Normal(a + u[i] * x[i, j], noise) }",
}


@pytest.mark.parametrize(
    ("offset", "unit", "input_unit"), [(0, 1e6, 1), (1e7, 1, 1), (1, 1e-5, 1), (0, 1, 1e-6)]
)
@pytest.mark.parametrize("name", EFFECTS)
def test_a_latents_scale_follows_the_units(name, offset, unit, input_unit):
    rng = np.random.default_rng(1)
    x = rng.normal(1, 0.3, (40, 3))
    y = rng.normal(size=(40, 1)) * x + 0.5 * rng.normal(size=x.shape)
    body = EFFECTS[name].replace("ROW", "input x[i, j] : real")
    model = plates.parse(
        f"param a; param b; param s : positive; const noise = 0.5\nplate i in I {{ {body} }}"
    )
    plain, moved = (
        model.observe(x=x, y=y),
        model.set(noise=0.5 * unit).observe(x=x * input_unit, y=offset + unit * y),
    )
    wanted = plain.fit().params["s"] * unit / (input_unit if name == "slopes" else 1)
    assert moved.fit().params["s"] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("year", ["year[i, t]", "t + year[0, 0]"])
def test_random_slopes_on_a_calendar_year(year):
    rng, steps = np.random.default_rng(2), np.tile(np.arange(6.0), (50, 1))
    y = rng.normal(size=(50, 1)) + rng.normal(size=(50, 1)) * steps + 0.5 * rng.normal(size=steps.shape)
    model = plates.parse(
        """param m : real[2]; param S : cov[2]; param e : positive
    plate i in I {
      b[i] ~ MvNormal(m, S)
      plate t in T { input year[i, t] : real; observed y[i, t] ~ Normal(b[i] @ [1, YEAR], e) }
    }""".replace("YEAR", year)
    )
    near, far = (model.observe(year=steps + first, y=y).fit() for first in (0, 2015))
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-2)


@pytest.mark.parametrize(("offset", "unit"), [(1e4, 1), (0, 1e6), (0, 1e-5)])
def test_a_factorisation_follows_the_units(offset, unit):
    rng = np.random.default_rng(0)
    r = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 50)) + 0.5 * rng.normal(size=(60, 50))
    model = plates.parse("""param a; param s : positive; param e : positive
    plate j in M { v[j] : real[2] ~ Normal(0, s) }
    plate i in N { u[i] : real[2] ~ Normal(0, 1); plate j in M { observed r[i, j] ~ Normal(a + u[i] @ v[j], e) } }""")
    found = model.observe(r=offset + unit * r).fit().params
    assert (found["s"] / unit, found["e"] / unit) == pytest.approx((1, 0.5), rel=0.1)


@pytest.mark.parametrize(
    "step", ["Normal(0 if t == 0 else u[t-1], s)", "MvNormal(zeros(2) if t == 0 else u[t-1], s)"]
)
def test_a_chains_steps_grow_from_far_below_a_known_noise(step):
    rng = np.random.default_rng(3)
    y = np.cumsum(rng.normal(size=(100, 2)), axis=0) + rng.normal(size=(100, 2))
    model = plates.parse(f"""param s; const noise = 1
    plate t in T {{ u[t] : real[2] ~ {step}; observed y[t] : real[2] ~ Normal(u[t], noise) }}""")
    plain, large = (model.set(noise=unit).observe(y=unit * y).fit() for unit in (1, 1e7))
    assert large.log_likelihood + y.size * np.log(1e7) == pytest.approx(plain.log_likelihood, abs=1e-3)
