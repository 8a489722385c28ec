import itertools
import random

import numpy as np
import pytest

from plates.builtins.families import FAMILIES
from plates.errors import ModelError
from plates.language.expressions.scope import describe_type
from plates.language.program import Dependency, Distribution, Label, PlateIndex, Position, Reference, Type
from plates.language.syntax import Index, Number, Numbers, Operation, Slice
from tests.language.corpus import MODELS, QUERIES, QUERY_MODEL, asked, checked


def types_of(text):
    return {name: describe_type(item.type) for name, item in checked(text).declarations.items()}


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_parents_come_first(text):
    program = checked(text)
    assert sorted(program.order) == sorted(program.declarations)
    for place, name in enumerate(program.order):
        assert all(
            read.lags or read.name in program.order[:place] for read in program.declarations[name].parents
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x ~ Bernoulli(0.5)", "{0, 1}"),
        ("x ~ [0.5, 0.25, 0.25]", "index[3]"),
        ("x ~ DiscreteUniform(1, 6)", "int"),
        ("x : {0, 1, 2} ~ Binomial(2, 0.5)", "{0, 1, 2}"),
        ("x : real[3] ~ Gamma(1, 1)", "positive[3]"),
        ("x : unit ~ Uniform(0, 1)", "unit"),
        ("x : simplex[M, K] ~ Dirichlet(1)", "simplex[M, K]"),
        ("x ~ Wishart(3, eye(2))", "cov[2]"),
        ("param p : simplex[K]; x ~ Multinomial(5, p)", "int[K]"),
        ("param W : real[D, K]; let x = transpose(W) @ W", "real[K, K]"),
        ("param A : simplex[K, M]; let x = A[0]", "simplex[M]"),
        ("param A : simplex[K, K]; let x = A[:, 0]", "unit[K]"),
        ("plate n in N { z[n] ~ [0.5, 0.5] }; let x = [1.5, 2][z]", "real[N]"),
        ("plate n in N { z[n] ~ Bernoulli(0.5) }; let x = sum(z)", "int"),
        ("c ~ Bernoulli(0.5); x ~ Bernoulli(0.1) if c else [0.5, 0.5]", "{0, 1}"),
        ("c ~ Bernoulli(0.5); x ~ Gamma(1, 1) if c else Normal(0, 1)", "real"),
        ("param x = 1; y ~ Normal(0, x)", "positive"),
        ("param x = [1, -1]; y ~ Normal(x[1], x[0])", "real[2]"),
        ("param x = [0.5, 0.5]; y ~ Categorical(x)", "simplex[2]"),
        ("param x; z ~ Categorical(x); plate k in K { param m[k] }; y ~ Normal(m[z], 1)", "simplex[K]"),
        ("param m; param x; y : real[D] ~ MvNormal(m, x)", "cov[D]"),
        ("param m : real[D]; plate t in T { x[t] ~ Normal(x[t-1] if t > 0 else m, 1) }", "real[D]"),
        ("plate t in T { let x[t] = s[t] + (x[t-1] if t else 0); s[t] ~ Poisson(1) }", "int"),
    ],
)
def test_types(text, expected):
    assert types_of(text)["x"] == expected


def test_untyped_params_of_a_chain_share_a_size():
    program = checked("""param start; param A
        plate t in T { z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]]) }""")
    size = program.declarations["z"].type.size
    assert program.declarations["A"].type == Type("simplex", (size, size))
    assert program.sizes[size] is None


def test_a_switch_folds_to_the_table_of_first_matches():
    rng = random.Random(0)
    states = [("a", "b", "c"), (1, -1)]
    for _ in range(60):
        rows = [[rng.choice([*own, "_"]) for own in states] for _ in range(rng.randint(1, 6))]
        body = "; ".join(f"{u}, {v}: {number}" for number, (u, v) in enumerate(rows))
        text = f"var u : {{a, b, c}}; var v : {{1, -1}}; factor f = switch u, v {{ {body} }}"
        expected = [
            next((i for i, row in enumerate(rows) if row[0] in (u, "_") and row[1] in (v, "_")), None)
            for u, v in itertools.product(*states)
        ]
        if None in expected:
            with pytest.raises(ModelError, match="cover"):
                checked(text)
        else:
            subjects = Reference("u"), Position(Reference("v"), (1, -1))
            assert checked(text).declarations["f"].value == Index(
                Numbers(np.reshape(expected, (3, 2))), subjects
            )


def test_near_probabilities_are_renormalised():
    distribution = checked("x ~ [0.333333, 0.333333, 0.333333]").declarations["x"].distribution
    np.testing.assert_allclose(distribution.arguments[0][1].values, 1 / 3, rtol=1e-15)


def test_an_open_table_has_a_param_behind_it():
    declarations = checked(MODELS["network"]).declarations
    table = declarations["hose.table"]
    assert table.implicit
    assert table.type == Type("simplex", (2, 2, 2))
    assert table.distribution == Distribution(FAMILIES["Dirichlet"], (("alpha", Number(2.0)),))
    assert not any(parent.switch for parent in declarations["hose"].parents)


def test_a_state_wins_over_a_variable_of_its_name():
    program = checked("a : {no, yes} ~ [0.5, 0.5]; yes ~ Bernoulli(0.9 if a == yes else 0.1)")
    test = program.declarations["yes"].distribution.arguments[0][1].test
    assert test == Operation((Reference("a"), Number(1)), ("==",))


def test_values_and_sizes():
    program = checked("""const M = K + 1; const K = {cat, dog}
        param w : real[M] = 0.5; param v : real[D] = [1, 2, 3, 4]
        plate k in K { const a[k] = [1, 2]; const b[k] : real[2] = [1, 2] }""")
    assert program.sizes == {"M": 3, "K": 2, "D": 4}
    assert program.labels == {"K": ("cat", "dog")}
    assert program.declarations["w"].value == Numbers(np.full(3, 0.5))
    assert program.declarations["w"].parents == ()
    assert [program.declarations[name].whole for name in "ab"] == [True, False]


def test_subscripts_of_plates_join_the_reference():
    program = checked("""plate i in 2 { plate j in 3 { r[i, j] : real[4] ~ Normal(0, 1) }
        let a[i] = r[i][1][2]; let b[i] = r[:, 1] }""")
    assert program.declarations["a"].value == Index(
        Reference("r", (PlateIndex("i"), Number(1))), (Number(2),)
    )
    assert program.declarations["b"].value == Index(Reference("r"), (Slice(None, None), Number(1)))


@pytest.mark.parametrize(
    ("mean", "switch"),
    [
        ("m[z]", True),
        ("m[w]", True),
        ("[1, 2][z]", False),
        ("m[u]", False),
        ("m[0] if z else 1", True),
        ("2 if z else 1", False),
        ("switch z { 0: m[0]; 1: 3 }", True),
        ("z * m[0]", False),
    ],
)
def test_switches(mean, switch):
    program = checked(
        f"param m : real[2]; z ~ Bernoulli(0.5); let w = 1 - z; input u : index[2]; x ~ Normal({mean}, 1)"
    )
    assert any(parent.switch for parent in program.declarations["x"].parents) == switch


def test_lags():
    parents = checked(MODELS["chain"]).declarations["z"].parents
    assert Dependency("z", True, (("t", 1),)) in parents
    assert Dependency("s", False, (("t", -1),)) in checked(MODELS["field"]).declarations["link"].parents


@pytest.mark.parametrize(
    "body",
    [
        "x[t] ~ Normal(x[t-2] if t >= 2 else 0, 1)",
        "x[t] ~ Normal(0 if t in {0, 1} else x[t-2], 1)",
        "x[t] ~ switch t { 0: Normal(0, 1); _: Normal(x[t-1], 1) }",
        "x[t] ~ Bernoulli(0.9 if t > 0 and x[t-1] == 1 else 0.1)",
        "input first[t] : {0, 1}; x[t] ~ Normal(0 if first[t] else x[t-1], 1)",
        "var s[t] : {0, 1}; factor f[t] = 1 + s[t] * s[(t + 1) % T]",
        "var s[t] : {0, 1}; factor f[t] = 1 if t == T - 1 else 1 + s[t + 1]",
        "x[t] ~ Normal(0, 1); let back[t] = x[T - 1 - t]; let recent[t] = sum(x[0:t])",
        "plate j in 3 { g[t, j] ~ Normal((g[t-1, j] if t else 0) + (g[t, j-1] if j else 0), 1) }",
        "h[t] ~ Normal(sum(g[t-1]) if t else 0, 1); plate j in 3 { g[t, j] ~ Normal(h[t], 1) }",
        "w[t] : {sun, rain} ~ [0.5, 0.5] if t == 0 else switch w[t-1] { sun: [0.9, 0.1]; rain: [0.5, 0.5] }",
        "z[t] ~ p() if t == 0 else p(z[t-1][0])",
    ],
)
@pytest.mark.parametrize("size", ["", "const T = 5", "const T = {1871, 1872, 1873}"])
def test_sound_chains_are_accepted(body, size):
    checked(f"{size}\nplate t in T {{ {body} }}")


def test_checked_queries():
    program = checked(QUERY_MODEL)
    questions = [asked(program, text) for text in QUERIES]
    assert [number for number, question in enumerate(questions) if question.event] == [3, 9]
    (term,) = asked(program, "P(x)").targets
    assert (term.expression, term.type) == (Reference("x"), Type("finite", states=(0, 1)))
    assert asked(program, 'P(a["X"])').targets[0].expression == Reference("a", (Label("J", "X"),))
    assert asked(program, 'P(level["1872"])').targets[0].expression == Reference("level", (Number(1),))


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("rain = no", "value", Number(1)),
        ("no == rain", "value", Number(1)),
        ("spin = -1", "value", Number(-1)),
        ('flip = "0"', "value", Number(0)),
        ("flip = yes", "value", Number(1)),
        ("theta = 1/4", "value", Number(0.25)),
        ("x[3] = 1", "value", Number(1)),
        ("x = [1, ?]", "value", Numbers(np.array([1, np.nan]))),
        ("do(rain = yes)", "do", Number(0)),
        ("rain ~ [2, 1]", "likelihood", Numbers(np.array([2, 1]))),
        ("flip + spin = 2", "condition", None),
        ("flip = spin", "condition", None),
    ],
)
def test_evidence(text, kind, value):
    (evidence,) = asked(checked(QUERY_MODEL), f"P(wet | {text})").given
    assert (evidence.kind, evidence.value) == (kind, value)
