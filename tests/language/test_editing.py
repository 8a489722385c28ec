import numpy as np
import pytest

from plates.errors import ModelError
from plates.language.checking.checker import check
from plates.language.checking.editing import inside_plate, with_values
from plates.language.parsing.parser import parse_expression, parse_statements
from plates.language.printer import print_model
from plates.language.syntax import Number, Numbers
from tests.language.corpus import MODELS, checked


def saved(text, values):
    """The edited model, written out and read back."""
    return checked(print_model(with_values(checked(text), values)))


def test_consts_and_sizes():
    program = saved(MODELS["coin"], {"alpha": np.float64(0.1), "N": np.int64(7)})
    assert program.declarations["beta"].value == Number(0.2)
    assert program.sizes == {"N": 7}


def test_a_plated_param_takes_the_whole_array():
    mu = np.random.default_rng(0).normal(size=(2, 30))
    declaration = saved(MODELS["mixture"], {"mu": mu}).declarations["mu"]
    assert declaration.whole
    assert declaration.value == Numbers(mu)


def test_labels():
    labels = ["a", "St. Louis", 7, "if", 'say "x"', "", "1.5"]
    assert saved(MODELS["groups"], {"J": [*labels, "X", "HENNEPIN"]}).labels["J"][:7] == tuple(labels)
    assert saved(MODELS["chain"], {"T": np.arange(1871, 1874)}).labels["T"] == (1871, 1872, 1873)
    assert saved(MODELS["chain"], {"K": parse_expression("[up, down]")}).labels["K"] == ("up", "down")


def test_a_ragged_size_takes_lengths():
    assert saved(MODELS["topics"], {"N": [3, 2]}).declarations["N"].value == Numbers(np.array([3, 2]))


@pytest.mark.parametrize("sizes", [{}, {"J": [10, 20, 30]}, {"J": ["u", "v", "w"]}])
def test_a_fitted_table_replaces_the_open_one(sizes):
    table = np.random.default_rng(0).dirichlet([1, 1], (3, 2))
    text = "var s : {1, -1}; plate n in N { input g[n] : index[J]; x[n] : {a, b} ~ table(g[n], s, prior=1) }"
    program = saved(text, {"x.table": table, **sizes})
    assert "x.table" not in program.declarations
    np.testing.assert_array_equal(program.declarations["x"].distribution.arguments[0][1].base.values, table)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"alhpa": 1}, "did you mean 'alpha'"),
        ({"theta": 1}, "cannot be set"),
        ({"alpha": float("nan")}, "finite"),
        ({"alpha": None}, "finite"),
        ({"alpha": [[1], [1, 2]]}, "rectangular"),
        ({"alpha": -1}, "positive"),
        ({"N": 2.5}, "whole number"),
        ({"N": ["a", "a"]}, "twice"),
    ],
)
def test_bad_values(values, message):
    with pytest.raises(ModelError, match=message):
        check(with_values(checked(MODELS["coin"]), values))


def test_inside_plate():
    program = checked("""param w : real[2]; let twice = 2 * w; input u : real
        yes ~ Bernoulli(0.5); a : {yes, no} ~ table(yes)
        let m = twice[yes] * u + (a == yes); query a""")
    assert inside_plate(program, "row", "R") == parse_statements("""param w : real[2]; let twice = 2 * w
        plate row in R { input u[row] : real
        yes[row] ~ Bernoulli(0.5); a[row] : {yes, no} ~ table(yes[row])
        let m[row] = twice[yes[row]] * u[row] + (a[row] == yes) }""")
