"""Closed-form updates against exact evidence, scipy's densities and planted truths."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

import plates
from plates.errors import FitError
from plates.methods import components
from plates.methods.method import Options
from plates.methods.targets.target import variable_target
from plates.methods.variational.approximation import Task
from plates.methods.variational.ascent.ascent import Ascent
from plates.methods.variational.ascent.finite.switches import Switches
from plates.methods.variational.ascent.finite.unknowns import Eliminated
from plates.methods.variational.one_mode import OneMode

EXAMPLES = Path(__file__).parents[2] / "examples"
TOPICS = """
const K = {K}
plate k in K {{ {topics} }}
plate d in D {{
  theta[d] : simplex[K] ~ Dirichlet(0.2)
  plate n in N[d] {{ z[d, n] ~ Categorical(theta[d]); observed w[d, n] ~ Categorical(phi[z[d, n]]) }}
}}
"""
BAYESIAN, AS_PARAMS = "phi[k] : simplex[V] ~ Dirichlet(0.1)", "param phi[k] : simplex[V]"
RATINGS = """
const K = 2
{head}
plate i in I {{ u[i] : real[K] ~ Normal(0, 1); a[i] ~ Normal(0, 1) }}
plate j in J {{ {item} }}
plate n in N {{
  input user[n] : index[I]; input item[n] : index[J]; input x[n]
  observed r[n] ~ Normal(mu + a[user[n]] + slope * x[n] + u[user[n]] @ v[item[n]], {noise})
}}
"""
LATENT_ITEMS = "v[j] : real[K] ~ Normal(0, 1)"
SMALL = {
    "lda": ((EXAMPLES / "lda.plate").read_text(), Switches),
    "author_topic": ((EXAMPLES / "author_topic.plate").read_text(), Switches),
    "blockmodel": ((EXAMPLES / "blockmodel.plate").read_text(), Switches),
    "background words": (
        """b ~ Beta(2, 1); common : simplex[3] ~ Dirichlet(1); theta : simplex[2] ~ Dirichlet(1)
        plate k in 2 { phi[k] : simplex[3] ~ Dirichlet(0.5) }
        plate n in N { s[n] ~ Bernoulli(1 - b); z[n] ~ Categorical(theta)
          observed w[n] ~ Categorical(common) if s[n] == 1 else Categorical(phi[z[n]]) }
        data w = [0, 2, ?, 2, 1]""",
        Switches,
    ),
    "chain": (
        """plate k in 2 { A[k] : simplex[2] ~ Dirichlet(1); rate[k] ~ Gamma(2, 0.5) }
        plate t in T { z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical(A[z[t-1]])
          observed y[t] ~ Poisson(rate[z[t]]) }
        data y = [1, 0, 9, 11, 8, 1]""",
        Eliminated,
    ),
    "mixture": (
        """pi : simplex[2] ~ Dirichlet(1); plate k in 2 { mu[k] ~ Normal(0, 5) }
        plate n in N { z[n] ~ Categorical(pi); observed y[n] ~ Normal(mu[z[n]], 1) }
        data y = [-4, -3.5, 3, 4.5, 4, -3]""",
        Eliminated,
    ),
}


def ascent(model, seed=0):
    return Ascent(Task(model._compiled.problem(), np.random.default_rng(seed))).run()


def distance(found, truth):
    costs = abs(found[:, None] - truth).sum(axis=2) / 2
    return costs[linear_sum_assignment(costs)].max()


def corpus(topics=6, documents=300, words=120):
    rng = np.random.default_rng(topics)
    truth = rng.dirichlet(np.full(words, 0.05), topics)
    shares = rng.dirichlet(np.full(topics, 0.2), documents)
    return truth, shares, np.array([rng.choice(words, 40, p=own @ truth) for own in shares])


def ratings(users=100, items=80, count=3500, noise=0.3):
    rng = np.random.default_rng(1)
    u, v = rng.normal(size=(users, 3)), rng.normal(size=(items, 2))
    user, item = np.divmod(rng.permutation(users * items)[:count], items)
    x = rng.normal(size=count)
    mean = 3 + u[user, 2] + 0.5 * x + (u[user, :2] * v[item]).sum(axis=1)
    return pd.DataFrame({"user": user, "item": item, "x": x, "r": rng.normal(mean, noise)}), mean


@pytest.mark.parametrize("name", SMALL)
def test_the_bound_is_below_the_exact_evidence_and_never_falls(name):
    text, kind = SMALL[name]
    model = plates.parse(text)
    found, exact = ascent(model), model.log_evidence(method="exact")
    assert type(found.field.finite) is kind
    assert exact - 5 < found.elbo < exact
    assert found.converged and (np.diff(found.trace) > -1e-9).all()


def test_the_bound_of_topics_is_its_definition():
    found = ascent(plates.parse(SMALL["lda"][0]))
    words, documents = np.array([0, 1, 0, 2, 3, 3, 2, 1, 0]), np.repeat([0, 1, 2], [3, 4, 2])
    draws = found.draws(["phi", "theta"], 20_000, np.random.default_rng(0))
    chances = found.law("z").probs
    joint = draws["theta"][:, documents] * draws["phi"][:, :, words].mT
    logs = (chances * np.log(joint / chances)).sum(axis=(1, 2))
    for name in "phi", "theta":
        for own, counts in zip(draws[name].swapaxes(0, 1), found.law(name).closed_form[1][0], strict=True):
            logs += stats.dirichlet.logpdf(own.T, 0 * counts + 0.5) - stats.dirichlet.logpdf(own.T, counts)
    assert found.elbo == pytest.approx(logs.mean(), abs=4 * logs.std() / len(logs) ** 0.5 + 1e-6)


def test_the_bound_of_a_factorisation_is_its_definition():
    table, _ = ratings(8, 6, 40)
    head = "mu ~ Normal(0, 5); slope ~ Normal(0, 5); tau ~ Gamma(2, 1)"
    found = ascent(
        plates.parse(RATINGS.format(head=head, item=LATENT_ITEMS, noise="precision=tau")).observe(table)
    )
    names = ["mu", "slope", "tau", "u", "a", "v"]
    d = found.draws(names, 20_000, np.random.default_rng(0))
    user, item, x, r = (table[name].to_numpy() for name in table)
    mean = d["mu"] + d["a"][:, user] + d["slope"] * x + (d["u"][:, user] * d["v"][:, item]).sum(axis=2)
    logs = stats.norm.logpdf(r, mean, d["tau"] ** -0.5).sum(axis=1) + stats.gamma.logpdf(d["tau"][:, 0], 2)
    for name in names:
        first, second = found.law(name).closed_form[1]
        if name == "tau":
            logs += stats.gamma(first[0], scale=1 / second[0]).entropy()
            continue
        logs += (
            stats.norm.logpdf(d[name], 0, 5 if name in ("mu", "slope") else 1)
            .reshape(len(logs), -1)
            .sum(axis=1)
        )
        logs += sum(stats.multivariate_normal(cov=own if own.ndim else own**2).entropy() for own in second)
    assert found.elbo == pytest.approx(logs.mean(), abs=4 * logs.std() / len(logs) ** 0.5)


def test_normal_and_gamma_reach_the_fixed_point_of_their_equations():
    y = np.random.default_rng(0).normal(50, 7, 30)
    text = (
        "mu ~ Normal(0, 100); tau ~ Gamma(1, 1); plate n in N { observed y[n] ~ Normal(mu, precision=tau) }"
    )
    found = plates.parse(text).observe(y=y).marginals(method="variational")
    mu, tau = found["mu"], found["tau"]
    precision = 1e-4 + 30 * tau.mean
    assert (mu.mean, mu.sd) == pytest.approx((tau.mean * y.sum() / precision, precision**-0.5), rel=1e-6)
    assert tau.mean == pytest.approx(16 / (1 + (((y - mu.mean) ** 2).sum() + 30 * mu.sd**2) / 2), rel=1e-6)
    assert np.isnan(mu.error) and "error is unknown" in repr(found)


@pytest.mark.parametrize("name", ["lda", "author_topic", "background words", "chain", "mixture"])
def test_the_chain_follows_the_true_posterior(name):
    model = plates.parse(SMALL[name][0])
    first, last = ("z[0, 0]", "z[2, 0]") if name in ("lda", "author_topic") else ("z[0]", "z[3]")
    count = 3000 if SMALL[name][1] is Switches else 400
    z = OneMode(model._compiled.problem(), Options(), str).held(["z"], count, np.random.default_rng(0))["z"]
    other = {"lda": 7, "author_topic": 6}.get(name, 3)
    assert (z[:, 0] == z[:, other]).mean() == pytest.approx(model.query(f"P({first} == {last})"), abs=0.06)


def test_a_scale_with_any_prior_is_drawn_from_its_posterior():
    text = "mu ~ Normal(0, 10); s ~ HalfCauchy(3); plate n in N { observed y[n] ~ Normal(mu, s) }"
    model = plates.parse(text).observe(y=[1, 4, 2.5, 7, 3, 5])
    problem = model._compiled.problem()
    (found,) = OneMode(problem, Options(seed=0, draws=1500), str).posteriors(
        [(variable_target(problem.bound, "s"),)]
    )
    exact = model.query("P(s)", method="quadrature")
    assert found.quantile([0.1, 0.5, 0.9]) == pytest.approx(exact.quantile([0.1, 0.5, 0.9]), rel=0.08)


def test_summaries_of_a_huge_factorisation_come_from_one_chain_unless_it_is_too_slow(monkeypatch):
    monkeypatch.setattr(components, "HUGE", 1_000)
    rng = np.random.default_rng(0)
    model = plates.parse("""
        sigma ~ HalfNormal(1)
        plate i in I { u[i] : real[2] ~ Normal(0, 1) }
        plate j in J { v[j] : real[2] ~ Normal(0, 1) }
        plate i in I { plate j in J { observed r[i, j] ~ Normal(u[i] @ v[j], sigma) } }
    """).observe(r=rng.normal(rng.normal(size=(50, 2)) @ rng.normal(size=(2, 40)), 0.3))
    for query in "E(sigma)", "E(u[0] @ v[1])", "P(u[0] @ v[1] > u[1] @ v[1] + 0.1)":
        found, other = (model.query(query, seed=0, method=method) for method in ("auto", "nuts"))
        assert "one mode" in found.notes[0]
        assert found == pytest.approx(other, abs=4 * np.hypot(found.error, other.error))
    assert (
        model.query("E(sum(u[0]^2) / sum(v[0]^2))", seed=0).method == "nuts"
    )  # their scales trade off slowly


@pytest.mark.parametrize("seed", range(3))
def test_fit_finds_every_topic(seed):
    truth, _, tokens = corpus(12, 600, 200)
    model = plates.parse(TOPICS.format(K=12, topics=AS_PARAMS)).set(V=200).observe(w=tokens)
    fit = model.fit(seed=seed)
    assert (fit.method, fit.approximation, fit.converged) == ("variational", "bound", True)
    assert distance(fit.params["phi"], truth) < 0.15


def test_short_documents_are_not_eliminated_one_assignment_at_a_time():
    truth, _, tokens = corpus(5, 1500, 100)
    fit = plates.parse(TOPICS.format(K=5, topics=AS_PARAMS)).set(V=100).observe(w=tokens[:, :8]).fit()
    assert fit.method == "variational" and distance(fit.params["phi"], truth) < 0.1


def test_topics_print_as_words_and_keep_their_numbers():
    truth, shares, tokens = corpus()
    table = pd.DataFrame({"d": np.arange(300).repeat(40), "w": [f"w{own}" for own in tokens.ravel()]})
    model = plates.parse(TOPICS.format(K=6, topics=BAYESIAN)).observe(table)
    best, labels = model.map("phi"), [int(own[1:]) for own in model.bound.labels["V"]]
    order = [abs(truth[:, labels] - own).sum(axis=1).argmin() for own in best["phi"]]
    assert sorted(order) == list(range(6)) and "one mode" in best.notes[0]
    assert all(f"]  w{own.argmax()}: " in repr(best) for own in truth if np.sort(own)[-2] < 0.7 * own.max())
    predicted = model.predict("theta", table[:400].assign(d=table.d[:400] + 1000), seed=0)
    assert abs(predicted.mean - shares[:10, order]).max() < 0.25 and "one mode" in predicted.notes[0]
    draws = model.sample(20, seed=0)
    assert abs(draws["phi"].mean(axis=0) - best["phi"]).sum(axis=1).max() < 0.2 and draws.method == "gibbs"


def test_a_fitted_topic_model_is_saved_and_places_new_documents(tmp_path):
    truth, shares, tokens = corpus()
    text = "param alpha\n" + TOPICS.format(K=6, topics=AS_PARAMS).replace("0.2", "alpha")
    model = plates.parse(text).set(V=120).observe(w=tokens)
    fit = model.fit()
    assert fit.params["alpha"] == pytest.approx(0.2, abs=0.07) and fit.elbo == model.fit().elbo
    fit.model.save(tmp_path / "topics.plate")
    loaded = plates.load(tmp_path / "topics.plate").observe(w=tokens)
    assert loaded.log_evidence(method="variational") == pytest.approx(fit.elbo, rel=2e-3)
    order = [abs(truth - own).sum(axis=1).argmin() for own in fit.params["phi"]]
    new = {"d": np.arange(1000, 1005).repeat(40), "w": tokens[:5].ravel()}
    assert abs(loaded.predict("theta", new, seed=0, draws=200).mean - shares[:5, order]).max() < 0.25


def test_a_prior_with_no_peak_is_refused():
    text = TOPICS.format(K=6, topics="param " + BAYESIAN)
    with pytest.raises(FitError, match="pseudo-counts of at least 1"):
        plates.parse(text).set(V=120).observe(w=corpus()[2]).fit()


def test_the_author_topic_example_at_a_hundred_times_its_size():
    rng = np.random.default_rng(0)
    truth, interests = rng.dirichlet(np.full(30, 0.1), 3), rng.dirichlet(np.full(3, 0.2), 20)
    a = np.eye(20)[rng.integers(0, 20, (300, 2))].mean(axis=1)
    tokens = [rng.choice(30, 20, p=own).tolist() for own in a @ interests @ truth]
    model = plates.load(EXAMPLES / "author_topic.plate").forget().set(A=20, K=3, V=30).observe(a=a, w=tokens)
    assert distance(model.query("P(phi)", method="variational").mean, truth) < 0.15
    wrote = model.query("P(x)", method="variational").probs.reshape(300, 20, 20)
    assert (wrote.sum(axis=1)[a == 0] == 0).all()


def test_the_blockmodel_example_at_a_hundred_times_its_size():
    rng = np.random.default_rng(0)
    truth, chances = rng.dirichlet([0.1, 0.1], 100), np.array([[0.8, 0.1], [0.05, 0.6]])
    y = np.where(np.eye(100), np.nan, rng.random((100, 100)) < truth @ chances @ truth.T)
    model = plates.load(EXAMPLES / "blockmodel.plate").forget()
    found = model.extend("param B : unit[K, K]", replace=True).set(alpha=0.1).observe(y=y).fit().params["B"]
    assert found[:: (step := 1 if found[0, 0] > found[1, 1] else -1), ::step] == pytest.approx(
        chances, abs=0.05
    )


@pytest.mark.parametrize(
    ("head", "item", "noise"),
    [
        ("param mu; param slope; param s", LATENT_ITEMS, "s"),
        ("mu ~ Normal(0, 5); slope ~ Normal(0, 5); s ~ HalfNormal(1)", LATENT_ITEMS, "s"),
        (
            "const mu = 3; const slope = 0.5; tau ~ Gamma(1, 1)\n"
            "m : real[K] ~ Normal(0, 1); L : cov[K] ~ Wishart(2, eye(K))",
            "v[j] : real[K] ~ MvNormal(m, precision=L)",
            "precision=tau",
        ),
    ],
)
def test_factorisations_predict_unseen_ratings(head, item, noise):
    table, means = ratings()
    model = plates.parse(RATINGS.format(head=head, item=item, noise=noise)).observe(table[:3000])
    if "param" in head:
        fit = model.fit()
        model = fit.model
        assert (fit.params["s"], fit.params["slope"]) == pytest.approx((0.3, 0.5), abs=0.02)
    for method in "auto", "variational":
        found = model.predict("r", table[3000:].drop(columns="r"), method=method, seed=0)
        assert np.std(found.mean - means[3000:]) < 0.16
        assert np.std((found.mean - table.r[3000:]) / found.sd) == pytest.approx(1, abs=0.1)
        assert np.isnan(found.error).all() == (method == "variational")


def test_a_factorisation_with_params_keeps_its_exact_likelihood():
    rng = np.random.default_rng(0)
    user, item = np.divmod(rng.permutation(100 * 1100)[:20_000], 1100)
    r = (rng.normal(size=(100, 2))[user] * rng.normal(size=(1100, 2))[item]).sum(axis=1) + rng.normal(
        0, 0.3, 20_000
    )
    model = plates.parse("""
        param s; plate i in I { u[i] : real[2] ~ Normal(0, 1) }; plate j in J { param v[j] : real[2] }
        plate n in N { input user[n] : index[I]; input item[n] : index[J]
          observed r[n] ~ Normal(u[user[n]] @ v[item[n]], s) }
    """).observe(user=user, item=item, r=r)
    fit = model.fit()
    assert (fit.method, fit.approximation) == ("em", None)
    fit = model.extend("plate i in I { param u[i] : real[2] }", replace=True).fit()
    means = (fit.params["u"][user] * fit.params["v"][item]).sum(axis=1)
    assert (fit.method, fit.approximation) == ("variational", None)
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(r, means, fit.params["s"]).sum())


def test_one_topic_is_fitted_exactly():
    fit = plates.parse(TOPICS.format(K=1, topics=AS_PARAMS)).observe(w=[[0, 1, 1] * 10]).fit()
    assert fit.method == "em" and fit.log_likelihood == pytest.approx(10 * np.log(4 / 27))


def test_the_map_of_a_factorisation_is_a_peak_of_the_joint():
    table, _ = ratings()
    model = plates.parse(RATINGS.format(head="const mu = 3; const slope = 0.5", item=LATENT_ITEMS, noise=0.3))
    best, (user, item, x, r) = model.observe(table).map(), (table[name].to_numpy() for name in table)
    residuals = r - 3 - 0.5 * x - best["a"][user] - (best["u"][user] * best["v"][item]).sum(axis=1)
    priors = sum(stats.norm.logpdf(own).sum() for own in best.values())
    assert best.log_prob == pytest.approx(stats.norm.logpdf(residuals, 0, 0.3).sum() + priors)
    assert abs(np.bincount(user, residuals) / 0.09 - best["a"]).max() < 0.05


BLEND = """
const K = {K}; {topics}
plate d in D {{ theta[d] : simplex[K] ~ Dirichlet(0.2); let p[d] = theta[d] @ phi
  observed c[d] ~ Multinomial({words}, p[d]) }}
"""


def test_a_table_of_counts_is_fitted_as_its_tokens_are():
    truth, shares, tokens = corpus()
    counts = np.array([np.bincount(own, minlength=120) for own in tokens])
    fit = (
        plates.parse(BLEND.format(K=6, topics="param phi : simplex[K, V]", words=40)).observe(c=counts).fit()
    )
    phi = fit.params["phi"]
    assert fit.method == "variational" and distance(phi, truth) < 0.15
    by_token = plates.parse(TOPICS.format(K=6, topics=AS_PARAMS)).set(phi=phi).observe(w=tokens)
    orders = (gammaln(41) - gammaln(counts + 1).sum(axis=1)).sum()
    assert fit.elbo == pytest.approx(by_token.log_evidence(method="variational") + orders, abs=5)
    order = [abs(truth - own).sum(axis=1).argmin() for own in phi]
    assert abs(fit.model.predict("theta", {"c": counts[:5]}, seed=0).mean - shares[:5, order]).max() < 0.25


def test_the_bound_of_a_blend_is_below_its_integral():
    phi, counts = np.array([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]]), [5, 2, 3]
    text = BLEND.format(K=2, topics="const phi : simplex[K, V]", words=10).replace("0.2", "1")
    exact = np.log(quad(lambda t: stats.multinomial.pmf(counts, 10, [t, 1 - t] @ phi), 0, 1)[0])
    assert exact - 0.5 < ascent(plates.parse(text).set(phi=phi).observe(c=[counts])).elbo < exact


def test_topics_that_start_alike_come_apart():
    truth, _, tokens = corpus()
    model = plates.parse(TOPICS.format(K=6, topics=AS_PARAMS)).set(phi=np.full((6, 120), 1 / 120))
    assert distance(model.observe(w=tokens).fit().params["phi"], truth) < 0.15


def test_bayesian_pca_finds_the_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(rng.normal(size=(300, 2)) @ rng.normal(size=(2, 10)), 0.3)
    text = """param s; W : real[D, 2] ~ Normal(0, 1)
        plate n in N { z[n] : real[2] ~ Normal(0, 1); observed x[n] : real[D] ~ Normal(W @ z[n], s) }"""
    assert plates.parse(text).observe(x=x).fit().params["s"] == pytest.approx(0.3, abs=0.02)
