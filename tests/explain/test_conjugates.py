"""The printed arguments of a conjugate posterior are those of the query's own answer."""

import numpy as np
import pytest

import plates
from plates.language.writing.maths import Math
from tests.explain.evaluation import Evaluator

POINTS = np.random.default_rng(0).normal(size=(5, 2))
COUNTS, REALS = np.array([1, 0, 2, 2, 1]), POINTS[:, 0]
ROWS = "\nplate n in N {{ input u[n] : real[2]; observed x[n] ~ {} }}"


@pytest.mark.parametrize(
    ("prior", "likelihood", "data"),
    [
        ("w ~ Beta(2, 3)", "Bernoulli(w)", COUNTS % 2),
        ("w ~ Uniform(0, 1)", "Binomial(3, 1 - w)", COUNTS),
        ("w ~ Gamma(2, 3)", "Poisson(w * exp(u[n][0]))", COUNTS),
        ("w ~ Exponential(2)", "Exponential(w)", abs(REALS)),
        ("w ~ Gamma(2, 3)", "Normal(1, precision=w)", REALS),
        ("w ~ InverseGamma(2, 3)", "Normal(u[n][1], var=2 * w)", REALS),
        ("w : simplex[3] ~ Dirichlet(2)", "Categorical(w)", COUNTS),
        ("w ~ Wishart(4, 2 * eye(2))", "MvNormal(zeros(2), precision=w)", POINTS),
        ("w ~ InverseWishart(4, 2 * eye(2))", "MvNormal(u[n], w)", POINTS),
        ("w ~ Normal(1, 2)", "Normal(3 * w + u[n][0], 0.5)", REALS),
        ("w : real[2] ~ Normal(1, 2)", "Normal(w @ u[n], 0.5)", REALS),
        ("w : real[2] ~ Normal(0, 2)", "MvNormal(w, 3 * eye(2))", POINTS),
    ],
)
def test_the_algebra_gives_the_answer(prior, likelihood, data):
    inputs = POINTS[::-1] + 1
    model = plates.parse(prior + ROWS.format(likelihood)).observe(x=data, u=inputs)
    (slide,) = (own for own in model.explain("P(w)").slides if own.title == "The conjugate update")
    _, *equations = (block for block in slide.blocks if isinstance(block, Math))
    answer, values = model.query("P(w)"), {"x": data, "u": inputs, "N": 5}
    value = Evaluator(values)
    if answer.family in ("Normal", "MvNormal"):
        for name, formula in (own.parts for own in equations[1:3]):
            values[name.label] = value(formula, {})
        spread = values[equations[1].parts[0].label]
        np.testing.assert_allclose(values["m"], answer.mean)
        np.testing.assert_allclose(np.diag(spread) if np.ndim(spread) else spread, answer.sd**2)
        return
    family, inside = equations[1].parts[1].parts
    arguments = inside.parts[1].parts if inside.parts[1].label == "," else inside.parts[1:]
    assert family.label == answer.family
    for formula, expected in zip(arguments, answer.params.values(), strict=True):
        free = [own for own in formula.walk() if own.kind == "index" and own.label != "n"][:1]
        np.testing.assert_allclose(
            np.squeeze([value(formula, at) for at in value.assignments(free)]), expected
        )
