"""Conditional tables, `information` and `sensitivity`, against enumeration and exact differences."""

import itertools
import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import plates
from plates.answers.tables import as_tables
from plates.errors import ImpossibleEvidence, LimitError, ModelError, QueryError

RAIN = """
rain : {no, yes} ~ [0.8, 0.2]
hose : {off, on} ~ switch rain { no: [0.6, 0.4]; yes: [1, 0] }
grass : {dry, wet} ~ switch hose, rain { off, no: [1, 0]; off, yes: [0.2, 0.8]; on, _: [0.1, 0.9] }
"""


class RandomNetwork:
    """With zeros, ones and one-state variables, and evidence of every kind. `joint` enumerates it."""

    def __init__(self, seed, plated):
        rng = np.random.default_rng(seed)
        self.sizes = [2 + seed % 3, *rng.choice([1, 2, 2, 3, 3], 5).tolist()]
        rng.shuffle(self.sizes)
        self.parents, self.tables, lines = [], [], ["plate n in 1 { const unused[n] = 1 }"] * plated
        for v, size in enumerate(self.sizes):
            parents = rng.permutation(v)[: rng.integers(4)].tolist()
            shape = (*(self.sizes[p] for p in parents), size)
            weights = rng.integers(1, 9, shape) * (rng.random(shape) < rng.choice([0.2, 0.8, 1]))
            weights[..., rng.integers(size)] += weights.sum(-1) == 0
            self.parents.append(parents)
            self.tables.append(
                np.vectorize(lambda a, b: Fraction(int(a), int(b)))(weights, weights.sum(-1, keepdims=True))
            )
            table = self.tables[v].astype(float)
            rows = "; ".join(
                f"{', '.join(map(str, at))}: {table[at].tolist()}" for at in np.ndindex(shape[:-1])
            )
            law = f"switch {', '.join(f'v{p}' for p in parents)} {{ {rows} }}" if parents else table.tolist()
            lines.append(f"v{v} : {{{', '.join(map(str, range(size)))}}} ~ {law}")
        self.model = plates.parse("\n".join(lines))
        self.target = int(rng.choice([v for v, size in enumerate(self.sizes) if size > 1]))
        self.free, seen, soft, done, _ = (v for v in rng.permutation(6).tolist() if v != self.target)
        self.set = {done: int(rng.integers(self.sizes[done]))} if seed % 2 else {}
        self.weights = {soft: rng.integers(1, 5, self.sizes[soft])} if seed % 4 < 2 else {}
        state = int(rng.choice(np.flatnonzero(self.marginal(self.joint(), seen))))
        given = [f"v{seen} = {state}", *(f"do(v{v} = {s})" for v, s in self.set.items())]
        self.given = ", ".join(given + [f"v{v} ~ {w.tolist()}" for v, w in self.weights.items()])
        self.weights[seen], self.known = np.arange(self.sizes[seen]) == state, {seen, *self.set}

    def joint(self, changed=None):
        joint = np.ones(self.sizes, object)
        places = np.indices(self.sizes)
        for v, table in (dict(enumerate(self.tables)) | (changed or {})).items():
            joint *= (
                places[v] == self.set[v] if v in self.set else table[tuple(places[[*self.parents[v], v]])]
            )
        for v, weights in self.weights.items():
            joint *= weights[places[v]].astype(object)
        return joint

    def marginal(self, joint, *kept):
        return np.einsum(joint.astype(float), range(6), kept) / float(joint.sum())

    def slope(self, state, v, at):
        """A difference over so short a step, in exact fractions, is the derivative to every digit of a float."""
        step, table = Fraction(1, 10**30), self.tables[v].copy()
        row, old = table[at[:-1]], table[at]
        if len(row) == 1:
            return 0.0
        row[:] = row * (1 - old - step) / (1 - old) if old < 1 else -step / (len(row) - 1)
        row[at[-1]] = old + step
        before, after = (
            j.take(state, self.target).sum() / j.sum() for j in (self.joint(), self.joint({v: table}))
        )
        return float((after - before) / step)


def bits(joint):
    return sum(
        stats.entropy(p.ravel(), base=2) * sign
        for p, sign in [(joint.sum(0), 1), (joint.sum(1), 1), (joint, -1)]
    )


@pytest.mark.parametrize("plated", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_information_and_conditional_tables_match_enumeration(seed, plated):
    net = RandomNetwork(seed, plated)
    joint, a = net.joint(), net.target
    found = net.model.query(f"information(v{a} | {net.given})")
    expected = {f"v{v}": bits(net.marginal(joint, a, v)) for v in range(6) if v not in {a, *net.known}}
    assert found == pytest.approx(expected, abs=1e-13)
    assert list(found.values()) == sorted(found.values(), reverse=True)
    pair = net.marginal(joint, net.free, a)
    with np.errstate(invalid="ignore"):
        table = pair / pair.sum(1, keepdims=True)
    np.testing.assert_allclose(
        net.model.query(f"P(v{a} | v{net.free}, {net.given})").probs, table, atol=1e-13
    )
    np.testing.assert_allclose(
        net.model.query(f"P(v{a} = 1 | {net.given}, v{net.free})"), table[:, 1], atol=1e-13
    )


@pytest.mark.parametrize("seed", range(16))
def test_sensitivity_matches_differences(seed):
    net = RandomNetwork(seed, plated=False)
    query = f"sensitivity(v{net.target} = 1 | {net.given})"
    answers = [net.model.query(query), RandomNetwork(seed, plated=True).model.query(query)]
    for v, table in enumerate(net.tables):
        expected = np.reshape([net.slope(1, v, at) for at in np.ndindex(table.shape)], table.shape)
        for found in answers:
            named = [name for name, states in found.axes[f"v{v}"] if len(states) > 1]
            assert named == [f"v{p}" for p in (*net.parents[v], v) if net.sizes[p] > 1]
            np.testing.assert_allclose(found[f"v{v}"].squeeze(), expected.squeeze(), rtol=1e-10, atol=1e-25)
    assert answers[0].probability == pytest.approx(net.marginal(net.joint(), net.target)[1])


def test_both_hold_when_memory_is_short(monkeypatch):
    lines = [f"x{i}{j} ~ Bernoulli(0.2 + 0.3 * {f'x{i - 1}{j}' if i else 0} + 0.4 * {f'x{i}{j - 1}' if j else 0})"
             for i in range(7) for j in range(7)]  # fmt: skip
    asked = ["information(x33 | x66 = 1)", "sensitivity(x33 = 1 | x66 = 1)"]
    roomy = list(map(plates.parse("\n".join(lines)).query, asked))
    model = plates.parse("\n".join(lines))
    model.query("P(x00)")
    monkeypatch.setattr(plates.limits, "memory", 4_000)
    for found, expected in zip(map(model.query, asked), roomy, strict=True):
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-7)


HMM = """
const first = [0.3, 0.7]; const moves = [[0.9, 0.1], [0.25, 0.75]]; const mean = [0, 2]
plate t in T {
  z[t] ~ Categorical(first if t == 0 else moves[z[t-1]])
  observed y[t] ~ Normal(mean[z[t]], 1)
}
data y = [0.1, 1.7, ?, 2.4, 0.9]
"""


def test_information_ranks_the_elements_of_a_chain():
    joint = np.zeros((2,) * 5)
    for z in itertools.product((0, 1), repeat=5):
        moves = np.array([[0.9, 0.1], [0.25, 0.75]])[z[:-1], z[1:]].prod()
        joint[z] = (
            [0.3, 0.7][z[0]]
            * moves
            * np.nanprod(stats.norm.pdf([0.1, 1.7, np.nan, 2.4, 0.9], 2 * np.array(z)))
        )
    joint[..., 0] = 0
    expected = {f"z[{t}]": bits(np.einsum(joint, range(5), [1, t]) / joint.sum()) for t in (0, 2, 3)}
    assert plates.parse(HMM).query("information(z[1] | z[4] = 1)") == pytest.approx(expected)


@pytest.mark.parametrize("given", ["", " | z[4] = 1", " | z[0] != z[3], z[1] ~ [1, 3]"])
def test_elements_that_share_a_table_add_their_derivatives(given):
    model, h = plates.parse(HMM), 1e-6
    found = model.query(f"sensitivity(z[2] = 1{given})")

    def slope(name, moved):
        up, down = (model.set({name: moved(step)}).query(f"P(z[2] = 1{given})") for step in (h, -h))
        return (up - down) / (2 * h)

    assert list(found) == ["z[0]", "z[1] and 3 more"]
    assert found["z[0]"][0] == pytest.approx(slope("first", lambda d: [0.3 + d, 0.7 - d]))
    assert found["z[1] and 3 more"][1, 0] == pytest.approx(
        slope("moves", lambda d: [[0.9, 0.1], [0.25 + d, 0.75 - d]])
    )


def test_elements_are_named_as_a_query_would_name_them():
    model = plates.parse(
        "const Y = {1990, 2000}; d ~ Bernoulli(0.5); plate y in Y { s[y] ~ Bernoulli(0.2 + 0.1 * y + d / 2) }"
    )
    first, second = model.query("information(d)")
    assert {first, second} == {'s["1990"]', 's["2000"]'}
    assert list(model.query("information(d)", given={first: 1})) == [second]


def test_evidence_too_improbable_for_plain_numbers():
    text = "d : {0, 1} ~ [0.25, 0.75]; e ~ Bernoulli(0.1 + 0.8 * d)\n"
    text += "plate n in N { observed y[n] ~ Bernoulli(0.4 + 0.2 * d) }"
    model = plates.parse(text).observe(y=[0, 1] * 500)  # the rows cancel
    found = model.query("sensitivity(d = 1)")
    assert found["d"] == pytest.approx([-1, 1])
    assert found["y"][1, 1] == pytest.approx(0.25 * 0.75 * (500 / 0.6 - 500 / 0.4))
    assert model.query("information(d)") == pytest.approx(
        {"e": bits(np.array([[0.225, 0.025], [0.075, 0.675]]))}
    )


def test_data_that_do_overrides_still_counts_for_its_table():
    model = plates.parse(RAIN + "data hose = off")
    found = model.query("sensitivity(grass = wet | do(hose = off))")
    chance = lambda p: 0.8 * 0.2 / (0.2 + 0.8 * p)  # noqa: E731
    assert found["hose"][0, 0] == pytest.approx((chance(0.6 + 1e-6) - chance(0.6 - 1e-6)) / 2e-6)


def test_events_of_several_variables_and_of_lets():
    model = plates.parse(RAIN + "let both = rain == no and hose == on")
    for event in "rain = no, hose = on", "both = 1", "rain != yes and hose == on":
        found = model.query(f"sensitivity({event})")
        assert found["rain"] == pytest.approx([0.4, -0.4])
        assert found["hose"].ravel() == pytest.approx([-0.8, 0.8, 0, 0])
    assert model.query("information(both)")["hose"] == pytest.approx(stats.entropy([0.32, 0.68], base=2))
    assert model.query("P(rain | both)").probs == pytest.approx([1, 0])


def test_independence_is_exactly_zero_and_weak_dependence_is_not():
    model = plates.parse(
        "a ~ Bernoulli(0.5); b ~ Bernoulli(0.5 + 1e-7 * a); c ~ Bernoulli(0.3); d ~ Bernoulli(0.1 + 0.7 * c)"
    )
    assert model.query("information(a)") == {
        "b": pytest.approx(1e-14 / 2 / np.log(2), rel=1e-6, abs=0),
        "c": 0,
        "d": 0,
    }


def test_finite_variables_beside_continuous_ones():
    model = plates.parse(
        "p ~ Beta(1, 1); a ~ Bernoulli(p); k ~ Binomial(2, 0.25 + 0.5 * a); b ~ Bernoulli(p); m ~ Poisson(2 + a)"
    )
    rows = stats.binom.pmf(range(3), 2, [[0.25], [0.75]])
    assert model.query("information(a)") == pytest.approx(
        {"b": bits(np.array([[2, 1], [1, 2]]) / 6), "k": bits(rows / 2)}
    )
    assert np.asarray(model.query("E(p | a, b)")).ravel() == pytest.approx([1 / 4, 1 / 2, 1 / 2, 3 / 4])
    assert model.query("P(a | k)").probs == pytest.approx((rows / rows.sum(0)).T)
    with pytest.raises(QueryError, match="one finite value, which p is not"):
        model.query("sensitivity(a = 1)")


def test_a_count_has_the_same_states_in_every_row():
    found = plates.parse("n : {1, 2} ~ [0.5, 0.5]; k ~ Binomial(n, 0.5)").query("P(k | n)")
    assert found.states == (0, 1, 2)
    assert found.probs.tolist() == [pytest.approx([0.5, 0.5, 0]), pytest.approx([0.25, 0.5, 0.25])]


def test_a_sampled_table_has_errors():
    found = plates.parse(RAIN).query("P(rain | grass)", method="importance", seed=0)
    exact = plates.parse(RAIN).query("P(rain | grass)").probs
    assert found.method != "exact" and (abs(found.probs - exact) <= 5 * found.error).all()


@pytest.mark.parametrize(
    ("query", "line", "row"),
    [
        (
            "P(grass | hose, rain)",
            "on yes undefined undefined",
            {"hose": "off", "rain": "no", "P(dry)": 1, "P(wet)": 0},
        ),
        ("P(hose = on | rain)", "[no] 0.4", {"rain": "no", "P(hose = on | rain)": 0.4}),
        (
            "information(rain | grass = dry)",
            "hose 0.006",
            {"variable": "hose", "bits": bits(np.array([[480, 32], [40, 0]]) / 552)},
        ),
        (
            "sensitivity(hose = on)",
            "P(hose = on | rain = no) 0.8",
            {"variable": "hose", "state": "off", "given": "rain = no", "derivative": -0.8},
        ),
    ],
)
def test_they_print_save_and_plot(query, line, row):
    found = pickle.loads(pickle.dumps(plates.parse(RAIN).query(query)))
    assert line in " ".join(repr(found).split()) and "<table" in found._repr_html_()
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["method"] == "exact"
    (table,) = as_tables([found])
    assert {heading: column[0] for heading, column in table.items()} == pytest.approx(row, abs=1e-5)
    assert found.plot().axes


@pytest.mark.parametrize(
    ("query", "error", "message"),
    [
        ("sensitivity(rain)", ModelError, "takes an event"),
        ("sensitivity(z = 1)", QueryError, "name one element"),
        ("sensitivity(rain = yes | hose = off, rain = no, grass = wet)", ImpossibleEvidence, "impossible"),
        ("information(rain | hose = off, rain = no, grass = wet)", ImpossibleEvidence, "impossible"),
        ("P(rain | grass, hose = on, rain = yes)", ImpossibleEvidence, "impossible"),
        ("information(z)", QueryError, "one finite variable"),
        ("information(y[2])", QueryError, "one finite variable"),
        ("information(rain, hose)", ModelError, "takes 1 argument"),
        ("information(rain | hose)", ModelError, "given no value"),
        ("P(* | hose)", ModelError, "given no value"),
        ("P(rain | z)", ModelError, "given no value"),
        ("P(z | rain)", QueryError, "single finite variables"),
        ("P(y[2] | rain)", QueryError, "single finite variables"),
        ("P(rain | wide, wider)", LimitError, "rows"),
    ],
)
def test_what_has_no_answer_is_refused(query, error, message):
    model = plates.parse(RAIN + HMM + "wide ~ Binomial(200, 0.5); wider ~ Binomial(300, 0.5)")
    with pytest.raises((error, QueryError) if error is ModelError else error, match=message):
        model.query(query)


def test_information_is_neither_explained_nor_sampled():
    with pytest.raises(QueryError, match="explain derives"):
        plates.parse(RAIN).explain("information(rain)")
    with pytest.raises(QueryError, match="only computed exactly"):
        plates.parse(RAIN).query("information(rain)", method="gibbs")


def test_plain_states_are_bound_as_any_other_value_is():
    model = plates.parse("""
        a : {-1, 1} ~ [0.3, 0.7]; b : {no, yes} ~ [0.9, 0.1] if a == 1 else [0.2, 0.8]
        c ~ Bernoulli(0.2 + 0.5 * (b == yes)); data a = 1""")
    for values in {"a": -1}, {"b": "yes"}, {"a": -1, "c": 1}:
        plain = model.observe(c=0).observe(**values)
        arrays = model.observe(c=np.array(0)).observe(**{k: np.array(v) for k, v in values.items()})
        for own in plain, pickle.loads(pickle.dumps(plain)):
            assert own.log_evidence() == pytest.approx(arrays.log_evidence())
            assert own.query("E(a + c)") == pytest.approx(arrays.query("E(a + c)"))
    assert model.observe(c=1).forget("c").log_evidence() == pytest.approx(np.log(0.7))
