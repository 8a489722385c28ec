"""Gibbs sampling against elimination, quadrature, published posteriors and planted truths."""

import tracemalloc
from functools import reduce
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import integrate, stats

import plates
from plates.density.joint import Joint
from plates.errors import ModelError, NoExactRoute, NotConverged
from plates.methods.mcmc.gibbs import GibbsChains
from plates.methods.mcmc.moves import partition
from plates.queries.compiled import CompiledModel
from tests.methods import planted
from tests.methods.chain_coverage import SKEWED, TOPICS, standardised_errors
from tests.methods.hierarchical import MODELS, published

TWO_MODES = "x ~ Normal(1, 5); observed y ~ Normal(x ^ 2, 0.2); data y = 100"


def gibbs(model, query, **options):
    return model.query(query, method="gibbs", seed=0, **options)


def chains_of(model):
    return GibbsChains(Joint(CompiledModel(model.bound).problem()), np.random.default_rng(0))


def plan(model):
    return [(type(move).__name__, *sorted(move.names)) for move in chains_of(model).moves]


@pytest.mark.parametrize("name", MODELS)
def test_published_posteriors(reference_data, name):
    model, truth = published(reference_data, name)
    found = model.marginals(method="gibbs", seed=0)
    for variable, known in truth.items():
        assert found[variable].method == "gibbs" and np.min(found[variable].ess) >= 400
        assert np.all(np.abs(found[variable].mean - known["mean"]) <= 4 * found[variable].error)
        assert found[variable].sd == pytest.approx(known["sd"], rel=0.2)


@pytest.mark.parametrize("case", ["slice", "collapsed switches", "grid"])
def test_the_truth_is_usually_within_two_errors(case):
    errors = standardised_errors(case, 4)
    assert np.sum(np.abs(errors) > 2) <= 1 and np.abs(errors).max() < 4


def test_a_seed_fixes_the_draws():
    first, second = (plates.parse(SKEWED).sample(50, method="gibbs", seed=3)["x"] for _ in range(2))
    assert np.array_equal(first, second)


# Each is small enough for an exact answer or for quadrature, and takes the move that is named.
SMALL = {
    "counts that repeat within a row": (
        "CollapsedMove",
        """pi : simplex[2] ~ Dirichlet([3, 1]); plate k in 2 { phi[k] : simplex[3] ~ Dirichlet(0.5) }
        plate d in 9 { z[d] ~ Categorical(pi); plate n in 3 { observed w[d, n] ~ Categorical(phi[z[d]]) } }
        data w = [[0,0,1], [0,0,0], [2,2,1], [2,2,2], [1,?,0], [0,2,2], [1,1,1], [0,0,2], [2,1,2]]""",
        "P(z[0] == z[4])",
    ),
    "chances, one of them fixed": (
        "CollapsedMove",
        """w ~ Beta(2, 2); p ~ Beta(1, 3)
        plate n in 10 { z[n] ~ Bernoulli(w); observed x[n] ~ Bernoulli(p) if z[n] == 1 else Bernoulli(0.9) }
        data x = [1, 0, 0, 1, 1, 0, 1, 0, 0, 1]; data z = [1, ?, ?, ?, ?, ?, ?, ?, ?, ?]""",
        "E(w * p)",
    ),
    "a mixture": (
        "SideBySideMove",
        """plate k in 2 { mu[k] ~ Normal(k, 2) }
        plate n in 9 { z[n] ~ [0.3, 0.7]; observed x[n] ~ Normal(mu[z[n]], 1.5) }
        data x = [-1.1, 0.3, 2.2, 1.9, ?, -0.4, 0.8, 3.0, 1.1]""",
        "E(mu[0] + mu[1])",
    ),
    "a count with no upper end": (
        "SliceMove",
        "n ~ Poisson(12); plate i in 3 { observed y[i] ~ Binomial(n, 0.4) }; data y = [4, 7, 5]",
        "E(n)",
    ),
    "a chain that is not conjugate": (
        "SliceMove",
        """plate t in 3 { h[t] ~ Normal(0, 1) if t == 0 else Normal(h[t-1], 0.7); let rate[t] = exp(h[t])
        observed y[t] ~ Poisson(rate[t]) }; data y = [0, 3, 5]""",
        "E(h[1])",
    ),
    "a scale whose prior allows invalid values": (
        "SliceMove",
        "s ~ Normal(1, 1); plate j in 3 { a[j] ~ Normal(0, s); observed y[j] ~ Normal(a[j], 1) }; data y = [0, 1, -1]",
        "E(s)",
    ),
    "nested bounds and a condition": (
        "SliceMove",
        "u ~ Uniform(0, 10); v ~ Uniform(0, u); observed y ~ Laplace(v, 1); data y = 2",
        "E(u | v > 1.5)",
    ),
}


@pytest.mark.parametrize("case", SMALL)
def test_each_move_agrees_with_an_exact_route(case):
    move, text, query = SMALL[case]
    model = plates.parse(text)
    assert move in [entry[0] for entry in plan(model)]
    found, truth = gibbs(model, query), model.query(query, seed=0)
    assert truth.method != "gibbs"
    assert abs(found - truth) <= 4 * np.hypot(found.error, truth.error)


@pytest.mark.parametrize("move", ["TotalsMove", "TrialMove"])
def test_finite_variables_whose_table_would_be_too_large(move, monkeypatch):
    if move == "TrialMove":
        monkeypatch.setattr(partition, "TotalsMove", Mock(side_effect=NoExactRoute("no totals", ())))
    model = plates.parse(
        "plate j in 6 { g[j] : index[30] ~ Categorical(ones(30) / 30) }; observed y ~ Normal(sum(g), 20); data y = 15"
    )
    assert plan(model) == [(move, "g")]
    ways = reduce(np.convolve, [np.ones(30)] * 6)
    totals = np.arange(len(ways))
    weights = ways * stats.norm.pdf(15, totals, 20)
    found = gibbs(model, "E(sum(g))")
    assert abs(found - weights @ totals / weights.sum()) <= 4 * found.error


def test_blocks_are_as_large_as_the_engine_allows():
    schools = plates.parse(MODELS["eight_schools"]).observe(y=[1, 2], sigma=[1, 1])
    assert plan(schools) == [("SliceMove", "tau"), ("ExactMove", "mu", "theta")]
    assert plan(plates.parse(TOPICS)) == [("CollapsedMove", "phi", "theta", "z")]


def test_determinism_does_not_trap_a_wide_network():
    """Every variable is tied to the others by parities, so no single one can change."""
    lines = [f"a{i} ~ Bernoulli({0.2 + 0.04 * i})" for i in range(14)]
    lines += [
        f"observed p{i} ~ Bernoulli(1 if a{i} != a{i + 1} else 0); data p{i} = {i % 2}" for i in range(13)
    ]
    model = plates.parse("\n".join(lines))
    assert plan(model)[0][0] == "CutsetGibbsMove"
    found = gibbs(model, "P(a0 = 1)")
    assert abs(found - model.query("P(a0 = 1)")) <= 4 * found.error


def test_a_strongly_coupled_grid(reference_data):
    model = plates.load(reference_data / "networks" / "Grids_12.uai")
    exact, found = model.marginals(), model.marginals(method="gibbs", seed=0)
    assert all(
        (np.abs(found[name].probs - exact[name].probs) <= 5 * found[name].error).all() for name in exact
    )


def test_a_mixture_is_aligned_and_says_so():
    groups, x = planted.clusters(120)
    model = plates.parse(planted.MIXTURE).set(K=3).observe(x=x)
    found = gibbs(model, "P(mu)")
    assert found.mean == pytest.approx([x[groups == k].mean() for k in range(3)], abs=0.03)
    assert any("aligned" in note for note in found.notes)
    assert gibbs(model, "P(pi)").mean == pytest.approx((np.bincount(groups) + 1) / 123, abs=0.01)
    assert np.array_equal(gibbs(model, "P(z)").probs.argmax(axis=1), groups)


def test_components_that_the_prior_tells_apart_keep_their_labels():
    text = """plate k in 2 { mu[k] ~ Normal(5 - 10 * k, 1) }
    plate n in N { z[n] ~ [0.5, 0.5]; observed x[n] ~ Normal(mu[z[n]], 1) }"""
    found = gibbs(plates.parse(text).observe(x=np.tile([5.0, -5.0], 10)), "P(mu)")
    assert found.mean == pytest.approx([5, -5], abs=0.05)
    assert not any("exchangeable" in note for note in found.notes)


def test_lda_recovers_planted_topics():
    model, truth = planted.corpus(topics=3, words=30, documents=40, length=40)
    found = model.query("P(phi)", seed=0)
    assert found.method == "gibbs" and planted.topic_distance(found.mean, truth["phi"]) < 0.1


@pytest.mark.parametrize("plated", [True, False])
def test_topic_models_never_hold_tokens_times_vocabulary(plated):
    whole = planted.LDA.replace(
        "plate k in K { phi[k] : simplex[V] ~ Dirichlet(0.1) }", "phi : simplex[K, V] ~ Dirichlet(0.1)"
    )
    model = plates.parse(planted.LDA if plated else whole).set(K=3, V=5000)
    chains_of(plates.parse(TOPICS)).start(np.ones(4, bool))  # loads the kernel
    tracemalloc.start()
    try:
        words = model.set(D=50, N=200).simulate(seed=0)["w"]
        chains_of(model.observe(w=words)).start(np.ones(4, bool))
        assert tracemalloc.get_traced_memory()[1] < 8 * words.size * 5000 / 5
    finally:
        tracemalloc.stop()


def test_a_factorisation_answers_what_rotation_leaves_unchanged():
    text = """plate j in 8 { v[j] : real[2] ~ Normal(0, 1) }
    plate i in 10 { u[i] : real[2] ~ Normal(0, 1); plate j in 8 { observed r[i, j] ~ Normal(u[i] @ v[j], 0.3) } }"""
    rng = np.random.default_rng(1)
    ratings = rng.normal(size=(10, 2)) @ rng.normal(size=(2, 8))
    model = plates.parse(text).observe(r=np.where(np.eye(10, 8), np.nan, ratings))
    assert gibbs(model, "P(r[1, 1])").mean == pytest.approx(ratings[1, 1], abs=0.3)
    found = gibbs(model, "P(u[0])")
    assert np.all(np.abs(found.mean) <= 4 * found.error) and "rotation" in found.notes[-1]


@pytest.mark.parametrize("child", ["Normal(0, exp(v / 2))", "Laplace(0, exp(v / 2))"])
def test_the_neck_of_a_funnel_is_reached(child):
    model = plates.parse(
        f"v ~ Normal(0, 3); plate i in 9 {{ x[i] ~ {child}; observed y[i] ~ Normal(x[i], 1e9) }}"
    )
    found = gibbs(model.observe(y=np.zeros(9)), "P(v < -4)")
    assert abs(found - stats.norm.cdf(-4 / 3)) <= 4 * found.error


def test_separate_modes_are_refused_and_sampled_one_at_a_time():
    model = plates.parse(TWO_MODES)
    with pytest.raises(NotConverged, match="different modes"):
        gibbs(model, "P(x)")
    drawn = model.sample(100, method="gibbs", seed=0)
    assert np.ptp(drawn["x"]) < 1 and "one mode" in drawn.notes[-1]
    assert gibbs(model, "E(abs(x))") == pytest.approx(10, abs=0.01)


def test_a_mode_of_no_probability_is_left():
    def density(x):
        return stats.norm.pdf(x, 8, 1.5) * stats.norm.pdf(100, x**2, 0.2)

    found = gibbs(plates.parse(TWO_MODES.replace("Normal(1, 5)", "Normal(8, 1.5)")), "E(x)")
    truth = integrate.quad(lambda x: x * density(x), 9.8, 10.2)[0] / integrate.quad(density, 9.8, 10.2)[0]
    assert abs(found - truth) <= 4 * found.error


def test_no_possible_start_is_an_error_that_names_its_cause():
    with pytest.raises(NotConverged, match="impossible or only very unlikely"):
        gibbs(plates.parse("u ~ Uniform(0, 1); observed y ~ Uniform(0, u); data y = 2"), "P(u)")
    with pytest.raises(ModelError, match="sd"):
        gibbs(plates.parse("s ~ HalfNormal(1); observed y ~ Normal(0, -s); data y = 2"), "P(s)")
