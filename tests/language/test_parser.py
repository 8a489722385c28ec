import ast
import random

import numpy as np
import pytest

from plates.errors import FormatError, ModelError
from plates.language import syntax
from plates.language.checking.checker import check
from plates.language.expressions.constants import fold
from plates.language.parsing.parser import is_incomplete, parse_expression, parse_query, parse_statements
from plates.language.printer import print_expression, print_model, print_query
from plates.language.syntax import (
    Call,
    Declare,
    Given,
    LiteralTable,
    Name,
    Number,
    Numbers,
    Operation,
    Query,
    StateSet,
)
from tests.language.corpus import MODELS, QUERIES


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_a_printed_model_parses_to_the_same_tree(text):
    statements = parse_statements(text)
    assert parse_statements(print_model(statements)) == statements


@pytest.mark.parametrize("text", QUERIES[1:])
def test_a_query_prints_as_written(text):
    assert print_query(parse_query(text)) == text


def random_expression(rng, depth):
    def several(least=1):
        return tuple(random_expression(rng, depth - 1) for _ in range(rng.randint(least, 3)))

    if depth == 0 or rng.random() < 0.15:
        number = Number(rng.choice([0, -3, rng.gauss(0, 1) * 10 ** rng.randint(-300, 300)]))
        name = Name(rng.choice(["a", "θ", "order", "if", "two words", "data", "_", "E"]))
        return rng.choice([number, name, syntax.Text("x # y"), Numbers(np.array([[rng.random(), -1e-300]]))])
    first, second, third = several(3)
    operands, group = several(2), rng.choice([("+", "-"), tuple("*/%@"), ("and",), ("or",)])
    row = syntax.SwitchRow((rng.choice([None, Name("_"), Name("a b"), Number(-1), syntax.Text("")]),), second)
    return rng.choice(
        [
            Operation(operands, tuple(rng.choice(group) for _ in operands[1:])),
            Operation((first, second), (rng.choice(["^", "==", "<="]),)),
            Operation((first, StateSet(("a", "b c", -2))), ("in",)),
            syntax.Unary("not" if isinstance(first, Number) else rng.choice(["-", "not"]), first),
            syntax.Conditional(first, second, third),
            syntax.Index(first, (second, syntax.Slice(rng.choice([None, third]), None))),
            syntax.ListOf((Name("a"), first)),
            syntax.Switch((first,), (row, row)),
            Call("f", (first,), (("var", second),)),
        ]
    )


def test_random_trees_survive_printing():
    rng = random.Random(1)
    for _ in range(300):
        tree = random_expression(rng, 3)
        assert parse_expression(print_expression(tree)) == tree


def test_arithmetic_binds_as_in_python():
    rng = random.Random(2)
    for _ in range(200):
        operators = [rng.choice(["+", "-", "*", "/", "%", "* -"]) for _ in range(4)]
        operators[rng.randrange(4)] = rng.choice(["^", "^ -"])
        text = rng.choice(["", "-"]) + " ".join(f"{rng.randint(1, 5)} {sign}" for sign in operators) + " 2"
        expected = eval(compile(ast.parse(text.replace("^", "**"), mode="eval"), "", "eval"))
        assert fold(parse_expression(text), None) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[1, -2,]", [1, -2]),
        ("[.5, 1., -.25e1, ?]", [0.5, 1, -2.5, np.nan]),
        ("[[1, 2],\n [3, 4], # a comment\n]", [[1, 2], [3, 4]]),
        ("[+1, 007]", [1, 7]),
        ("[1, 100000000000000000000]", [1, 1e20]),
    ],
)
def test_lists_of_numbers(text, expected):
    values = parse_expression(text).values
    np.testing.assert_array_equal(values, expected)
    assert values.dtype == np.array(expected).dtype


@pytest.mark.parametrize("text", ["[1 2]", "[1,,2]", "[1e999]", "1e999", "[1.2.3]", "[,]", "[1 +2]", "a [1]"])
def test_malformed_values(text):
    with pytest.raises(ModelError):
        parse_expression(text)


def test_layout_is_free():
    plain = parse_statements("x : {a, b} ~ f(1 + 2) if c else g()\nplate n in N { y[n] ~ h() }")
    spread = "\ufeff# c\r\n;x : {\r\n a,\r b,\n} ~\n f(1\n + 2,\n) if c # c\n\n else g();;"
    spread += "plate n in N\n{\ny[n] ~ h();}\n"
    assert parse_statements(spread) == plain


@pytest.mark.parametrize(
    "name", ["data", "input", "var", "query", "plate", "E", "P", "do", "order", "x̄", "雨"]
)
def test_statement_words_are_names_elsewhere(name):
    first, second, query = parse_statements(f"{name} ~ f()\nobserved {name} : t ~ f({name})\nquery P({name})")
    assert first.name == second.name == query.targets[0].name == name


def test_directives_move_out_of_plates():
    block, data = parse_statements("plate n in N { x[n] ~ f(); data x = [1] }")
    assert len(block.body) == 1
    assert isinstance(data, syntax.DataValues)


def test_the_forms_of_a_query():
    a, b = Name("a"), Name("b")
    assert parse_query("a") == Query("P", (a,))
    assert parse_query("P(a = b)") == Query("P", (Operation((a, b), ("==",)),))
    assert parse_query("map(* | do(a = b, b = 1))").given == (Given("do", a, b), Given("do", b, Number(1)))
    assert parse_query("log_z(a = b)") == Query("log_z", (), (Given("value", a, b),))


def test_incomplete_input():
    assert all(map(is_incomplete, ["plate n in N {", "x ~", "x ~ f(1,", "let a = 1 +", "x ~ f() if c"]))
    assert not any(map(is_incomplete, ["", "x ~ f()", "P(*)", "x ~ f())", 'data "a', "# {", "*"]))


def test_a_table_prints_as_a_switch_with_the_same_numbers():
    states = ("très sec", "<5 mm", "_", 'a "b"', "if", "0")
    values = np.random.default_rng(0).dirichlet([1, 1], (6, 2))
    statements = [
        Declare("latent", "le temps", (), StateSet(states), LiteralTable((), (), Numbers(np.full(6, 1 / 6)))),
        Declare("latent", "data", (), StateSet((1, -1))),
        Declare(
            "latent",
            "c",
            distribution=LiteralTable((Name("le temps"), Name("data")), (states, (1, -1)), Numbers(values)),
        ),
        Declare(
            "factor", "f", value=LiteralTable((Name("data"),), ((-1, 1),), Numbers(np.array([2.0, 3.0])))
        ),
    ]
    before, after = (
        check(statements).declarations,
        check(parse_statements(print_model(statements))).declarations,
    )
    for name in before:
        assert (before[name].distribution, before[name].value) == (
            after[name].distribution,
            after[name].value,
        )
    assert before["f"].value.base.values.tolist() == [3, 2]


@pytest.mark.parametrize(
    "node", [Name("a`b"), Name(""), Name("a\nb"), StateSet(('"`',)), Number(float("inf"))]
)
def test_what_cannot_be_written_is_refused(node):
    with pytest.raises(FormatError, match="cannot be written"):
        print_expression(node)
