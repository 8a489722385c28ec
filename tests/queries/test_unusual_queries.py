"""Slices, sums, undefined values, empty plates and pickles, against enumeration or a closed form."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import stats

import plates
from plates.errors import DataError, ImpossibleEvidence, LimitError, ModelError, QueryError

COUNT = plates.parse("k ~ Binomial(2, 0.5)\nplate n in 2 { j[n] ~ Binomial(2, 0.5) }")
CHAIN = plates.parse(
    """const A = [[0.7, 0.3], [0.2, 0.8]]
    plate t in T {
      z[t] : {lo, hi} ~ [0.4, 0.6] if t == 0 else Categorical(A[z[t-1]])
      observed y[t] ~ Normal([0, 2][z[t]], 1)
    }"""
)
STATIONARY = CHAIN.set(T=100)
TRIAL = plates.parse("plate g in G { p[g] ~ Beta(1, 1); observed k[g] ~ Binomial(10, p[g]) }").observe(
    {"g": [30, 10, 20], "k": [9, 1, 5]}
)


@pytest.mark.parametrize("query", ["E(1 / k)", "P(log(k))", "E(k / k)", "E(3 % j)", "P(3 % k, k)"])
def test_the_probability_of_undefined_values_is_not_dropped(query):
    with pytest.raises(QueryError, match="infinite or undefined"):
        COUNT.query(query)


def test_undefined_values_that_cannot_occur_do_no_harm():
    assert COUNT.query("E(1 / k | k > 0)") == pytest.approx(5 / 6)
    assert COUNT.query("E(1 / k if k > 0 else 0)") == pytest.approx(0.625)
    assert COUNT.query("E(k ^ 70)") == pytest.approx(2.0**68)


def test_slices_and_sums_of_a_long_chain_go_element_by_element():
    def exact(query):
        return STATIONARY.query(query, method="exact")

    assert exact("P(z[0:50] == hi)") == pytest.approx(np.full(50, 0.6))
    assert exact("P(z[1:T] != z[0:T-1])") == pytest.approx(np.full(99, 0.24))
    assert exact("E(sum(z[1:T] != z[0:T-1]))") == pytest.approx(99 * 0.24)
    assert exact("E(sum(z == hi) / T)") == pytest.approx(0.6)
    assert exact(f"P(z[60] = hi | z[10:60] = [{', '.join(['hi'] * 50)}])") == pytest.approx(0.8)


def test_events_of_slices_keep_their_labels():
    a, b = np.array([2, 6, 10]), np.array([10, 6, 2])
    found = TRIAL.query("P(p > [0.1, 0.5, 0.9])", method="exact")
    assert found == pytest.approx(stats.beta.sf([0.1, 0.5, 0.9], a, b))
    assert found.labels == [10, 20, 30] and "[30]" in repr(found)
    assert TRIAL.query("P(p[1:3] > 0.5)", method="exact") == pytest.approx(stats.beta.sf(0.5, a, b)[1:])
    assert TRIAL.query("E(mean(p))", method="exact") == pytest.approx(0.5)


def test_evidence_on_an_element_picked_at_random():
    model = plates.parse("plate n in 2 { c[n] ~ Bernoulli(0.3 + 0.4 * n) }")
    states = np.array(list(itertools.product([0, 1], repeat=2)))
    weights = stats.bernoulli.pmf(states, [0.3, 0.7]).prod(axis=1) * [c[c[0]] for c in states]
    assert model.query("E(c | c[c[0]] = 1)") == pytest.approx(weights @ states / weights.sum())
    with pytest.raises(ImpossibleEvidence):
        model.query("P(c | c[[0, 0]] = [0, 1])")


def test_do_cannot_leave_a_cell_without_a_distribution():
    with pytest.raises(QueryError, match="set whole"):
        plates.parse("m ~ Normal(0, 1); v : real[2] ~ Normal(m, 1)").query("P(v | do(v = [5, ?]))")


def test_map_of_a_gaussian_slice():
    walk = plates.parse("plate t in 4 { x[t] ~ Normal(1 if t == 0 else x[t-1], 1) }")
    best = walk.map("x[1:3]", method="exact")
    assert best["x[1:3]"] == pytest.approx([1, 1])
    assert best.log_prob == pytest.approx(stats.multivariate_normal.logpdf([0, 0], cov=[[2, 2], [2, 3]]))


def test_a_chain_may_look_back_by_a_slice():
    story = "plate t in T { observed y[t] ~ Normal(0, 1) if t < 2 else Normal(w @ y[t-2:t], 1) }"
    y = np.array([1.0, 2, 0, 1, 3, 2, 1])
    design = np.c_[y[:5], y[1:6]]
    learned = plates.parse(f"w : real[2] ~ Normal(0, 1)\n{story}").observe(y=y).query("w", method="exact")
    assert learned.mean == pytest.approx(np.linalg.solve(design.T @ design + np.eye(2), design.T @ y[2:]))
    known = plates.parse(f"const w = [0.2, 0.5]\n{story}").observe(y=y).set(T=9)
    assert known.query("y", method="exact").mean[-2:] == pytest.approx([0.9, 0.65])
    assert "y[t - 2:t])" in known.story()
    with pytest.raises(ModelError, match="depends on itself"):
        plates.parse("plate t in 5 { y[t] ~ Normal(0 if t < 2 else sum(y[t-2:t+1]), 1) }")


def test_a_coin_with_named_sides_is_conjugate():
    model = plates.parse(
        "t ~ Beta(2, 3)\nplate n in N { observed x[n] : {heads, tails} ~ [t, 1 - t] }\n"
        "data x = [heads, tails, heads, ?]"
    )
    assert model.query("t", method="exact").params == {"a": 4, "b": 4}
    assert model.query("P(x[3] = heads)", method="exact") == pytest.approx(0.5)
    assert model.query("x[3]", {"t": 0.2}).probs == pytest.approx([0.2, 0.8])
    assert model.set(N=5).query("x[4]", {"x[3]": "heads"}, method="exact")["heads"] == pytest.approx(5 / 9)


def test_the_cells_of_an_unobserved_multinomial():
    mixed = plates.parse("z ~ Bernoulli(0.5); y ~ Multinomial(3, [[0.2, 0.8], [0.6, 0.4]][z])")
    expected = stats.binom.pmf(np.arange(4), 3, [[0.2], [0.6]]).mean(axis=0)
    assert mixed.query("y", method="exact").probs[0] == pytest.approx(expected)
    compound = plates.parse("p ~ Dirichlet([2, 2, 4]); y ~ Multinomial(4, p)")
    assert compound.query("P(y[0] = 0)", method="exact") == pytest.approx(stats.betabinom.pmf(0, 4, 2, 6))


def test_labels_of_a_ragged_plate():
    model = plates.parse(
        "plate s in S { plate t in T[s] { x[s, t] ~ Normal(0, 1); observed y[s, t] ~ Normal(x[s, t], 1) } }"
    ).observe({"s": ["a", "a", "b", "b"], "t": [1, 2, 2, 3], "y": [2, 4, 6, 8]})
    assert model.query('x["a", "2"]').mean == pytest.approx(2)
    assert model.query('x["b", "2"]').mean == pytest.approx(3)
    with pytest.raises(DataError, match="no label"):
        model.query('x["a", "3"]')
    with pytest.raises(ModelError, match="position or a label"):
        model.query('x["a", 1]')


def test_an_empty_plate_has_empty_answers():
    model = plates.parse("plate n in 0 { a[n] ~ Bernoulli(0.3); b[n] ~ Poisson(1 + a[n]) }")
    assert "log probability" in repr(model.map("a"))
    assert model.query("P(a, b)").probs.size == 0


def test_too_many_draws_are_refused():
    with pytest.raises(LimitError, match="draws of z"):
        CHAIN.observe(y=[0, 1]).sample(2 * 10**8)
    with pytest.raises(LimitError, match="that many draws"):
        CHAIN.observe(y=[0, 1]).sample(10**12)


def test_models_and_answers_can_be_pickled():
    model = CHAIN.observe(y=[0, 1, 2])
    fitted = plates.parse("param m\nplate n in N { observed y[n] ~ Normal(m, 1) }").observe(y=[1, 3]).fit()
    answers = [
        *map(model.query, ["z", "P(*)", "map(*)", "P(z == hi)", "log_evidence()"]),
        *(model.sample(3, seed=0), model.simulate(0), model.explain("z"), fitted),
    ]
    assert [*map(repr, pickle.loads(pickle.dumps(answers)))] == [*map(repr, answers)]
    assert repr(pickle.loads(pickle.dumps(model)).query("z")) == repr(answers[0])


def test_a_derivation_says_what_is_given_and_how_groups_are_read():
    model = plates.parse(
        "plate j in J { a[j] ~ Normal(0, 1) }\n"
        "plate n in N { input g[n] : index[J]; observed y[n] ~ Normal(a[g[n]], 1) }"
    ).observe({"g": ["u", "v", "u"], "y": [1, 2, 3]})
    for query in "a", 'a["u"]', 'P(a["u"] > 0)':
        shown = str(model.explain(query))
        assert "Evidence: y." in shown and "p(a, y) = Π_j p(a[j]) Π_n p(y[n] | a[g[n]])" in shown


@pytest.mark.parametrize(
    ("written", "law", "limit"),
    [
        ("Normal(1, 2)", stats.norm(1, 2), 25),
        ("StudentT(40, 1, 2)", stats.t(40, 1, 2), 60),
        ("Laplace(1, 2)", stats.laplace(1, 2), 100),
        ("Beta(2, 90)", stats.beta(2, 90), 0.5),
        ("Gamma(3, 2)", stats.gamma(3, scale=0.5), 30),
        ("InverseGamma(30, 2)", stats.invgamma(30, scale=2), 1),
        ("Exponential(2)", stats.expon(scale=0.5), 30),
        ("LogNormal(0, 0.2)", stats.lognorm(0.2), 9),
        ("HalfNormal(2)", stats.halfnorm(scale=2), 22),
        ("Binomial(50000, 0.001)", stats.binom(50000, 0.001), 140),
        ("Poisson(1)", stats.poisson(1), 25),
        ("Geometric(0.5)", stats.geom(0.5, loc=-1), 80),
        ("NegativeBinomial(3, 0.5)", stats.nbinom(3, 0.5), 90),
    ],
)
def test_a_far_upper_tail_keeps_its_digits(written, law, limit):
    model = plates.parse(f"x ~ {written}")
    beyond, further = law.sf(limit), law.sf(1.1 * limit)
    assert model.query(f"P(x > {limit})") / beyond == pytest.approx(1)
    assert model.query(f"P(x > {limit} and x <= {1.1 * limit})") / (beyond - further) == pytest.approx(1)


def test_map_finds_the_tags_of_a_field_without_data():
    field = plates.parse(
        "plate t in T { input x[t] : real; observed var y[t] : {0, 1}; factor u[t] = exp(x[t] * y[t]) }"
    )
    assert field.observe(x=[1, -1]).map()["y"].tolist() == [1, 0]
    assert field.log_z({"x": [1, -1]}) == pytest.approx(np.log((1 + np.e) * (1 + 1 / np.e)))


def test_a_derivation_multiplies_across_a_plate_and_states_conditions():
    mixture = plates.parse(
        "c ~ Bernoulli(0.5)\nplate n in N { z[n] ~ Bernoulli(0.3 + 0.3 * c); observed y[n] ~ Normal(z[n], 1) }"
    )
    assert "ψ(c) = p(c) Π_n τ1[n](c)" in str(mixture.observe(y=[0, 1, 2] * 5).explain("c"))
    dice = plates.parse("a ~ DiscreteUniform(1, 3); b ~ Binomial(a, 0.5)")
    assert "ψ1(a, b) = P(b | a) 1[b >= 2]" in str(dice.explain("P(a | b >= 2)"))
