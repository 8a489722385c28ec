"""Many simulated data sets, and the summary table."""

import pickle

import numpy as np
import pytest
from scipy import stats

import plates

COIN = plates.parse("p ~ Beta(2, 2); plate n in N { observed x[n] ~ Bernoulli(p) }").observe(x=[1] * 9 + [0])
MIXED = plates.parse("""
c : {yes, no} ~ [0.3, 0.7]
b : real[2] ~ Normal([1, 2], 3)
plate j in 3 { a[j] ~ Normal(j, 1) }
""")


@pytest.mark.parametrize(("prior", "a", "b"), [(False, 11, 3), (True, 2, 2)])
def test_each_data_set_has_its_own_draw_of_the_unknowns(prior, a, b):
    sets = COIN.simulate(draws=20_000, prior=prior, seed=0)
    assert (sets["x"].shape, sets["p"].shape) == ((20_000, 10), (20_000,))
    shares = np.bincount(sets["x"].sum(axis=1), minlength=11) / 20_000
    assert shares == pytest.approx(stats.betabinom.pmf(np.arange(11), 10, a, b), abs=0.01)


def test_data_sets_are_numbered_in_one_table():
    sets = pickle.loads(pickle.dumps(COIN.simulate(draws=3, seed=0)))
    table = sets.to_frame()
    assert table["draw"].tolist() == [0] * 10 + [1] * 10 + [2] * 10
    assert table["x"].tolist() == sets["x"].ravel().tolist()


def test_the_check_compares_only_elements_with_data():
    model = plates.parse("plate n in N { input m[n]; observed y[n] ~ Normal(m[n], 0.001) }")
    sets = model.observe(m=[1, 1000, 3], y=[1.5, None, 3.5]).simulate(draws=50, seed=0)
    assert "mean of y 2.5 2 2 2" in " ".join(repr(sets).split())
    moments = sets.plot().axes[1]
    assert moments.lines[0].get_xdata() == pytest.approx(np.full(50, 2), abs=0.01)
    assert moments.lines[1].get_xydata().tolist() == [[2.5, 1]]


def test_the_picture_of_a_finite_chain_has_its_shares_and_its_series():
    text = "plate t in T { observed w[t] : {dry, wet} ~ [0.5, 0.5] if t == 0 else [[0.9, 0.1], [0.4, 0.6]][w[t-1]] }"
    shares, series = plates.parse(text).observe(w=["wet", "dry", "dry", "dry"]).simulate(draws=50).plot().axes
    assert [label.get_text() for label in shares.get_xticklabels()] == ["dry", "wet"]
    assert shares.lines[-1].get_ydata().tolist() == [0.75, 0.25]
    assert series.lines[-1].get_ydata().tolist() == [1, 0, 0, 0]


def test_the_summary_has_a_row_for_each_number_and_state():
    table = MIXED.marginals().to_frame()
    assert table["name"].tolist() == ["c", "c", "b[0]", "b[1]", "a[0]", "a[1]", "a[2]"]
    assert table["probability"][:2].tolist() == pytest.approx([0.3, 0.7])
    assert table["97.5%"][2:].tolist() == pytest.approx(
        stats.norm.ppf(0.975, [1, 2, 0, 1, 2], [3, 3, 1, 1, 1])
    )
    assert not table["error"].any()
    assert table[["ess", "rhat"]].isna().all(axis=None)
    assert MIXED.query("b").to_frame()["mean"].tolist() == pytest.approx([1, 2])


def test_a_sampled_summary_has_each_number_s_own_diagnostics():
    text = "b : real[2] ~ Laplace(0, 1); plate n in N { observed y[n] ~ Normal(b[0] + 2 * b[1], 1) }"
    found = plates.parse(text).observe(y=[1.0, 2.0]).marginals(method="nuts", seed=0)
    for column in "mean", "error", "ess", "rhat":
        assert found.to_frame()[column].tolist() == getattr(found["b"], column).tolist()
