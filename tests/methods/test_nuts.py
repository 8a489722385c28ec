"""The No-U-Turn sampler."""

import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import special, stats

import plates
from plates.density import finite_sums
from plates.density.joint import Joint
from plates.errors import NotConverged
from plates.methods.costs import Costs
from plates.methods.mcmc.nuts.chain import compiled_density
from plates.methods.mcmc.nuts.metric import Metric, fitted_metric
from tests.methods.chain_coverage import CASES, FUNNEL, standardised_errors
from tests.methods.hierarchical import MODELS, published


@pytest.mark.parametrize("name", MODELS)
def test_published_posteriors(reference_data, name):
    model, truth = published(reference_data, name)
    found = model.marginals(method="nuts", seed=0)
    for variable, known in truth.items():
        assert found[variable].method == "nuts" and found[variable].diagnostics["divergences"] <= 4
        assert np.all(np.abs(found[variable].mean - known["mean"]) <= 4 * found[variable].error)


def test_a_funnel_beside_a_finite_variable_in_double_precision():
    model = plates.parse("""
        v ~ Normal(0, 3); plate i in 5 { x[i] ~ Normal(0, exp(v / 2)) }; observed y ~ Normal(sum(x), 1e9)
        c ~ Bernoulli(0.3); m ~ Normal(c, 1); observed o ~ Normal(m, 1)
        data y = 0; data o = 2""")
    neck, switch = (model.query(query, method="nuts", seed=0) for query in ("P(v < -4)", "P(c = 1)"))
    odds = np.array([0.7, 0.3]) * stats.norm.pdf(2, [0, 1], np.sqrt(2))
    assert abs(neck - stats.norm.cdf(-4 / 3)) <= 4 * neck.error
    assert abs(switch - odds[1] / odds.sum()) <= 4 * switch.error
    assert model.sample(5, method="nuts", seed=0)["v"].dtype == np.float64


def test_the_narrow_end_of_a_funnel_is_reached_though_the_data_rules_its_wide_end():
    rng = np.random.default_rng(0)
    s = rng.uniform(0.5, 2, 8)
    model = plates.parse("""
        mu ~ Normal(0, 5); tau ~ HalfCauchy(5)
        plate j in J { input s[j] : real; a[j] ~ Normal(mu, tau); observed y[j] ~ Normal(a[j], s[j]) }
    """).observe(y=rng.normal(0, np.hypot(s, 1.5)), s=s)
    found = model.query("P(tau < 0.03)", method="nuts", draws=40_000, seed=0)
    assert found == pytest.approx(model.query("P(tau < 0.03)", method="quadrature"), rel=0.25)


NECKS = {
    "Gamma": (
        "a[j] ~ Gamma(k, k); observed y[j] ~ Poisson(10 * a[j])",
        lambda y, k: stats.nbinom.logpmf(y, k, k / (k + 10)),
    ),
    "Beta": (
        "a[j] ~ Beta(k, 2 * k); observed y[j] ~ Binomial(30, a[j])",
        lambda y, k: stats.betabinom.logpmf(y, 30, k, 2 * k),
    ),
    "Dirichlet": (
        "a[j] : simplex[3] ~ Dirichlet(k); observed y[j] ~ Binomial(30, a[j, 0])",
        lambda y, k: stats.betabinom.logpmf(y, 30, k, 2 * k),
    ),
    "Truncated": (
        "a[j] ~ Truncated(Normal(10, 10 / sqrt(k)), low=0); observed y[j] ~ Normal(a[j], 3)",
        lambda y, k: (
            stats.norm.logpdf(y, 10, np.sqrt(9 + 100 / k))
            + stats.norm.logcdf((k / 10 + y / 9) / np.sqrt(k / 100 + 1 / 9))
            - stats.norm.logcdf(np.sqrt(k))
        ),
    ),
}


@pytest.mark.parametrize("family", NECKS)
def test_the_narrow_end_is_reached_for_other_families(family):
    (text, log_marginal), y = NECKS[family], np.array([9, 12, 4, 14, 8, 18, 7, 10, 11, 6])
    model = plates.parse(f"k ~ LogNormal(2, 2); plate j in J {{ {text} }}").observe(y=y)
    logs = np.linspace(-6, 14, 2000)
    weights = special.softmax(stats.norm.logpdf(logs, 2, 2) + log_marginal(y[:, None], np.exp(logs)).sum(0))
    found = model.query("P(log(k) > 6.5)", method="nuts", draws=40_000, seed=0)
    assert found == pytest.approx(weights @ (logs > 6.5), rel=0.25)


def test_the_narrow_end_is_reached_in_a_mixture_of_effects():
    y = np.array([-1.2, 0.7, -0.5, 1.6, -1.0, 1.1, -1.7, 0.4, -0.8, 1.3])
    model = plates.parse("""
        tau ~ HalfNormal(1)
        plate j in J { z[j] ~ Bernoulli(0.5); a[j] ~ Normal(2 * z[j] - 1, tau); observed y[j] ~ Normal(a[j], 0.3) }
    """).observe(y=y)
    found = model.query("E(log(tau))", method="nuts", seed=0)
    assert found == pytest.approx(model.query("E(log(tau))", method="quadrature"), abs=3 * found.error)


def test_divergences_that_smaller_steps_do_not_cure_are_refused():
    model = plates.parse("v ~ Normal(0, 6); x ~ Normal(0, 1000); observed y ~ Normal(x, exp(v)); data y = 1")
    for _ in range(2):
        with pytest.raises(NotConverged, match="of 2,000 nuts trajectories diverged"):
            model.query("P(v)", method="nuts", seed=0)


def test_a_hard_edge_is_no_divergence():
    found = plates.parse("x ~ Normal(0, 1)").query("P(x | x > 0.5)", method="nuts", seed=0)
    assert abs(found.mean - stats.truncnorm.mean(0.5, np.inf)) <= 4 * found.error


def test_a_finite_model_is_sent_to_gibbs():
    with pytest.raises(NotConverged, match="gibbs"):
        plates.parse("a ~ Bernoulli(0.5); b ~ Bernoulli(0.2 + 0.5 * a)").query("P(a | b = 1)", method="nuts")


@pytest.mark.parametrize("case", [case for case in CASES if "nuts on" in case])
def test_stated_errors_are_honest(case):
    errors = standardised_errors(case, 12)
    assert 0.4 < np.sqrt(np.mean(errors**2)) < 1.7


def test_a_seed_gives_the_same_draws_after_other_runs_and_after_pickling():
    model = plates.parse(FUNNEL)
    first, other, again = (model.query("E(v)", method="nuts", seed=seed) for seed in (0, 1, 0))
    assert first == again == pickle.loads(pickle.dumps(model)).query("E(v)", method="nuts", seed=0) != other


def test_counts_are_drawn_between_its_steps_from_a_possible_start():
    model = plates.parse("p ~ Beta(6, 4); n ~ Poisson(30); observed y ~ Binomial(n, p); data y = 20")
    found = model.query("E(p)", method="nuts", seed=0)
    assert abs(found - model.query("E(p)", method="quadrature")) <= 4 * found.error


def test_a_regression_far_from_zero_costs_nothing_for_each_row():
    rng = np.random.default_rng(0)
    x = 1e6 + rng.normal(size=(20_000, 3))
    y = x @ [1, -2, 0.5] + rng.normal(size=len(x))
    model = plates.parse("""
        b : real[3] ~ Laplace(0, 100); c ~ Cauchy(0, 1e7); s ~ HalfCauchy(1)
        plate n in N { input x[n] : real[3]; observed y[n] ~ Normal(c + x[n] @ b, s) }""").observe(x=x, y=y)
    found, problem = model.query("P(b)", seed=0), model._compiled.problem()
    slopes = np.linalg.lstsq(x - x.mean(axis=0), y - y.mean())[0]
    assert found.method == "nuts" and np.all(np.abs(found.mean - slopes) <= 4 * found.error)
    assert found.sd == pytest.approx(len(x) ** -0.5, rel=0.15)
    assert compiled_density(problem, tuple(Joint(problem).continuous), ()).program.cells < 1000


@pytest.mark.parametrize("seed", range(3))
def test_an_unused_component_is_found_again(seed):
    rng = np.random.default_rng(5)
    z = np.repeat(rng.random(20) < 0.25, 20)
    model = plates.parse("""
        plate k in 2 { A[k] : simplex[2] ~ Dirichlet(2); r[k] ~ Normal(3 * k, 1) }
        factor ordered = 0 < r[0] and r[0] < r[1]
        plate t in T {
          z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical(A[z[t-1]])
          observed y[t] ~ Exponential(r[z[t]])
        }""").observe(y=rng.exponential(np.where(z, 5, 40)))
    assert model.query("P(r)", method="nuts", seed=seed).mean == pytest.approx([1 / 40, 1 / 5], rel=0.3)


def test_gaussians_that_are_summed_out_are_drawn_afterwards(monkeypatch):
    monkeypatch.setattr(Costs, "moved_by_nuts", ["v"])
    model = plates.parse(FUNNEL)
    found = model.query("P(x)", method="nuts", seed=0, draws=100)
    assert np.all(np.abs(found.mean - model.query("P(x)").mean) <= 4 * found.error)


@pytest.mark.parametrize(
    ("rate", "seen", "method"), [(6, 0.5, "auto"), (40, 0.1, "auto"), (150, 0.02, "nuts")]
)
def test_the_counts_of_an_n_mixture_are_summed_out_as_far_as_they_reach(rate, seen, method):
    rng = np.random.default_rng(0)
    y = rng.binomial(rng.poisson(rate, (12, 1)), seen, (12, 2))
    model = plates.parse(f"""
        a ~ Normal({np.log(rate)}, 0.2); unused : real[3] ~ Normal(0, 1)
        plate i in I {{
          n[i] ~ Poisson(exp(a + 0 * sum(unused)))
          plate j in J {{ observed y[i, j] ~ Binomial(n[i], {seen}) }}
        }}""").observe(y=y)
    a, n = np.log(rate) + np.linspace(-1, 1, 201), np.arange(3 * rate + 60)
    joint = stats.poisson.pmf(n, np.exp(a)[:, None, None]) * stats.binom.pmf(y[..., None], n, seen).prod(
        axis=1
    )
    weights = stats.norm.pdf(a, np.log(rate), 0.2) * joint.sum(axis=2).prod(axis=1)
    first = joint[:, 0] @ n / joint[:, 0].sum(axis=1)
    for asked, values in ("a", a), ("n[0]", first):
        found = model.query(f"P({asked})", seed=0, method=method)
        assert found.method == "nuts"
        assert found.mean == pytest.approx(weights @ values / weights.sum(), abs=4 * found.error)


@pytest.mark.parametrize(("lag", "moves"), [(2, "1"), (3, "1"), (1, "c[n]"), (2, "c[n]")])
def test_chains_that_look_further_back_or_belong_to_classes_are_summed_out_natively(lag, moves, monkeypatch):
    """The class that never leaves zero is impossible for a sequence that shows a one."""
    rng = np.random.default_rng(lag)
    y = [rng.normal(2 * (np.arange(n) % lag == 0), 0.6) for n in (30, 1, 9)]
    model = plates.parse(f"""
        a ~ Normal(0, 2); s ~ HalfNormal(1)
        plate n in N {{ c[n] ~ Bernoulli(0.4); plate t in T[n] {{
          z[n, t] ~ Bernoulli({moves} * (0.3 if t < {lag} else sigmoid(a * z[n, t-{lag}] - z[n, t-1])))
          observed y[n, t] ~ Normal(2 * z[n, t], s); observed seen[n, t] ~ Bernoulli(z[n, t] / 2)
        }} }}""").observe(y=y, seen=[1 * (own > 2.6) for own in y])
    expected = model.query("E(a)", method="quadrature")
    monkeypatch.setattr(
        finite_sums, "log_sums_over_paths", native := Mock(wraps=finite_sums.log_sums_over_paths)
    )
    found = model.query("E(a)", method="nuts", seed=0)
    assert native.called and found == pytest.approx(expected, abs=4 * found.error)


def test_the_metric_finds_an_intercept_s_tie_to_its_effects_among_thousands_of_other_numbers():
    rng, root = np.random.default_rng(0), np.linalg.cholesky(np.linalg.inv(np.eye(30) + 20))
    draws = rng.normal(size=(4, 40, 3_000))
    slopes = -draws.copy()
    draws[..., :30], slopes[..., :30] = draws[..., :30] @ root.T, slopes[..., :30] @ np.linalg.inv(root)
    metric = fitted_metric(draws, slopes, 48, Metric.diagonal(np.ones(3_000)))
    covariance = metric.times(np.eye(30, 3_000))[:, :30]
    ratios = np.linalg.eigvals(np.linalg.solve(root @ root.T, covariance)).real
    assert ratios.min() > 1 / 2.5 and ratios.max() < 2.5
