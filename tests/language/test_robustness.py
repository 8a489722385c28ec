import random

import pytest

from plates import limits
from plates.errors import ModelError, QueryError
from plates.language.checking.checker import check
from plates.language.syntax import Declare, Number, Unary
from tests.language.corpus import MODELS, QUERIES, QUERY_MODEL, asked, checked
from tests.language.mutation import exercise_model, exercise_query, mutated

NESTINGS = {
    "brackets": "({})",
    "sums": "(1 + {})",
    "calls": "abs({})",
    "subscripts": "a[{}]",
    "plates' subscripts": "z[{}]",
    "switches": "switch c {{ _: {} }}",
    "subjects": "switch {} {{ _: 1 }}",
    "else": "0 if c else {}",
    "tests": "(0 if {} else 1)",
    "signs": "-{}",
    "not": "not {}",
    "powers": "c^{}",
    "comparisons": "({} == 1)",
    "and": "(c and {})",
}
PRELUDE = "const a = [0, 1]\nc ~ Bernoulli(0.5)\nplate n in 2 { z[n] ~ Bernoulli(0.5) }\n"


def nested(form, depth):
    text = "c"
    for _ in range(depth):
        text = form.format(text)
    return text


@pytest.mark.parametrize("form", NESTINGS.values(), ids=NESTINGS)
def test_nesting_works_up_to_the_limit_and_is_refused_beyond(form):
    text = nested(form, limits.nesting // 2 if "switch" in form else limits.nesting - 1)
    assert "Compute y" in exercise_model(f"{PRELUDE}let y = {text}")
    assert asked(checked(PRELUDE), f"E({text})").targets
    with pytest.raises(ModelError, match="deep"):
        checked(f"{PRELUDE}let y = {nested(form, 2000)}")
    with pytest.raises(QueryError, match="deep"):
        asked(checked(PRELUDE), nested(form, 2000))


def test_a_long_else_chain_of_distributions():
    assert checked("k ~ Poisson(1)\nx ~ " + "Normal(0, 1) if k == 0 else " * 200 + "Normal(1, 1)")


def test_deep_lists_plates_and_memberships_are_refused():
    for text in (
        "const a = " + "[" * 100 + "1" + "]" * 100,
        "".join(f"plate i{k} in 2 {{" for k in range(150)) + "}" * 150,
        f"{PRELUDE}let y = {nested('({} in {{0, 1}})', 60)}",
    ):
        with pytest.raises(ModelError):
            checked(text)


def test_a_deep_tree_built_in_python_is_refused():
    value = Number(1)
    for _ in range(5000):
        value = Unary("-", value)
    with pytest.raises(ModelError, match="deep"):
        check([Declare("let", "y", value=value)])


def test_a_long_chain_written_backwards_needs_no_recursion():
    lines = [f"x{i} ~ Normal(x{i - 1}, 1)" for i in range(3000, 0, -1)]
    assert checked("\n".join([*lines, "x0 ~ Normal(0, 1)"])).order == tuple(f"x{i}" for i in range(3001))
    with pytest.raises(ModelError, match="depends on itself"):
        checked("\n".join([*lines, "x0 ~ Normal(x3000, 1)"]))


def test_huge_sizes_allocate_nothing():
    program = checked("""
        const K = 10^17
        param m : real[K] = 0
        const e = eye(K)
        var a : index[K]
        factor f = switch a { 99999999999999: 2; _: 1 }
    """)
    assert program.sizes["K"] == 10**17


def test_mutated_models():
    rng, models = random.Random(0), list(MODELS.values())
    for _ in range(700):
        exercise_model(mutated(rng, rng.choice(models), models))


def test_mutated_queries():
    rng, program = random.Random(0), checked(QUERY_MODEL)
    for _ in range(1500):
        exercise_query(program, mutated(rng, rng.choice(QUERIES), QUERIES))
