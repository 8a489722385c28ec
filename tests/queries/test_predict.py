"""`predict` for many rows equals a query of the model with each row added alone."""

import numpy as np
import pytest

import plates
from plates.errors import DataError, ImpossibleEvidence, QueryError

RNG = np.random.default_rng(0)
CLASSES = "plate n in N { observed c[n] : index[2] ~ Categorical(pi)\n%s }\npi ~ Dirichlet([1, 2])\n"
MODELS = {
    "naive Bayes": (
        CLASSES % "observed x[n] ~ Bernoulli(a[c[n]]); observed y[n] ~ Poisson(b[c[n]])"
        + "plate k in 2 { a[k] ~ Beta(1, 1); b[k] ~ Gamma(2, 1) }",
        "c",
    ),
    "Gaussian classes": (
        CLASSES % "observed y[n] ~ Normal(m[c[n]], precision=p[c[n]])"
        + "plate k in 2 { p[k] ~ Gamma(2, 1); m[k] ~ Normal(0, precision=p[k]) }",
        "c",
    ),
    "one reading informs another": (
        "m ~ Normal(0, 1)\nplate n in N { observed x[n] ~ Normal(m, 1); observed y[n] ~ Normal(2 * m, 1) }",
        "y",
    ),
    "a latent in each row": (
        "m ~ Normal(0, 1)\nplate n in N { z[n] ~ Normal(m, 1); observed y[n] ~ Normal(z[n], 1) }",
        "z",
    ),
    "regression": (
        "w ~ Normal(0, 1)\nplate n in N { input x[n] : real; observed y[n] ~ Normal(w * x[n], 1) }",
        "y",
    ),
    "known mixture": ("plate n in N { z[n] ~ Bernoulli(0.3); observed y[n] ~ Normal(3 * z[n], 1) }", "z"),
}


def table(count):
    return {
        "c": RNG.integers(0, 2, count).tolist(),
        "x": RNG.integers(0, 2, count).tolist(),
        "y": RNG.poisson(2, count).tolist(),
    }


@pytest.mark.parametrize("name", MODELS)
def test_each_row_is_conditioned_on_the_data_and_itself_alone(name):
    text, target = MODELS[name]
    old, new = table(12), table(5)
    new["y"][2] = None
    predicted = plates.parse(text).observe(old).predict(target, new)
    assert predicted.method == "exact"
    for row in range(5):
        joined = {key: [*column, None if key == target else new[key][row]] for key, column in old.items()}
        expected = plates.parse(text).observe(joined).query(f"P({target}[12])", method="exact")
        assert (predicted.mean[row], predicted.sd[row]) == pytest.approx((expected.mean, expected.sd))


def test_a_new_sequence_uses_what_the_old_one_says_of_shared_unknowns():
    chain = "x[{0}t] ~ Normal(drift + (x[{0}t-1] if t > 0 else 0), 1); observed y[{0}t] ~ Normal(x[{0}t], 1)"
    one = plates.parse(f"drift ~ Normal(0, 3)\nplate t in T {{ {chain.format('')} }}")
    both = plates.parse(
        f"drift ~ Normal(0, 3)\nplate s in S {{ plate t in T[s] {{ {chain.format('s, ')} }} }}"
    )
    old, new = [2.0, 4.5, 6.1, 7.7, 10.2, 12.0], [1.0, None, 3.0]
    predicted = one.observe(y=old).predict("x", {"y": new})
    expected = both.observe(y=[old, new]).query("P(x[1])")
    np.testing.assert_allclose([predicted.mean, predicted.sd], [expected.mean, expected.sd])


def test_known_and_new_groups():
    model = plates.parse(
        """mu ~ Normal(0, 1)
        plate j in J { a[j] ~ Normal(mu, 1) }
        plate n in N { input g[n] : index[J]; observed y[n] ~ Normal(a[g[n]], 1) }"""
    ).observe({"g": ["u", "v", "u"], "y": [1.0, 3.0, 2.0]})
    predicted, group, mu = model.predict("y", {"g": ["v", "w"]}), model.query('P(a["v"])'), model.query("mu")
    np.testing.assert_allclose(predicted.mean, [group.mean, mu.mean])
    np.testing.assert_allclose(predicted.sd**2, [group.sd**2 + 1, mu.sd**2 + 2])


def test_rows_of_a_model_without_plates():
    model = plates.parse("a ~ Bernoulli(0.3); b ~ Bernoulli(0.9 if a else 0); y ~ Normal(2 * a, 1)")
    predicted = model.predict("a", {"y": [0.5, None, 2.0], "b": [0, 0, None], "a": [1, 1, 1]})
    expected = [model.query("a", given)[1] for given in ({"y": 0.5, "b": 0}, {"b": 0}, {"y": 2.0})]
    np.testing.assert_allclose(predicted[1], expected)
    finite = plates.parse(
        "a ~ Bernoulli(0.3); b ~ Bernoulli(0.9 if a else 0); c ~ Bernoulli(0.5 if b else 0.1)"
    )
    assert finite.observe(c=1).predict("a", {"b": [None]})[1] == pytest.approx(
        finite.query("P(a = 1 | c = 1)")
    )
    with pytest.raises(ImpossibleEvidence, match="row 2"):
        finite.predict("c", {"a": [0, 0], "b": [0, 1]})


def test_mistakes():
    model = plates.parse(MODELS["regression"][0]).observe(table(3))
    with pytest.raises(QueryError, match="outside the plates"):
        model.predict("w", {"x": [1]})
    with pytest.raises(DataError, match="no column"):
        model.predict("y", {"u": [1]})
