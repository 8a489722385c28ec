"""A model that is given data set after data set answers as one that sees each for the first time."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import plates
from plates.methods.exact import method, repeats

HMM = """
const start = [0.2, 0.8]; const A = [[0.9, 0.1], [0, 1]]
const B : simplex[K, V] = [[0.5, 0.5, 0], [0.1, 0.3, 0.6]]
plate t in T {
  z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Categorical(B[z[t]])
}"""
KALMAN = """
plate t in T {
  input s[t] : real
  z[t] ~ Normal(0, 1) if t == 0 else Normal(0.9 * z[t-1], 0.5)
  observed x[t] ~ Normal(z[t], s[t])
}"""
MIXTURE = (
    "const m = [-1, 2]; plate n in N { z[n] ~ Categorical([0.3, 0.7]); observed x[n] ~ Normal(m[z[n]], 1) }"
)
COIN = "p ~ Beta(2, 3); plate n in N { observed x[n] ~ Bernoulli(p) }"


def reals(*shape):
    return lambda rng: rng.normal(size=shape)


def positives(*shape):
    return lambda rng: rng.gamma(2, size=shape)


def integers(high, *shape):
    return lambda rng: rng.integers(high, size=shape)


# The text, the makers of its data, its queries, and whether the first of those can be recorded.
MODELS = {
    "hmm": (
        HMM,
        {"x": integers(3, 6)},
        ["z", "P(z[1], z[4])", "P(z[x[0]])", "E(z[2])", "P(z[0] + z[5])", "map(z)"],
        True,
    ),
    "sequences": (
        HMM.replace("[t", "[n, t").replace("plate t", "plate n in N { plate t") + " }",
        {"x": integers(3, 2, 4)},
        ["z"],
        True,
    ),
    "kalman": (KALMAN, {"x": reals(5), "s": positives(5)}, ["z", "P(z[0] > x[0])", "P(z[1] + x[2])"], True),
    "mixture": (MIXTURE, {"x": reals(5)}, ["P(*)", "P(z | z[0] = 1)", "P(z | z[0] != z[1])", "x"], True),
    "coin": (COIN, {"x": integers(2, 7)}, ["p", "P(p > 0.5)"], True),
    "counts": (
        "r ~ Gamma(2, 1); y ~ Poisson(r); plate n in N { input e[n] : real; observed x[n] ~ Poisson(r * e[n]) }",
        {"x": integers(9, 4), "e": positives(4)},
        ["r", "y"],
        True,
    ),
    "regression": (
        """tau ~ Gamma(2, 2); w : real[2] ~ Normal(0, var=1 / tau); input u : real[2]; v ~ Normal(u @ w, var=1 / tau)
        plate n in N { input x[n] : real[2]; observed y[n] ~ Normal(x[n] @ w, var=1 / tau) }""",
        {"x": reals(5, 2), "y": reals(5), "u": reals(2)},
        ["P(*)", "v"],
        True,
    ),
    "named": (
        "c ~ Bernoulli(0.4); plate n in N { observed x[n] : {a, b} ~ Categorical([0.2, 0.8] if c else [0.6, 0.4]) }",
        {"x": lambda rng: rng.choice(["a", "b"], 4).tolist()},
        ["c"],
        True,
    ),
    "groups": (
        """const J = 3; plate j in J { a[j] ~ Normal(0, 1) }
        plate n in N { input g[n] : index[J]; observed x[n] ~ Normal(a[g[n]], 1) }""",
        {"g": integers(3, 5), "x": reals(5)},
        ["a"],
        None,
    ),
    "groups from the data": (
        """plate j in J { a[j] ~ Normal(0, 1) }
        plate n in N { input g[n] : index[J]; observed x[n] ~ Normal(a[g[n]], 1) }""",
        {"g": integers(5, 4), "x": reals(4)},
        ["a"],
        False,
    ),
    "faults in some states": (
        """plate n in N { input u[n] : real; z[n] ~ Bernoulli(0.5 if log(u[n]) < 0 else 0.2)
        observed x[n] ~ Normal(0, u[n] + 3 * z[n] - 0.2); factor f[n] = x[n] + 2 + z[n] }""",
        {"u": positives(3), "x": reals(3)},
        ["z"],
        True,
    ),
    "computed index": (
        """z ~ Bernoulli(0.4); const m = [1, 2, 3]; input k : int; x ~ Normal(m[2 % k] + z, 1)""",
        {"k": lambda rng: rng.integers(1, 9), "x": reals()},
        ["z"],
        True,
    ),
    "count near its rate": (
        "z ~ Bernoulli(0.4); input u : int; x ~ Poisson(u + 1 + z)",
        {"u": integers(9), "x": integers(9)},
        ["z"],
        True,
    ),
    "undefined comparison": (
        "input u : real; z ~ Bernoulli(0.5 if log(u) < 0 else 0.2); x ~ Cauchy(0, 1 if z else 1e10)",
        {"u": positives(), "x": reals()},
        ["z"],
        True,
    ),
    "no plates": ("a ~ Normal(0, 1); b ~ Normal(a, 2)", {"b": reals()}, ["a"], True),
}


@pytest.fixture
def replays(monkeypatch):
    """Whether each exact answer came from a record, which is made at the second chance."""
    seen = []

    def replayed(*arguments):
        seen.append(found := repeats.replayed(*arguments))
        return found

    monkeypatch.setattr(repeats, "_BREAK_EVEN", 2)
    monkeypatch.setattr(method, "replayed", replayed)
    return seen


def outcome(model, data, query):
    try:
        return model.observe(**data).query(query, method="exact").to_json()
    except plates.PlatesError as error:
        return f"{type(error).__name__}: {error}"


def assert_alike(found, expected):
    if isinstance(expected, dict | list):
        assert type(found) is type(expected) and len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_alike(found[key], expected[key])
    else:
        assert found == (
            pytest.approx(expected, rel=1e-9, abs=1e-13) if type(expected) is float else expected
        )


def spoiled(data):
    yield {name: np.full(np.shape(values), 10**9) for name, values in data.items()}
    for name, values in data.items():
        for cell in None, np.inf, -1, 0, 3, 0.5, 1e9, 1e160, "b":
            cells = np.array(values, object)
            cells.flat[0] = cell
            yield data | {name: cells.tolist()}
        if np.ndim(values):
            yield data | {name: values[1:]}


@pytest.mark.parametrize("name", MODELS)
def test_later_data_is_answered_and_refused_as_the_first(name, replays):
    (text, makers, queries, recorded), rng = MODELS[name], np.random.default_rng(0)
    model, sets = plates.parse(text), [{key: make(rng) for key, make in makers.items()} for _ in range(6)]
    for query in [*queries, "log_evidence()"]:
        for data in sets + list(spoiled(sets[0]) if query in (queries[0], "log_evidence()") else ()):
            assert_alike(outcome(model, data, query), outcome(copy.copy(model), data, query))
        assert recorded in (None, any(replays))


def test_a_recorded_answer_is_right_in_every_thread_and_is_its_own(replays):
    model, sets = plates.parse(MIXTURE), np.random.default_rng(0).normal(size=(300, 5))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: model.query("z", given={"x": x}), sets))
    joint = stats.norm.pdf(sets[..., None], [-1, 2]) * [0.3, 0.7]
    assert np.allclose([own.probs for own in found], joint / joint.sum(-1, keepdims=True), 1e-12, 0)
    assert any(replays) and np.array_equal(pickle.loads(pickle.dumps(found[-1])).probs, found[-1].probs)


def test_swapped_data_is_a_snapshot_and_goes_on_to_later_models(replays):
    model, x = plates.parse(COIN), np.zeros(4, int)
    *_, last = [model.observe(x=x) for _ in range(3)]
    x[:] = 1
    for own in last, last.extend("const k = 1"), pickle.loads(pickle.dumps(last)):
        assert own.query("p").mean == pytest.approx(2 / 9)


def test_a_table_that_the_text_names_is_read_again(tmp_path):
    (tmp_path / "m.plate").write_text(KALMAN + '\ndata "s.csv"')
    model = plates.load(tmp_path / "m.plate")
    for s in 1, 2, 3:
        (tmp_path / "s.csv").write_text(f"s\n{s}\n")
        assert model.observe(x=[1.0]).query("z").mean == pytest.approx([1 / (1 + s * s)])
