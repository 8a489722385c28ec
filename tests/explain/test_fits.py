"""Each printed update, evaluated under a posterior found by brute force, is the step that `fit` takes."""

import numpy as np
import pytest

import plates
from plates.errors import FitError
from plates.language.writing.maths import Math
from plates.language.writing.notation import text
from tests.explain.evaluation import Evaluator, posterior_worlds

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(7, 2)) + np.array([[0, 0], [2, 1]])[[0, 1, 0, 1, 1, 0, 1]]
CLOUD = RNG.normal(size=(5, 3)) + RNG.normal(size=(5, 1)) * [2, 1, -1]
SERIES, INPUTS = RNG.normal(size=6).cumsum(), RNG.normal(size=(6, 2))
GAPPY = np.where(np.arange(15).reshape(5, 3) % 7 == 1, np.nan, CLOUD)
MIXTURE = "const K = 2; param pi : simplex[K] = [0.4, 0.6]\n"
LOADINGS = "const K = 2; param W : real[D, K] = [[1, 0.2], [0.5, -1], [-1, 0.3]]; param mu : real[D] = [0.1, 0, 0.3]\n"

MODELS = {
    "Gaussian mixture": (
        MIXTURE
        + """plate k in K { param mu[k] : real[D] = [[0, 0], [2, 1]][k]
          param Sigma[k] : cov[D] = [[1, 0.2], [0.2, 1]] }
        plate n in N { z[n] ~ Categorical(pi); observed x[n] ~ MvNormal(mu[z[n]], Sigma[z[n]]) }""",
        {"x": POINTS},
    ),
    "PPCA": (
        LOADINGS
        + """param sigma : positive = 0.8
        plate n in N { z[n] : real[K] ~ Normal(0, 1); observed x[n] ~ Normal(W @ z[n] + mu, sigma) }""",
        {"x": CLOUD},
    ),
    "HMM": (
        MIXTURE
        + """param A : simplex[K, K] = [[0.8, 0.2], [0.3, 0.7]]; param lambda : positive[K] = [2, 6]
        plate t in T {
          z[t] ~ Categorical(pi) if t == 0 else Categorical(A[z[t-1]])
          observed x[t] ~ Poisson(lambda[z[t]])
        }""",
        {"x": [1, 3, 7, 9, 2, 5]},
    ),
    "factor analysis with blanks": (
        LOADINGS
        + """param psi : positive[D] = [1, 0.5, 2]
        plate n in N { z[n] : real[K] ~ Normal(0, 1); observed x[n] ~ Normal(W @ z[n] + mu, var=psi) }""",
        {"x": GAPPY},
    ),
    "diagonal mixture": (
        MIXTURE
        + """param m : real[K, D] = [[0, 0], [2, 1]]; param v : positive[K, D] = [[1, 2], [1, 1]]
        plate n in N { z[n] ~ Categorical(pi); observed x[n] ~ MvNormal(m[z[n]], diag(v[z[n]])) }""",
        {"x": POINTS},
    ),
    "zero-inflated counts with exposure and priors": (
        """param p : unit ~ Beta(2, 3) = 0.3; param r : positive ~ Gamma(2, 1) = 2
        plate n in N {
          input u[n] : positive
          idle[n] ~ Bernoulli(1 - p)
          observed y[n] ~ Poisson(0.01 if idle[n] else r * u[n])
        }""",
        {"u": [1, 2, 0.5, 3, 1], "y": [0, 5, 0, 4, 1]},
    ),
    "linear dynamics": (
        """param a : real = 0.7; param q0 : positive = 1; param c : real = 0.2; param r : positive = 0.5
        plate t in T {
          s[t] ~ Normal(0, 1) if t == 0 else Normal(a * s[t-1], q0)
          observed y[t] ~ Normal(2 * s[t] + c, precision=r)
        }""",
        {"y": SERIES},
    ),
    "regressions that share a slope, with a ridge": (
        MIXTURE
        + """param a : real[K] = [-1, 1]; param w : real[D] ~ Normal(0, 2) = [0.5, 0]; param s : positive[K] = [1, 2]
        plate n in N {
          input u[n] : real[D]
          z[n] ~ Categorical(pi)
          let mean[n] = a[z[n]] + w @ u[n]
          observed y[n] ~ Normal(mean[n], s[z[n]])
        }""",
        {"u": INPUTS, "y": SERIES},
    ),
    "raters": (
        """const K = 2; param pi : simplex[K] ~ Dirichlet(2) = [0.4, 0.6]
        plate j in J { param C[j] : simplex[K, K] = [[0.7, 0.3], [0.2, 0.8]] }
        plate n in N { z[n] ~ Categorical(pi); plate j in J { observed y[n, j] ~ Categorical(C[j][z[n]]) } }""",
        {"y": [[0, 0, 1], [1, 1, 1], [0, 1, 0], [1, 0, 1]]},
    ),
    "binary pixels and counts": (
        MIXTURE
        + """param p : unit[K, D] = [[0.2, 0.7], [0.6, 0.4]]
        param f : simplex[K, V] = [[0.2, 0.3, 0.5], [0.6, 0.2, 0.2]]
        plate n in N {
          z[n] ~ Categorical(pi)
          observed x[n] ~ Bernoulli(p[z[n]])
          observed c[n] ~ Multinomial(4, f[z[n]])
        }""",
        {"x": [[0, 1], [1, 1], [1, 0], [0, 0]], "c": [[1, 1, 2], [3, 0, 1], [2, 2, 0], [0, 1, 3]]},
    ),
    "mixture of factors": (
        MIXTURE
        + """param w : real[K, D] = [[1, 0.5], [0.3, -1]]; param m : real[K, D] = [[0, 0], [2, 1]]
        param S : cov[D] ~ InverseWishart(4, eye(D)) = [[1, 0], [0, 1]]
        plate n in N {
          z[n] ~ Categorical(pi); h[n] ~ Normal(0, 1)
          observed x[n] ~ MvNormal(m[z[n]] + h[n] * w[z[n]], S)
        }""",
        {"x": POINTS[:4]},
    ),
    "random intercepts": (
        """param m : real = 0.3; param t : positive = 1; param s : positive = 0.7
        plate j in J { a[j] ~ Normal(m, t) }
        plate n in N { input g[n] : index[J]; observed y[n] ~ LogNormal(a[g[n]], s) }""",
        {"g": [0, 1, 2, 0, 1, 1], "y": np.exp(SERIES)},
    ),
    "a switch on named states": (
        """param w : simplex[2] = [0.5, 0.5]; param life : positive = 2
        param chance : unit = 0.3; param other : unit = 0.6
        plate n in N {
          kind[n] : {weak, strong} ~ Categorical(w)
          observed t[n] ~ switch kind[n] { weak: Exponential(1 / life); _: Exponential(0.2) }
          observed k[n] ~ Geometric(chance if kind[n] == weak else other)
        }""",
        {"t": [0.5, 6, 2, 9], "k": [0, 3, 1, 2]},
    ),
}


def equations(derivation, title):
    slides = (slide for slide in derivation.slides if slide.title == title)
    return [block for slide in slides for block in slide.blocks if isinstance(block, Math)]


def check(name, method):
    source, data = MODELS[name]
    model = plates.parse(source).observe(**data)
    derivation, bound = model.explain(f"fit({method})"), model.bound
    before, after = (model.fit(method, restarts=1, max_iter=steps, tol=0) for steps in (0, 1))
    values = {**bound.sizes, **before.params, **{key: np.array(own) for key, own in data.items()}}
    hidden = [item for item in model.program.declarations.values() if item.role == "latent"]
    shapes = {item.name: (*bound.domain(item.plates).shape, *bound.shape(item.name)) for item in hidden}
    finite = {item.name: (shapes.pop(item.name), 2) for item in hidden if item.type.discrete}
    (complete,) = equations(derivation, "The complete-data likelihood")
    worlds, log, peak = posterior_worlds(
        lambda world: Evaluator(values | world)(complete.parts[1], {}), finite, shapes
    )
    assert log == pytest.approx(before.log_likelihood)

    value, checked = Evaluator(values, worlds if method == "em" else [(1.0, peak)], dict(after.params)), set()
    for formula in derivation.updates:
        left, *sides = formula.parts
        indices = list(dict.fromkeys(own for own in left.walk() if own.kind == "index"))
        if not any(own.kind == "new" for own in left.walk()):  # a weight, such as γ[n, k]
            values[left.base.label] = weights = {}
            for at in value.assignments(indices):
                found = [value(side, at) for side in sides]
                weights[tuple(at.values())] = found[0]
                assert found == pytest.approx([found[0]] * len(found)), text(formula)
            continue
        for at in value.assignments(indices):
            np.testing.assert_allclose(
                value(sides[0], at), value(left, at), 1e-7, 1e-9, err_msg=text(formula)
            )
        checked |= {own.label for own in left.walk() if own.kind == "name"}
    assert checked == set(after.params)
    assert all(not np.allclose(after.params[own], before.params[own]) for own in checked)
    return derivation, value, log


@pytest.mark.parametrize("name", MODELS)
def test_each_printed_update_is_the_step_of_em(name):
    check(name, "em")


def test_the_marginal_likelihood_of_a_mixture():
    derivation, value, log = check("Gaussian mixture", "em")
    (marginal,) = equations(derivation, "The marginal likelihood")
    assert text(marginal) == "log p(x | Θ) = Σ_n log Σ_k pi[k] N(x[n] | mu[k], Sigma[k])"
    assert value(marginal.parts[1], {}) == pytest.approx(log)


@pytest.mark.parametrize("name", ["raters", "binary pixels and counts", "diagonal mixture"])
def test_the_sums_pushed_inwards_give_the_likelihood(name):
    derivation, value, log = check(name, "em")
    assert value(equations(derivation, "The marginal likelihood")[0].parts[1], {}) == pytest.approx(log)


@pytest.mark.parametrize("name", ["Gaussian mixture", "HMM", "regressions that share a slope, with a ridge"])
def test_each_printed_update_is_the_step_of_alt_opt(name):
    check(name, "alt-opt")


@pytest.mark.parametrize("name", MODELS)
def test_the_updates_need_no_data(name):
    source, data = MODELS[name]
    model = plates.parse(source)
    complete = {key: np.nan_to_num(own) for key, own in data.items()}
    assert model.explain("fit()").updates == model.observe(**complete).explain("fit()").updates


def test_a_param_with_no_closed_form_is_said_to_have_none():
    model = plates.parse(
        """param b; param m
        plate n in N { input u[n] : real; observed y[n] ~ Bernoulli(sigmoid(b * u[n])) }
        plate n in N { observed v[n] ~ Normal(m, 1) }"""
    )
    derivation = model.explain("fit()")
    assert [text(own) for own in derivation.updates] == [
        "m′ = (Σ_n v[n]) / N",
        "b′ = argmax_b Σ_n log Bernoulli(y[n] | sigmoid(b u[n]))",
    ]
    assert "The fit has no closed form for b" in str(derivation)


def test_alt_opt_says_what_it_holds():
    shown = " ".join(str(plates.parse(MODELS["PPCA"][0]).explain("fit(alt-opt)")).split())
    assert "sigma is not updated" in shown and "sigma′" not in shown


def test_what_has_no_em_is_refused():
    model = plates.parse("param b\nplate n in N { z[n] ~ Normal(b, 1); observed y[n] ~ Poisson(exp(z[n])) }")
    with pytest.raises(FitError, match="exact posterior"):
        model.explain("fit(em)")
    with pytest.raises(FitError, match="fit\\(em\\)"):
        model.explain("fit(newton)")


def test_a_model_in_symbols_has_em_in_symbols():
    model = plates.parse("param a; param b\nplate n in N { z[n] ~ p(a); observed x[n] ~ p(z[n], b) }")
    assert [text(own) for own in model.explain("fit()").updates] == [
        "a′ = argmax_a Σ_n E[log p(z[n] | a)]",
        "b′ = argmax_b Σ_n E[log p(x[n] | z[n], b)]",
    ]
