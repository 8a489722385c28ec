"""Predictions, interventions and unusual evidence answer the question that was asked."""

import math

import numpy as np
import pytest
from scipy import stats

import plates
from plates.errors import DataError, ImpossibleEvidence, ModelError, QueryError

# Predictions.

CENTRES = [
    "mean(x)",
    "sum(x) / N",
    "(max(x) - 1)",
    "c",
    "mean(x[0:N])",
    "(x[N - 1] - 1)",
    "(mean(x[1:]) - 0.5)",
]


@pytest.mark.parametrize("centre", CENTRES)
def test_a_summary_of_the_plate_keeps_its_training_value(centre):
    model = plates.parse(f"""
    b ~ Normal(0, 10); let c = x @ x / 5
    plate n in N {{ input x[n] : real; observed y[n] ~ Normal(b * (x[n] - {centre}), 0.01) }}
    """).observe(x=[0, 1, 2], y=[-1, 0, 1])
    assert model.predict("y", {"x": [10]}).mean == pytest.approx([9], rel=1e-5)
    assert model.predict("y", {"x": [1000, 10]}).mean == pytest.approx([999, 9], rel=1e-5)


def test_a_new_sequence_is_centred_as_the_old_one_was():
    model = plates.parse("""
    plate t in T {
      input x[t] : real
      z[t] ~ Normal(0, 1) if t == 0 else Normal(z[t-1], 1)
      observed y[t] ~ Normal(z[t] + (x[t] - mean(x)) / T + (t == T - 1), 1)
    }
    """).observe(x=[0, 1, 2], y=[0, 0, 0])
    assert model.predict("y", {"x": [10, 100]}).mean == pytest.approx([3, 34])


def test_a_new_group_leaves_the_mean_of_the_groups_alone():
    model = plates.parse("""
    plate j in J { a[j] ~ Normal(0, 10) }
    plate n in N { input g[n] : index[J]; observed y[n] ~ Normal(a[g[n]] - mean(a), 0.01) }
    """).observe(g=["u", "v"], y=[-1, 1])
    found = model.predict("y", {"g": ["u", "new"]})
    assert found.mean == pytest.approx([-1, 0], abs=1e-4)
    assert found.sd == pytest.approx([0.01 * math.sqrt(1.5), math.sqrt(150)], rel=1e-4)


def test_an_old_group_keeps_its_own_summary():
    model = plates.parse("""
    plate d in D { plate n in N[d] {
      input x[d, n] : real; observed y[d, n] ~ Normal(x[d, n] - mean(x[d]) + N[d], 1)
    } }
    """).observe({"d": list("aab"), "x": [0, 2, 5], "y": [1, 3, 1]})
    assert model.predict("y", {"d": list("abcc"), "x": [10, 10, 1, 3]}).mean == pytest.approx([11, 6, 1, 3])


@pytest.mark.parametrize("centre", ["mean(x)", "x[0]", "mean(x[0:2])", "N"])
def test_a_summary_needs_the_training_rows(centre):
    model = plates.parse(f"plate n in N {{ input x[n] : real; observed y[n] ~ Normal(x[n] - {centre}, 1) }}")
    with pytest.raises(DataError, match="trained on"):
        model.predict("y", {"x": [1, 2]})


def test_an_array_over_the_old_rows_has_no_new_cell():
    model = plates.parse("plate n in N { input x[n] : real; observed y[n] ~ Normal(softmax(x)[n], 1) }")
    with pytest.raises(QueryError, match="no place for new"):
        model.observe(x=[0, 1], y=[1, 2]).predict("y", {"x": [1]})


def test_the_factor_of_one_new_row_does_not_inform_another():
    model = plates.parse("""
    m ~ Normal(0, 10)
    plate n in N { input v[n] : real; factor f[n] = exp(-(v[n] - m)^2 / 2); let r[n] = v[n] - m }
    """).observe(v=[0, 1, 2])
    assert model.predict("r", {"v": [5, 40]}, seed=0).mean == pytest.approx([5 - 8 / 4.01, 40 - 43 / 4.01])


# Interventions.

HMM = """
const A = [[0.7, 0.3], [0.2, 0.8]]
plate t in T {
  z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Bernoulli(0.1 + 0.8 * z[t])
}
data x = [1, 1, ?, ?]
"""


@pytest.mark.parametrize("value", [4, 10])
def test_do_keeps_what_the_data_said(value):
    model = plates.parse("m ~ Normal(0, 1); observed x ~ Normal(m, 1); y ~ Normal(x + m, 1); data x = 4")
    found = model.query(f"P(* | do(x = {value}))")
    assert {name: own.mean for name, own in found.items()} == pytest.approx({"m": 2, "y": value + 2})


def test_do_keeps_the_data_of_one_element():
    model = plates.parse("""
    m ~ Normal(0, 1)
    plate t in T { observed x[t] ~ Normal(m, 1) if t == 0 else Normal(x[t-1] + m, 1) }
    data x = [1, 3, ?]
    """)
    assert model.query("E(x[2] | do(x[1] = 10))") == pytest.approx(11)
    with pytest.raises(QueryError, match="downstream"):
        model.query("P(m | do(x[0] = 1))")


@pytest.mark.parametrize("plated", ["", "plate n in 2 { c[n] ~ Normal(a, 1) }"])
def test_interventions_must_agree(plated):
    model = plates.parse(f"a ~ Bernoulli(0.5); b ~ Bernoulli(0.2 + 0.5 * a); {plated}")
    assert model.query("P(b = 1 | do(a = 1), do(a = 1))") == pytest.approx(0.7)
    with pytest.raises(ImpossibleEvidence, match="contradicts"):
        model.query("P(b | do(a = 1), do(a = 0))")


def test_do_on_a_chain_beyond_its_data():
    model = plates.parse(HMM)
    assert model.query("P(z[3] | do(z[2] = 0))").probs == pytest.approx([0.7, 0.3])
    with pytest.raises(QueryError, match="downstream"):
        model.query("P(z[3] | do(z[1] = 0))")


def test_a_query_cannot_change_the_input_that_data_was_gathered_at():
    model = plates.parse(
        "input u : real; m ~ Normal(0, 1); observed y ~ Normal(m * u, 1); data u = 1; data y = 2"
    )
    assert model.query("E(m | u = 1)") == pytest.approx(1)
    with pytest.raises(QueryError, match="downstream"):
        model.query("P(m | u = 3)")


# Evidence.


def test_weights_on_a_bounded_count():
    model = plates.parse("""
    x ~ Binomial(2, 0.5); d ~ DiscreteUniform(1, 3); k ~ Poisson(2)
    p ~ Beta(1, 1); plate n in 2 { hits[n] ~ Binomial(n + 1, p) }
    """)
    assert model.query("P(x | x ~ [0.2, 0.3, 0.5])").probs == pytest.approx(np.array([2, 6, 5]) / 13)
    assert model.query("E(d | d ~ [1, 0, 3])") == pytest.approx(2.5)
    assert model.query("E(p | hits[1] ~ [0, 0, 1])") == pytest.approx(0.75)
    for query, cause in ("P(x | x ~ [1, 2])", "from 0 to 2"), ("P(k | k ~ [1, 2])", "no fixed range"):
        with pytest.raises(QueryError, match=cause):
            model.query(query)


SUM = "a ~ Normal(0, 2); b ~ Normal(0, 1); let s = a + b"


@pytest.mark.parametrize("evidence", ["s = 5", "a + b = 5", "2 * s - 1 = 9"])
def test_a_linear_equation_in_gaussians(evidence):
    found = plates.parse(SUM).query(f"P(a | {evidence})")
    assert (found.mean, found.sd, found.method) == (pytest.approx(4), pytest.approx(math.sqrt(0.8)), "exact")


@pytest.mark.parametrize("seed", range(6))
def test_equations_agree_with_dense_conditioning(seed):
    rng = np.random.default_rng(seed)
    rows, values = rng.integers(-3, 4, (1 + seed % 3, 6)), rng.normal(size=1 + seed % 3).round(2)
    model = plates.parse(f"""
    plate t in 4 {{ x[t] ~ Normal(1, 2) if t == 0 else Normal(x[t-1], 1) }}
    v : real[2] ~ Normal(x[0], 1)
    let s = {rows[:, :4].tolist()} @ x + {rows[:, 4:].tolist()} @ v
    """)
    root = np.tril(np.ones((6, 6))) * [2, 1, 1, 1, 1, 1]
    root[4:, 1:4] = root[5, 4] = 0
    cov, given = root @ root.T, {"s": values}
    gain = cov @ rows.T @ np.linalg.inv(rows @ cov @ rows.T)
    found, draws = model.marginals(given), model.sample(3, given=given, seed=0)
    assert [*found["x"].mean, *found["v"].mean] == pytest.approx(1 + gain @ (values - rows.sum(axis=1)))
    assert np.square([*found["x"].sd, *found["v"].sd]) == pytest.approx(np.diag(cov - gain @ rows @ cov))
    density = stats.multivariate_normal(rows.sum(axis=1), rows @ cov @ rows.T).logpdf(values)
    assert model.log_evidence(given) == pytest.approx(density)
    assert np.hstack([draws["x"], draws["v"]]) @ rows.T == pytest.approx(np.tile(values, (3, 1)))


def test_an_equation_informs_a_scale():
    model = plates.parse("t ~ HalfNormal(1); a ~ Normal(0, t); b ~ Normal(0, 1)")
    same = plates.parse("t ~ HalfNormal(1); observed s ~ Normal(0, sqrt(t^2 + 1)); data s = 5")
    assert model.query("E(t | a + b = 5)") == pytest.approx(same.query("E(t)"))


@pytest.mark.parametrize(
    ("evidence", "cause"), [("a * b = 5", "no linear"), ("s = 5, a + b = 6", "contradicts")]
)
def test_other_equations_are_refused(evidence, cause):
    with pytest.raises(QueryError, match=cause):
        plates.parse(SUM).query(f"P(a | {evidence})")


def test_data_in_factors_is_no_evidence(reference_data):
    written = plates.parse("r ~ Exponential(1); factor f = r^254 * exp(-12882 * r)")
    for model in written, plates.load(reference_data / "posteriors" / "mice" / "model.plate"):
        with pytest.raises(QueryError, match="log_z"):
            model.log_evidence()


# Small and large shapes.


@pytest.mark.parametrize("limit", [2, 30, 365])
def test_a_guard_beyond_a_short_plate(limit):
    text = f"plate t in T {{ observed y[t] ~ Normal(0, 1) if t < {limit} else Normal(5, 1) }}"
    assert plates.parse(text).observe(y=[1]).log_evidence() == pytest.approx(stats.norm.logpdf(1))


@pytest.mark.parametrize(("limit", "labels"), [(1900, {}), (41, {"t": [40, 41, 42]})])
def test_a_position_is_still_not_compared_with_a_label(limit, labels):
    model = plates.parse(f"plate t in T {{ observed y[t] ~ Normal(t < {limit}, 1) }}")
    with pytest.raises(ModelError, match="outside that range"):
        model.observe({"y": [1, 2, 3], **labels}).log_evidence()


def test_an_array_of_the_most_axes():
    sizes, first = ", ".join(["1"] * 31 + ["2"]), ", ".join("0" * 32)
    normal = plates.parse(f"x : real[{sizes}] ~ Normal(0, 1); observed y ~ Normal(x[{first}], 1); data y = 1")
    assert normal.query("P(x)").mean.ravel() == pytest.approx([0.5, 0])
    draws = plates.parse(f"x : positive[{sizes}] ~ Gamma(2, 1)").sample(4000, seed=0)["x"]
    assert (draws.ndim, draws.mean()) == (33, pytest.approx(2, abs=0.06))
