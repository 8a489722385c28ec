"""Each form of query and evidence on small models, and the mistakes that must not give a number."""

import numpy as np
import pytest
from scipy import stats

import plates
from plates.errors import DataError, ImpossibleEvidence, ModelError, QueryError

DICE = plates.parse("a ~ DiscreteUniform(1, 6); b ~ DiscreteUniform(1, 6); let s = a + b")
LEVEL = plates.parse(
    "plate t in T { x[t] ~ Normal(0, 1); observed y[t] ~ Normal(x[t], 1) }\ndata t = columns[year]"
)
YEARS = {"year": [2001, 2002, 2003], "y": [1.0, 2.0, 4.0]}


def test_expressions_events_and_conditions():
    assert DICE.query("s")[7] == pytest.approx(1 / 6)
    assert DICE.query("P(a - b)").states == tuple(range(-5, 6))
    assert DICE.query("P(a | s >= 10)").probs == pytest.approx(np.array([0, 0, 0, 1, 2, 3]) / 6)
    assert DICE.query("P(a | s = 3)").probs == pytest.approx([0.5, 0.5, 0, 0, 0, 0])
    assert DICE.query("E(a * b | a == b)") == pytest.approx(91 / 6)
    assert DICE.query("P(a = 1, b = 2)") == pytest.approx(1 / 36)
    assert DICE.query("P(a == 1 or b == 1)") == pytest.approx(11 / 36)
    assert DICE.query("P(a / 2)").mean == pytest.approx(1.75)
    assert DICE.query("P(s, a)")[7, 3] == pytest.approx(1 / 36)
    assert dict(DICE.query("map(s)")) == {"s": 7}
    assert DICE.query("map(s)").log_prob == pytest.approx(np.log(1 / 6))
    assert DICE.query("log_evidence(s = 12)") == pytest.approx(np.log(1 / 36))
    assert DICE.query("independent(a, b)") is True
    assert DICE.query("independent(a, b | s)") is False
    drawn = DICE.sample(500, "s >= 11", seed=0)
    assert (drawn["s"] == drawn["a"] + drawn["b"]).all() and set(drawn["s"]) == {11, 12}


def test_integer_states_stand_for_their_values():
    spins = plates.parse("var a, b : {-1, 1}\nfactor f = exp(800 * a * b)\nfactor g = exp(0.5 * a)")
    assert spins.query("E(b)") == pytest.approx(np.tanh(0.5))
    assert spins.log_z() == pytest.approx(800 + np.log(2 * np.cosh(0.5)))
    assert set(spins.sample(50, seed=0)["a"]) == {-1, 1}
    assert spins.query("b", given={"a": "-1"})[-1] == 1


def test_a_count_may_depend_on_counts_in_ways_that_only_impossible_states_break():
    model = plates.parse("n ~ DiscreteUniform(0, 3); k ~ Binomial(n, 0.5); j ~ Binomial(n - k, 0.5)")
    assert model.query("E(j)") == pytest.approx(1.5 / 4)
    with pytest.raises(ModelError, match="n must be"):
        plates.parse("n ~ DiscreteUniform(0, 3); k ~ Binomial(3, 0.5); j ~ Binomial(n - k, 0.5)").query("j")


def test_a_prior_is_given_in_closed_form_and_labelled():
    model = plates.parse("a ~ Poisson(3); b ~ StudentT(4, 1, 2); c ~ Binomial(4, 0.3); d ~ Cauchy(0, 1)")
    assert (model.query("a").params, model.query("a").given) == ({"rate": 3}, "")
    assert model.query("P(a >= 2)") == pytest.approx(stats.poisson(3).sf(1))
    assert model.query("P(a == 2)") == pytest.approx(stats.poisson(3).pmf(2))
    assert model.query("b").quantile(0.9) == pytest.approx(stats.t(4, 1, 2).ppf(0.9))
    assert model.query("c").probs == pytest.approx(stats.binom(4, 0.3).pmf(range(5)))
    with pytest.raises(QueryError, match="no expectation"):
        model.query("E(d)")


def test_elements_slices_and_labels():
    model = LEVEL.observe(YEARS)
    assert model.query('P(x["2003"])').mean == pytest.approx(2)
    assert model.query("P(x[1:3])").labels == [2002, 2003]
    np.testing.assert_allclose(model.query("P(x > 1)"), stats.norm([0.5, 1, 2], 0.5**0.5).sf(1))
    np.testing.assert_allclose(model.query("E(2 * x - y)"), 0, atol=1e-12)
    assert model.query("P(mean(x))").sd == pytest.approx(np.sqrt(0.5 / 3))
    assert model.query('P(y["2002"])').sd == 0
    shuffled = LEVEL.observe({name: column[::-1] for name, column in YEARS.items()})
    assert shuffled.query("x").to_frame()[["t", "mean"]].values.tolist() == [
        [2003, pytest.approx(2)],
        [2002, pytest.approx(1)],
        [2001, pytest.approx(0.5)],
    ]


def test_evidence_on_a_whole_plate_gives_it_its_size():
    model = plates.parse("theta ~ Beta(1, 1)\nplate n in N { observed x[n] ~ Bernoulli(theta) }")
    assert model.query("theta", given={"x": [1, 1, 0]}).params == {"a": 3, "b": 2}
    assert model.set(N=3).query("P(theta | x = [1, ?, 0], x[1] = 1)").params == {"a": 3, "b": 2}


def test_an_intervention_on_one_element_of_a_chain():
    model = plates.parse("const T = 4\nplate t in T { x[t] ~ Normal(0 if t == 0 else x[t-1], 1) }")
    posterior = model.query("P(x | do(x[2] = 5))")
    np.testing.assert_allclose([posterior.mean, posterior.sd**2], [[0, 0, 5, 5], [1, 2, 0, 1]], atol=1e-12)
    assert model.sample(9, "do(x[2] = 5)", seed=0)["x"][:, 2].tolist() == [5] * 9


def test_a_let_along_a_chain_and_a_sum_over_a_ragged_plate():
    model = plates.parse(
        """plate t in T {
          input u[t] : real
          let total[t] = u[t] if t == 0 else total[t-1] + u[t]
          observed y[t] ~ Normal(a * total[t], 1)
        }
        a ~ Normal(0, 1)"""
    ).observe(u=np.ones(100), y=np.arange(1, 101))
    squares = (np.arange(1, 101) ** 2).sum()
    assert model.query("a").mean == pytest.approx(squares / (squares + 1))
    ragged = plates.parse(
        "const N = [1, 3]\nplate d in 2 { plate n in N[d] { z[d, n] ~ Bernoulli(0.5) }\nlet c[d] = sum(z[d]) }"
    )
    np.testing.assert_allclose(ragged.query("c").probs, [[0.5, 0.5, 0, 0], np.array([1, 3, 3, 1]) / 8])


def test_an_empty_plate_leaves_the_prior():
    model = plates.parse(
        "theta ~ Beta(2, 3)\nplate n in N { z[n] ~ Bernoulli(theta); observed x[n] ~ Normal(z[n], 1) }"
    ).set(N=0)
    assert model.query("theta").params == {"a": 2, "b": 3}
    assert model.query("z").probs.shape == (0, 2)
    assert model.sample(3, seed=0)["x"].shape == (3, 0)
    assert model.log_evidence() == 0


def test_simulating_with_data_draws_from_the_posterior():
    model = plates.parse("mu ~ Normal(0, 100)\nplate n in N { observed x[n] ~ Normal(mu, 1) }")
    fresh = model.observe(x=np.full(400, 50.0)).simulate(seed=0)
    assert fresh["x"].mean() == pytest.approx(50, abs=0.4) and fresh["x"].std() == pytest.approx(1, abs=0.2)
    assert np.array_equal(fresh["x"], model.observe(x=np.full(400, 50.0)).simulate(seed=0)["x"])


@pytest.mark.parametrize("length", [50, 3000])
def test_simulating_a_chain(length):
    model = plates.parse(
        "r ~ Uniform(0.89, 0.9)\nplate t in T { x[t] ~ Normal(0 if t == 0 else r * x[t-1], 1) }"
    ).set(T=length)
    x = model.sample(60_000 // length, seed=0)["x"]
    assert (x[:, 1:] * x[:, :-1]).sum() / (x[:, :-1] ** 2).sum() == pytest.approx(0.895, abs=0.01)


@pytest.mark.parametrize(
    ("model", "query", "error", "cause"),
    [
        (LEVEL.observe(YEARS), "P(x[1])", ModelError, 'write a label in quotes, as in "2002"'),
        (LEVEL.observe(YEARS), 'P(x["1999"])', DataError, "no label"),
        (LEVEL.observe(YEARS), 'P(x | y["2001"] = 9)', ImpossibleEvidence, "contradicts"),
        (LEVEL.observe(YEARS), 'P(y | do(x["2001"] = 9))', QueryError, "has data"),
        (LEVEL.observe(y=[1, 2]), "P(x[2])", ModelError, "outside plate"),
        (LEVEL, "P(x)", DataError, "size T is unknown"),
        (DICE, "P(a | s = 13)", ImpossibleEvidence, "impossible"),
        (DICE.observe({"a": [1, 2]}), "P(b)", QueryError, "predict"),
        (plates.parse("param m\nx ~ Normal(m, 1)"), "x", QueryError, "fit"),
        (plates.parse("input u : real\nx ~ Normal(u, 1)"), "x", DataError, "input u has no data"),
        (plates.parse("x ~ p()"), "x", QueryError, "can be drawn"),
        (plates.parse("k ~ DiscreteUniform(0, 2)\nx ~ Normal([1, 2][k], 1)"), "x", ModelError, "range"),
        (plates.parse("k ~ Bernoulli(0.5)\nx ~ Normal(0, k - 0.5)"), "x", ModelError, "sd must be"),
        (plates.parse("var a : {0, 1}\nfactor f = a - 0.5"), "a", ModelError, "negative"),
        (plates.parse("a ~ Normal(0, 1); let b = a * a"), "P(a | b = 1)", QueryError, "no linear"),
        (
            plates.parse(
                "s ~ DiscreteUniform(1851, 1860)\nplate t in T { observed x[t] ~ Poisson(3 if t < s else 1) }"
            ).observe(x=[1] * 10),
            "s",
            ModelError,
            "outside that range",
        ),
    ],
)
def test_mistakes_are_errors_that_name_their_cause(model, query, error, cause):
    with pytest.raises(error, match=cause):
        model.query(query)


def test_explain_shows_plate_and_chain_steps():
    coin = plates.parse("theta ~ Beta(2, 2)\nplate n in N { observed x[n] ~ Bernoulli(theta) }").observe(
        x=[1, 1, 0]
    )
    derivation = coin.explain("P(theta)")
    assert "Beta(theta | Σ_n x[n] + 2, Σ_n (1 - x[n]) + 2)" in str(derivation)
    assert "Beta(a = 4, b = 3)" in str(derivation)
    chain = plates.parse(
        """plate t in T {
          z[t] ~ Bernoulli(0.5 if t == 0 else 0.2 + 0.6 * z[t-1])
          w[t] ~ Bernoulli(0.1 + 0.8 * z[t])
          observed x[t] ~ Normal(w[t], 1)
        }"""
    ).observe(x=[0.1, 0.9, 1.2] * 5)
    derivation = chain.explain("P(z[1])", order=["w"])
    assert (derivation.order, derivation.steps[-1].kind, derivation.largest) == (["w[t]", "z[t]"], "chain", 4)
    np.testing.assert_allclose(derivation.posterior, chain.query("P(z[1])").probs)


def test_a_vector_that_rows_pick_from_answers_as_the_plate_it_amounts_to():
    rows = "mu ~ Normal(0, 3)\nplate n in N { input g[n] : index[J]; observed y[n] ~ Normal(a[g[n]], 1) }\n"
    rng = np.random.default_rng(0)
    data = {"g": rng.permutation(np.arange(20_000) % 4000), "y": rng.normal(size=20_000)}
    vector, plated = (
        plates.parse(rows + effects).observe(data)
        for effects in ("a : real[J] ~ Normal(mu, 2)", "plate j in J { a[j] ~ Normal(mu, 2) }")
    )
    for query in ("a", "P(a[7])", "P(a[2:5])"):
        np.testing.assert_allclose(vector.query(query, method="exact").sd, plated.query(query).sd)
    assert vector.predict("y", {"g": [3]}).mean == pytest.approx(plated.query("P(a[3])").mean)


def test_an_order_that_cuts_across_a_plate_is_followed_and_costed():
    model = plates.parse(
        """var X, Z : {0, 1}
        plate m in M {
          var Y[m] : {0, 1}
          factor f[m] = [[3, 1], [1, 2]][X, Y[m]]
          factor g[m] = [[2, 1], [1, 2]][Y[m], Z]
        }"""
    )
    small = model.set(M=3).explain("P(Z)", order=["X"])
    assert (small.order[0], small.largest) == ("X", 2**4)
    np.testing.assert_allclose(small.posterior, model.set(M=3).query("Z").probs)
    assert model.set(M=40).explain("P(Z)", order=["X", "Y"]).largest == 2**41
    assert model.set(M=10**6).explain("P(Z)", order=["Y"]).largest == 8


def test_a_forecast_does_not_keep_a_chains_tables_from_being_exact():
    model = plates.parse(
        """A : simplex[2, 2] ~ Dirichlet(1)
        plate t in T { observed s[t] : index[2] ~ [0.5, 0.5] if t == 0 else Categorical(A[s[t-1]]) }"""
    ).observe(s=[0, 0, 0, 1, 1, 0] + [None] * 60)
    np.testing.assert_allclose(model.query("A", method="exact").params["alpha"], [[3, 2], [2, 2]])
    assert model.sample(4000, seed=0, method="exact")["s"][:, 6].mean() == pytest.approx(0.4, abs=0.04)


def test_a_chain_puts_dates_in_order():
    model = plates.parse("plate t in T { observed y[t] ~ Normal(0 if t == 0 else y[t-1], 1) }")
    dated = model.observe({"t": ["2020-03-02", "2020-03-01"], "y": [1, 2]})
    assert dated.log_evidence() == pytest.approx(model.observe(y=[2, 1]).log_evidence())
