"""A `let` that bins a continuous variable, against scipy's distribution functions."""

import numpy as np
import pytest
from scipy import stats

import plates

MODEL = plates.parse("""
x ~ Normal(0, 1)
observed y ~ Normal(x, 1)
data y = 0.7
let big = x > 1
let band = 0 if x < -1 else 1 if x < 1 else 2
let grade : {low, mid, high} = low if x < -1 else mid if 1 > x else high
let passed = sum(x > [-1, 1])
let added = (x > -1) + big
let rounded = min(max(floor(x / 2 + 0.5), -1), 1)
let fee = 2.5 * band
let double = 2 * x
""")
BANDS = np.diff(stats.norm.cdf([-np.inf, -1, 1, np.inf], 0.35, 0.5**0.5))


@pytest.mark.parametrize("name", ["band", "grade", "passed", "added", "rounded", "fee"])
def test_bins_are_exact(name):
    assert MODEL.query(f"P({name})", method="exact").probs == pytest.approx(BANDS, rel=1e-12)


def test_questions_about_bins():
    for query, expected in [
        ("P(grade = mid)", BANDS[1]),
        ("P(band >= 1 and not big)", BANDS[1]),
        ("E(fee)", BANDS @ [0, 2.5, 5]),
        ("P(x > 12)", stats.norm.sf(12, 0.35, 0.5**0.5)),
    ]:
        assert MODEL.query(query, method="exact") == pytest.approx(expected, rel=1e-12, abs=0)


def test_they_appear_among_the_marginals():
    found = MODEL.marginals(method="exact")
    assert list(found) == ["x", "big", "band", "grade", "passed", "added", "rounded"]
    assert found["grade"]["high"] == pytest.approx(BANDS[2]) and "grade" in str(found)
    assert list(MODEL.map()) == ["x"]


def test_each_element_has_its_own_limits():
    model = plates.parse("plate n in 3 { p[n] ~ Beta(2, 3 + n); let high[n] = p[n] > 0.1 * (n + 1) }")
    expected = stats.beta.sf([0.1, 0.2, 0.3], 2, [3, 4, 5])
    assert model.marginals(method="exact")["high"][1] == pytest.approx(expected)
    assert model.query("P(high[2] == 1)", method="exact") == pytest.approx(expected[2])
    shared = plates.parse("x ~ Normal(0, 1); plate n in 3 { let above[n] = x > n }")
    assert shared.query("P(above)", method="exact")[1] == pytest.approx(stats.norm.sf(range(3)))


def test_what_is_no_bin_is_not_taken_for_one():
    model = plates.parse(
        "plate n in 2 { x[n] ~ Normal(0, 1) }; w : real[2] ~ Normal(0, 1); let odd = x[0] * x[1] > 0"
    )
    for query in "P(sum(x > 0))", "P(sum(w > 0))", "P((x[0] > 0) + (x[1] > 0))":
        assert model.query(query, seed=0).probs == pytest.approx([0.25, 0.5, 0.25], abs=0.03)
    found = model.marginals(seed=0)
    assert found["x"].method == "exact" and found["odd"][1] == pytest.approx(0.5, abs=0.03)
