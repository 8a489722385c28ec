"""A `factor` taken apart into narrower ones, against the same factor as one table and against enumeration."""

import itertools
import math

import numpy as np
import pytest
from scipy import optimize
from scipy.special import logsumexp

import plates
from plates.errors import ModelError, PlatesError
from plates.exact.lowering import lowering

SPINS = """
plate n in N { input h[n] : real; input J[n] : real[N]; input near[n] : int[2]; var x[n] : {-1, 1} }
plate g in G { plate k in K[g] { input at[g, k] : index[N] } }
s ~ [0.2, 0.5, 0.3]
"""
ROWS = [
    "exp(x[n] * (J[n] @ x / 2 + h[n]))",
    "exp(-(h[n] * x[n] - sum(x[near[n]] == x[n]) / 3))",
    "1.5 ^ ((n > 0 and x[n] == x[n-1]) + (n > 1 and x[n] == x[n-2]))",
    "(1 + s) ^ (x[n] + x[0] * x[1])",
    "exp(x[n] * (x[n-1] - h[n] * x[n-2])) if n > 1 else 2 + x[n]",
    "(2 + x[n] * x[0]) / (3 + x[n] * x[1]) * (x[n] + x[2] > -2 or n > 0)",
    "(x[n] * x[0] - 2) * (x[n] * x[1] - 3)",
    "(-2) ^ (x[n] * x[0] + x[n] * x[1])",
    "exp(s * x[n] * (sum(x) / 9 + h[n]))",
    "exp(sum(J[n, 0:n] * x[0:n]) * x[n])",
    "prod(2 + x[near[n]] * x[n]) * exp((x[n] + x[0]) * (x[1] - s))",
    "exp(h[n] * x[n] / (2 + x[0] + x[1] / 2) + s * x[2])",
    "exp(sum(x[near[n]] * h[near[n]] if h[n] > 0 else x[n] * x[near[n]]))",
]
FIELDS = [
    *(f"plate n in N {{ factor f[n] = {row} }}" for row in ROWS),
    "factor f = exp(x @ J @ x / 2 + h @ x)",
    "factor f = exp(0.5 * x @ (J @ x) - sum(h * x))",
    "factor f = exp(sum(x * (x @ J / 2 + h)))",
    "let field = J @ x; let energy = -x @ field - s * x[0]; factor f = exp(-energy / 3)",
    "factor f = prod(J @ x > -2) * exp(sum(x[1:] * x[:N-1]) + sum(x)^2 / 9)",
    "plate n in N { let agree[n] = x[n] == x[near[n, 0]] }; factor f = 2 ^ sum(agree)",
    "plate n in N { let e[n] = x[near[n]] * h[n]; factor f[n] = exp(sum(e[n] * x[n])) }",
    "plate g in G { factor f[g] = exp(sum(x[at[g]] * x[at[g, 0]])) }",
    "plate g in G { plate k in K[g] { factor f[g, k] = exp(sum(x[near[at[g, k]]]) * x[at[g, k]]) } }",
    "plate n in N { let a[n] = x[n] * (x[n-1] + s) if n > 0 else h[n]; let e[n] = a[n] - x[n] * (J[n] @ x) }\n"
    "factor f = exp(-sum(e[near[0]]) / 2 + sum(h * e) / 5)",
    "plate g in G { plate k in K[g] { let e[g, k] = x[at[g, k]] * (k + s) }; factor f[g] = 2 ^ sum(e[g]) }",
    "plate n in N { let e[n] = x[n] * (x[0] + n) }; plate m in N { factor f[m] = exp(e[m] * x[1] / 4) }",
    "factor f = exp(3 * mean(x[1:] == x[:N-1]) + mean(mean(J * x)) + s * mean(h * x))",
    "factor f = exp(sum(sum(J * x)) + sum(x[near[0]]))",
]


def spins(field, n=6, share=0.6):
    rng = np.random.default_rng(0)
    couplings = rng.normal(size=(n, n)) * (rng.random((n, n)) < share)
    data = {"h": rng.normal(size=n), "J": couplings, "near": rng.integers(0, n, (n, 2))}
    return plates.parse(SPINS + field).observe(**data, at=[[1, 2, 5], [0], [4, 3]]), data


def answers(model):
    best = model.query("map(x, s)", method="exact")
    return [*model.query("P(x)", method="exact").probs.ravel(), *model.query("P(s)").probs, best.log_prob]


@pytest.mark.parametrize("field", FIELDS)
def test_multiplicands_agree_with_whole_tables(field, monkeypatch):
    monkeypatch.setattr(lowering, "_MOST_WHOLE", math.inf)
    whole = answers(spins(field)[0])
    monkeypatch.setattr(lowering, "_MOST_WHOLE", 0)
    assert answers(spins(field)[0]) == pytest.approx(whole)


@pytest.mark.parametrize(
    "field",
    [
        "factor f = exp(x @ J @ x + h @ x)",
        "plate n in N { factor f[n] = exp(x[n] * (J[n] @ x + h[n])) }",
        "plate n in N { factor u[n] = exp(h[n] * x[n]); plate m in N { factor f[n, m] = exp(J[n, m] * x[n] * x[m]) } }",
    ],
)
def test_zero_couplings_tie_nothing(field):
    model, data = spins(field, 12, 0.2)
    blocks = {
        "h": np.tile(data["h"], 10),
        "J": np.kron(np.eye(10), data["J"]),
        "near": np.zeros((120, 2), int),
    }
    states = np.array(list(itertools.product([-1, 1], repeat=12)))
    logs = ((states @ data["J"] + data["h"]) * states).sum(axis=1)
    found = model.observe(**blocks).query("P(x)", method="exact").probs[:, 1]
    assert found == pytest.approx(np.tile(np.exp(logs - logsumexp(logs)) @ (states == 1), 10))


def test_variables_that_only_zero_couplings_read_still_count_in_z():
    model, _ = spins("factor f = exp(x @ J @ x + 1)", 80, 0)
    assert model.query("log_z()") == pytest.approx(80 * math.log(2) + 1)


GRID = "plate i in H {{ plate j in W {{ input g[i, j] : real; var x[i, j] : {{0, 1, 2}}; {} }} }}\n{}"
UP, LEFT = "(i > 0 and x[i, j] == x[i-1, j])", "(j > 0 and x[i, j] == x[i, j-1])"
FIT = "(g[i, j] - x[i, j])^2"


@pytest.mark.parametrize(
    "written",
    [
        (f"let e[i, j] = {FIT} - ({UP} + {LEFT}) / 2; factor f[i, j] = exp(-e[i, j])", ""),
        (f"let e[i, j] = {FIT} - ({UP} + {LEFT}) / 2", "factor f = exp(-sum(sum(e)))"),
        (
            "",
            "let agree = sum(sum(x[1:, :] == x[:H-1, :])) + sum(sum(x[:, 1:] == x[:, :W-1]))\n"
            "factor f = exp(agree / 2 - sum(sum((g - x)^2)))",
        ),
    ],
)
def test_a_picture_written_as_one_energy_has_the_proven_map_of_its_pairs(written):
    grey = np.arange(40)[:, None] // 14 + np.random.default_rng(0).normal(0, 0.5, (40, 40))
    pairs = f"factor a[i, j] = exp({UP} / 2); factor b[i, j] = exp({LEFT} / 2); factor c[i, j] = exp(-{FIT})"
    found, expected = (
        plates.parse(GRID.format(*own)).observe(g=grey).query("map(x)", method="exact")
        for own in (written, (pairs, ""))
    )
    assert np.array_equal(found["x"], expected["x"])


@pytest.mark.parametrize("spin", ["-x[n]", "(x[n] if n > 3 else -x[n])", "2 * own[n]"])
def test_a_multiplier_is_spread_over_a_sum_on_either_side(spin):
    for energy in f"{spin} * (x[0] + x[1])", f"(x[0] + x[1]) * {spin}":
        model, _ = spins(f"plate n in N {{ let own[n] = x[n]; factor f[n] = exp({energy}) }}", 100)
        factors = lowering.Lowering(model._compiled.problem()).factors()
        assert max(len(factor.axes) for factor in factors) == 2


def test_a_total_that_all_rows_share_stays_one_chain():
    model = plates.parse(
        "const N = 40; plate n in N { var x[n] : {0, 1}; factor f[n] = exp(x[n] * (sum(x) / 50 - 0.3)) }"
    )
    total = np.arange(41)
    weights = np.array([math.comb(40, k) for k in total]) * np.exp(total * (total / 50 - 0.3))
    assert model.query("P(x[0])", method="exact").probs[1] == pytest.approx(
        weights @ total / 40 / weights.sum()
    )


def test_a_negative_multiplicand_is_still_a_fault():
    with pytest.raises(ModelError, match="factor f is negative"):
        spins("factor f = exp(h @ x) * x[0] * x[1]", 12)[0].query("P(x)")


def test_fit_learns_a_coupling_inside_one_energy():
    model = plates.parse("""
        param b : real
        plate t in T {
          var x[t] : {0, 1}
          factor f[t] = exp(b * ((t > 0 and x[t] == x[t-1]) + (t > 1 and x[t] == x[t-2])))
          observed y[t] ~ Normal(x[t], 0.6)
        }
    """)
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.random(150) < 0.15) % 2 + rng.normal(0, 0.6, 150)

    def log_sum(b, likes):
        logs = np.add.outer(likes[0], likes[1]) + b * np.eye(2)
        for like in likes[2:]:
            logs = logsumexp(logs[:, :, None] + b * (np.eye(2)[:, None] + np.eye(2)) + like, axis=0)
        return logsumexp(logs)

    likes = -((y[:, None] - [0, 1]) ** 2) / 0.72
    best = optimize.minimize_scalar(lambda b: log_sum(b, likes * 0) - log_sum(b, likes), (0, 1))
    assert model.observe(y=y).fit().params["b"] == pytest.approx(best.x, abs=1e-3)


@pytest.mark.parametrize("energy", ["h[: near[0, 0]] @ x", "sum(h[: near[0, 0]] * x)"])
def test_lengths_that_differ_are_still_refused(energy):
    with pytest.raises(PlatesError, match=r"length|shape"):
        spins(f"factor f = exp({energy})", 14)[0].query("P(x)")
