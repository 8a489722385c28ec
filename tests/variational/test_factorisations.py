"""The chain and the bound of factorisations of any kind of data, against importance sampling from the prior."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import plates
from plates.density import held
from plates.errors import NoExactRoute
from plates.methods.method import Options
from plates.methods.variational.approximation import Task
from plates.methods.variational.ascent.ascent import Ascent
from plates.methods.variational.ascent.products.scale_mixtures import polya_gamma
from plates.methods.variational.one_mode import OneMode

TEXT = """
{head}
plate i in I {{ u[i] : {vector}; {bias} }}
plate j in J {{ v[j] : {vector} }}
plate n in N {{ input user[n] : index[I]; input item[n] : index[J]; {rows} }}
"""
GAUSSIAN = {"head": "mu ~ Normal(0, 1)", "vector": "real[2] ~ Normal(0.5, 1)", "bias": "a[i] ~ Normal(0, 1)"}
GAMMA = {"head": "", "vector": "positive[2] ~ Gamma(1.5, 2)", "bias": ""}
SUM = "mu + 2 * a[user[n]] + u[user[n]] @ v[item[n]]"
USER, ITEM = np.array([0, 0, 1, 1, 0]), np.array([0, 1, 0, 1, 1])
TRIALS = np.array([3, 0, 5, 2, 1])
# The rows of the model, their data, and the log likelihood for each draw of the sum.
KINDS = {
    "Normal": (
        f"observed y[n] ~ Normal({SUM}, 2)",
        [1, 4, -2, 0.5, 3],
        lambda y, f: stats.norm.logpdf(y, f, 2),
    ),
    "Bernoulli": (
        f"observed y[n] ~ Bernoulli(sigmoid({SUM} - 1))",
        [1, 1, 0, 0, 1],
        lambda y, f: stats.bernoulli.logpmf(y, expit(f - 1)),
    ),
    "Binomial": (
        f"input m[n] : int; let p[n] = sigmoid({SUM}); observed y[n] ~ Binomial(m[n], p[n])",
        [3, 0, 1, 1, 0],
        lambda y, f: stats.binom.logpmf(y, TRIALS, expit(f)),
    ),
    "StudentT": (
        f"observed y[n] ~ StudentT(3, {SUM}, 1.5)",
        [1, 9, -2, 0.5, 2],
        lambda y, f: stats.t.logpdf(y, 3, f, 1.5),
    ),
    "Poisson": (
        "input m[n] : int; observed y[n] ~ Poisson(m[n] * u[user[n]] @ v[item[n]])",
        [7, 0, 2, 1, 4],
        lambda y, f: stats.poisson.logpmf(y, TRIALS * f),
    ),
}


def small(rows, y, priors):
    trials = {"m": TRIALS} if "input m" in rows else {}
    return plates.parse(TEXT.format(rows=rows, **priors)).observe(user=USER, item=ITEM, y=y, **trials)


def ascent(model):
    return Ascent(Task(model._compiled.problem(), np.random.default_rng(0), loose=True)).run()


def figures(draws):
    """Each row's sum, and then whatever else is there."""
    products = (draws["u"][:, USER] * draws["v"][:, ITEM]).sum(axis=2)
    if "mu" not in draws:
        return np.hstack([products, draws["u"][:, 0]])
    return np.hstack(
        [draws["mu"] + 2 * draws["a"][:, USER] + products, draws["mu"], draws["a"], draws["u"][:, 0]]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_chain_follows_the_posterior_and_the_bound_is_below_the_evidence(kind):
    rows, y, likelihood = KINDS[kind]
    rng, count = np.random.default_rng(0), 400_000
    prior = dict(zip("uv", rng.gamma(1.5, 0.5, (2, count, 2, 2)), strict=True))
    if kind != "Poisson":
        prior = dict(zip("uv", rng.normal(0.5, 1, (2, count, 2, 2)), strict=True))
        prior |= {"mu": rng.normal(size=(count, 1)), "a": rng.normal(size=(count, 2))}
    values = figures(prior)
    logs = likelihood(y, values[:, : len(y)]).sum(axis=1)
    weights, evidence = np.exp(logs - logsumexp(logs)), logsumexp(logs) - np.log(count)
    mean = weights @ values
    sd = np.sqrt(weights @ (values - mean) ** 2)

    model = small(rows, y, GAMMA if kind == "Poisson" else GAUSSIAN)
    found = figures(OneMode(model._compiled.problem(), Options(), str).held(list(prior), 1200, rng))
    assert (abs(found.mean(axis=0) - mean) < 0.2 * sd).all()
    assert found.std(axis=0) == pytest.approx(sd, rel=0.15)
    fit = ascent(model)
    assert evidence - 3.5 < fit.elbo < evidence and (np.diff(fit.trace) > -1e-9).all()


def test_the_scale_of_heavy_tails_may_have_a_conjugate_prior():
    priors = GAUSSIAN | {"head": "mu ~ Normal(0, 1); tau ~ Gamma(3, 3)"}
    model = small(f"observed y[n] ~ StudentT(3, {SUM}, 1 / sqrt(tau))", KINDS["StudentT"][1], priors)
    found = OneMode(model._compiled.problem(), Options(), str).held(["tau"], 800, np.random.default_rng(0))
    assert found["tau"].mean() == pytest.approx(model.query("E(tau)", method="nuts", seed=0), rel=0.12)


def test_each_vector_may_have_a_rate_of_its_own():
    rows, y, likelihood = KINDS["Poisson"]
    text = TEXT.replace("u[i] : {vector}", "x[i] ~ Gamma(3, 2); u[i] : positive[2] ~ Gamma([1.5, 0.7], x[i])")
    model = plates.parse(text.format(rows=rows, **GAMMA)).observe(user=USER, item=ITEM, y=y, m=TRIALS)
    rng, count = np.random.default_rng(0), 400_000
    x = rng.gamma(3, 0.5, (count, 2))
    prior = {"u": rng.gamma([1.5, 0.7], 1 / x[..., None]), "v": rng.gamma(1.5, 0.5, (count, 2, 2))}
    logs = likelihood(y, figures(prior)[:, : len(y)]).sum(axis=1)
    found = OneMode(model._compiled.problem(), Options(), str).held(["x"], 2000, rng)["x"]
    assert found.mean(axis=0) == pytest.approx(np.exp(logs - logsumexp(logs)) @ x, rel=0.06)
    fit, evidence = ascent(model), logsumexp(logs) - np.log(count)
    assert evidence - 3.5 < fit.elbo < evidence and (np.diff(fit.trace) > -1e-9).all()


@pytest.mark.parametrize("kind", ["Bernoulli", "Binomial", "StudentT", "Poisson"])
def test_with_narrow_priors_the_bound_is_the_likelihood(kind):
    rows, y, likelihood = KINDS[kind]
    priors = {name: text.replace(", 1)", ", 0.001)") for name, text in GAUSSIAN.items()}
    if kind == "Poisson":
        priors = GAMMA | {"vector": "positive[2] ~ Gamma(1e6, 2e6)"}
    assert ascent(small(rows, y, priors)).elbo == pytest.approx(likelihood(y, 0.5).sum(), abs=1e-3)


@pytest.mark.parametrize(
    "chance", [f"sigmoid({SUM} + s[user[n]])", f"0.2 + 0.8 * sigmoid({SUM})", f"sigmoid({SUM}) * s[user[n]]"]
)
def test_a_chance_that_is_not_one_sigmoid_of_a_sum_has_no_closed_form(chance):
    priors = GAUSSIAN | {"bias": "a[i] ~ Normal(0, 1); let s[i] = sigmoid(a[i])"}
    with pytest.raises(NoExactRoute):
        ascent(small(f"observed y[n] ~ Bernoulli({chance})", [1, 1, 0, 0, 1], priors))


@pytest.mark.parametrize("count", [1, 7])
@pytest.mark.parametrize("size", [0.01, 1, 6, 30])
def test_polya_gamma_draws_have_its_laplace_transform(count, size):
    draws = polya_gamma(np.array(count), np.full(100_000, size), np.random.default_rng(0))
    for t in np.array([0.3, 1, 3]) / draws.mean():
        found, exact = (
            np.exp(-t * draws),
            (np.cosh(size / 2) / np.cosh(np.sqrt(size**2 / 4 + t / 2))) ** count,
        )
        assert found.mean() == pytest.approx(exact, abs=4 * found.std() / len(draws) ** 0.5)


def large(rows, observed, count, gamma=None, users=600, items=500, head=""):
    rng = np.random.default_rng(3)
    u, v = (rng.gamma(0.5, 1, (n, 3)) if gamma else rng.normal(size=(n, 3)) for n in (users, items))
    user, item = np.divmod(rng.choice(users * items, count, replace=False), items)
    products = (u[user] * v[item]).sum(axis=1)
    text = TEXT.format(
        head=head or ("" if gamma else "s ~ HalfNormal(2)"),
        vector=f"positive[3] ~ Gamma({gamma}, 1)" if gamma else "real[3] ~ Normal(0, s)",
        bias="",
        rows=rows.replace("f[n]", "u[user[n]] @ v[item[n]]"),
    )
    model = plates.parse(text).set(I=users, J=items).observe(user=user, item=item, y=observed(products, rng))
    return model, {"user": user[:300], "item": item[:300]}, products[:300]


def test_a_weak_product_is_not_lost_where_the_bound_shrinks_it_to_zero():
    model, *_ = large(
        "observed y[n] ~ Bernoulli(sigmoid(f[n]))", lambda f, rng: rng.binomial(1, expit(f)), 8000
    )
    assert model.sample(50, seed=0)["s"].mean() == pytest.approx(1, abs=0.15)
    model, *_ = large("observed y[n] ~ Normal(f[n], 2.8)", lambda f, rng: rng.normal(f, 2.8), 5000)
    assert model.sample(50, seed=0)["s"].mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "law, observed, count",
    [
        ("Normal(f[n], 2.8)", lambda f, rng: rng.normal(f, 2.8), 5000),
        ("Bernoulli(sigmoid(f[n]))", lambda f, rng: rng.binomial(1, expit(f)), 8000),
    ],
)
def test_fit_finds_the_scale_of_a_weak_product(law, observed, count):
    model, *_ = large(f"observed y[n] ~ {law}", observed, count, head="param s")
    fit, by_bound = model.fit(), model.fit(method="variational")
    assert fit.params["s"] == pytest.approx(1, abs=0.12) and "stochastic EM" in fit.notes[1]
    assert fit.elbo < by_bound.elbo and "shrunk the product of u and v" in by_bound.notes[1]


@pytest.mark.parametrize("scale", [1, 6])
def test_gradients_leave_the_saddle_of_a_product_before_its_scale_shrinks(scale):
    rows, head = "observed y[n] ~ Logistic(f[n], noise)", "param s; param noise"
    fit = large(rows, lambda f, rng: scale**2 * rng.logistic(f, 1.5), 20_000, head=head)[0].fit()
    assert fit.params["s"] == pytest.approx(scale, rel=0.1) and len(fit.notes) == 1


@pytest.mark.parametrize(
    "written, closeness",
    [
        ("-sum((z[a[n]] - z[b[n]])^2)", lambda a, b: -((a - b) ** 2).sum(axis=1)),
        ("z[a[n]] @ z[b[n]]", lambda a, b: (a * b).sum(axis=1)),
    ],
)
def test_the_positions_of_a_network_s_nodes_are_fitted_by_a_bound(written, closeness):
    rng, (a, b) = np.random.default_rng(0), np.triu_indices(150, 1)
    z = rng.normal(size=(150, 2))
    model = plates.parse(f"""
        param base; param s
        plate i in I {{ z[i] : real[2] ~ Normal(0, s) }}
        plate n in N {{
          input a[n] : index[I]; input b[n] : index[I]
          observed y[n] ~ Bernoulli(sigmoid(base + {written}))
        }}""")
    fit = model.observe(a=a, b=b, y=rng.binomial(1, expit(1 + closeness(z[a], z[b])))).fit()
    assert fit.method == "variational" and fit.params == pytest.approx({"base": 1, "s": z.std()}, abs=0.12)


def test_fit_finds_the_shape_of_a_poisson_factorisation():
    rows = "observed y[n] ~ Poisson(f[n])"
    model, *_ = large(rows, lambda f, rng: rng.poisson(f), 15_000, gamma="shape", head="param shape")
    assert model.fit().params["shape"] == pytest.approx(0.5, abs=0.03)


def test_threads_leave_the_draws_as_they_are(monkeypatch):
    model = small(*KINDS["Bernoulli"][:2], GAUSSIAN)
    found = []
    for least in np.inf, 0:
        monkeypatch.setattr(held, "_WORTH_THREADS", least)
        found.append(OneMode(model._compiled.problem(), Options(seed=0), str).draws(["u"], 5)[0].held["u"])
    assert np.array_equal(*found)


def test_counts_are_predicted_from_one_mode():
    model, new, rates = large(
        "observed y[n] ~ Poisson(f[n])", lambda f, rng: rng.poisson(f), 6000, 0.5, 80, 90
    )
    found = model.predict("y", new, seed=0)
    assert "one mode" in found.notes[0] and np.corrcoef(found.mean, rates)[0, 1] > 0.95
    assert (found.quantile(0.5) % 1 == 0).all()
    assert "one mode" in model.simulate(seed=0).notes[0]


def test_a_sample_says_what_moves_slowly():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.permutation(60 * 50), 50)
    x, products = rng.normal(100, 1, len(user)), rng.normal(size=(60, 2)) @ rng.normal(size=(2, 50))
    text = TEXT.format(
        rows=f"input x[n]; observed y[n] ~ Normal({SUM} + slope * x[n], 1)",
        **GAUSSIAN | {"head": "mu ~ Normal(0, 100); slope ~ Normal(0, 1)"},
    )
    model = plates.parse(text).observe(user=user, item=item, x=x, y=rng.normal(products[user, item] + x))
    assert "slope (" in model.sample(200, seed=0).notes[1]
