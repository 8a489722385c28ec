"""The order in which "auto" tries the approximations."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import plates
from plates.density.holding import smallest_holding
from plates.errors import NotConverged
from plates.methods.costs import costs_of
from plates.methods.importance.laplace import importance_sampler
from tests.methods import planted

RNG = np.random.default_rng(0)
ROWS = {"x": RNG.normal(size=(2000, 12)), "g": RNG.integers(100, size=2000), "y": RNG.integers(2, size=2000)}
INPUTS = "plate n in N { input x[n] : real[12]; input g[n] : index[J] }\n"
FIRST = {
    "one scale over Gaussian effects": (
        "s ~ HalfNormal(1); plate j in J { u[j] ~ Normal(0, s) }",
        "Normal(u[g[n]], 1)",
        "quadrature",
    ),
    "effects under a link": (
        "s ~ HalfNormal(1); plate j in J { u[j] ~ Normal(0, s) }",
        "Bernoulli(sigmoid(u[g[n]]))",
        "nuts",
    ),
    "a product of many Gaussians": (
        "v : real[2] ~ Normal(0, 1); plate j in J { u[j] : real[2] ~ Normal(0, 1) }; w : real[2, 12] ~ Normal(0, 1)",
        "Normal(u[g[n]] @ (v + w @ x[n]), 1)",
        "gibbs",
    ),
    "many effects under a link, each with a switch": (
        "plate n in N { on[n] ~ Bernoulli(0.5); e[n] ~ Normal(0, 1) }",
        "Bernoulli(on[n] * sigmoid(e[n]))",
        "nuts",
    ),
    "switches that set the scales of coefficients": (
        "s ~ HalfNormal(1); plate d in 12 { on[d] ~ Bernoulli(0.5); b[d] ~ Normal(0, 1 if on[d] == 1 else 0.1) }",
        "Normal(x[n] @ b, s)",
        "nuts",
    ),
    "switches that every row reads": (
        "plate d in 12 { on[d] ~ Bernoulli(0.5); b[d] ~ Normal(0, 1) }",
        "Bernoulli(sigmoid(x[n] @ (on * b)))",
        "nuts",
    ),
    "switches between a spike and a slab": (
        "s ~ HalfNormal(1); plate d in 24 { on[d] ~ Bernoulli(0.5); b[d] ~ Normal(0, on[d] + 0.001) }",
        "Normal(x[n] @ b[0:12] + sum(b), s)",
        "gibbs",
    ),
}


def first_to_try(model):
    work = costs_of(model._compiled.problem()).seconds
    return min(["gibbs", *work], key=work.get)


@pytest.mark.parametrize("name", FIRST)
def test_the_cheapest_method_comes_first(name):
    priors, likelihood, expected = FIRST[name]
    model = plates.parse(f"{priors}\n{INPUTS}plate n in N {{ observed y[n] ~ {likelihood} }}")
    assert first_to_try(model.observe(**ROWS)) == expected


def test_a_small_mixture_goes_to_nuts_and_a_topic_model_to_gibbs():
    assert first_to_try(plates.parse(planted.MIXTURE).set(K=3).observe(x=planted.clusters(3000)[1])) == "nuts"
    assert first_to_try(planted.corpus(3, 30, 40, 40)[0]) == "gibbs"


def test_nuts_sums_out_a_gaussian_chain_only_if_it_is_long():
    model = plates.parse("""
        s ~ HalfNormal(1); q ~ HalfNormal(1)
        plate t in T { h[t] ~ Normal(0, 5) if t == 0 else Normal(h[t-1], q); observed y[t] ~ Normal(h[t], s) }""")
    short, long = (costs_of(model.observe(y=RNG.normal(size=n))._compiled.problem()) for n in (300, 5000))
    assert set(short.moved_by_nuts) == {"s", "q", "h"} and set(long.moved_by_nuts) == {"s", "q"}


def test_a_gaussian_process_is_summed_out_and_its_scales_are_sampled():
    model = plates.load(Path(__file__).parents[2] / "examples" / "gaussian_process.plate")
    found = model.query("P(sigma)", seed=0)
    assert found.method == "importance"
    assert found.mean == pytest.approx(0.2101, abs=4 * found.error)


@pytest.mark.parametrize("switches", [15, 17])
def test_no_trial_lists_all_the_states_of_many_switches(switches):
    model = plates.parse("""
        p ~ Beta(1, 3); s ~ HalfNormal(2)
        plate d in D { on[d] ~ Bernoulli(p); b[d] ~ Normal(0, 1) }
        plate n in N { input x[n] : real[D]; observed y[n] ~ Normal(x[n] @ (on * b), s) }""")
    rng = np.random.default_rng(0)
    model = model.observe(x=rng.normal(size=(200, switches)), y=rng.normal(size=200))
    tracemalloc.start()
    try:
        assert first_to_try(model) == "nuts"
        assert tracemalloc.get_traced_memory()[1] < 500e6
    finally:
        tracemalloc.stop()


def test_hopeless_weights_are_given_up_long_before_the_most_draws():
    model = plates.parse("plate i in I { n[i] ~ Poisson(7); observed y[i] ~ Binomial(n[i], 0.9) }")
    with pytest.raises(NotConverged, match=r"\b\d\d,\d\d\d draws"):
        model.observe(y=np.arange(30) % 9).log_evidence(seed=0)


def test_a_few_more_numbers_are_held_rather_than_list_every_assignment_of_the_rows():
    model = plates.parse("""
        a ~ Normal(0, 2); s ~ HalfNormal(1)
        plate n in N { wild[n] ~ Bernoulli(0.1); observed y[n] ~ Normal(a, 10 * s if wild[n] == 1 else s) }""")
    few, more = (model.observe(y=np.arange(n) / n)._compiled.problem() for n in (5, 16))
    assert smallest_holding(few) == ["s"] and smallest_holding(more) == ["a", "s"]


TALL = """
a ~ Normal(0, 5); w : real[4] ~ Normal(0, SCALE)
plate n in N { input x[n] : real[4]; observed y[n] ~ Bernoulli(sigmoid(a + w @ x[n])) }"""


def test_a_tall_regression_is_weighted_about_its_mode_unless_it_has_a_funnel():
    from statsmodels.api import Logit

    rng = np.random.default_rng(0)
    x = rng.normal([50, 170, 5e4, 0], [12, 9, 2e4, 1], (60_000, 4))
    y = 1 * ((x - x.mean(axis=0)) @ [0.03, -0.02, 1e-5, 1] > rng.logistic(size=60_000))
    found = plates.parse(TALL.replace("SCALE", "2")).observe(x=x, y=y).query("w", seed=0)
    peer = Logit(y, np.column_stack([x, np.ones(60_000)])).fit(disp=0)
    assert found.method == "importance" and (abs(found.mean - peer.params[:4]) < 0.2 * peer.bse[:4]).all()
    assert found.sd == pytest.approx(peer.bse[:4], rel=0.12)
    assert (
        first_to_try(plates.parse("s ~ HalfNormal(1)" + TALL.replace("SCALE", "s")).observe(x=x, y=y))
        == "nuts"
    )


def test_tall_data_with_several_modes_is_left_to_chains():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 30, 40_000)
    model = plates.parse("""
        a ~ HalfNormal(3); f ~ HalfNormal(5); p ~ Normal(0, 1); s ~ HalfNormal(1)
        plate n in N { input t[n]; observed y[n] ~ Normal(a * cos(f * t[n] + p), s) }""")
    with pytest.raises(NotConverged, match="several modes"):
        importance_sampler(model.observe(t=t, y=rng.normal(np.cos(6.4 * t)))._compiled.problem(), rng, False)
