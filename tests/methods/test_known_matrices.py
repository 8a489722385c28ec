"""Long vectors whose covariance or precision is known matrices with unknown weights, against dense algebra."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import plates
from plates.builtins.families.vectors import MvNormal
from plates.builtins.supports import COVARIANCE
from plates.record.derivatives.differentiate import gradient
from plates.record.node import variable
from plates.record.pencils import pencil
from plates.record.replay import Replay


def kinship(side, seed=0):
    markers = np.random.default_rng(seed).normal(size=(side, side // 2))
    return markers @ markers.T / side + 0.05 * np.eye(side)


def ring(side):
    return np.roll(np.eye(side), 1, 0) + np.roll(np.eye(side), -1, 0)


K, OTHER, EYE = kinship(40), kinship(40, 1), np.eye(40)
MATRICES = {
    "scaled": (lambda a, b: a**2 * K / b, True),
    "with noise and jitter": (lambda a, b: a * K + b * EYE + 1e-6 * EYE, True),
    "singular part": (lambda a, b: a * (K - 0.05 * EYE) + b * EYE, True),
    "shares": (lambda a, b: a * (b * K + (1 - b) * np.diag(K.diagonal())), True),
    "two dense": (lambda a, b: a * K + OTHER * b, True),
    "neighbours": (lambda a, b: a * (2 * np.eye(220) - b * ring(220)), True),
    "three": (lambda a, b: a * K + b * OTHER + EYE, False),
    "kernel": (lambda a, b: np.exp(-abs(np.arange(40.0) - np.arange(40)[:, None]) / a) + b * EYE, False),
}


@pytest.mark.parametrize("keyword", ["cov", "precision"])
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("name", MATRICES)
def test_density_and_slopes(name, rows, keyword):
    (matrix, is_pencil), family, inputs = MATRICES[name], MvNormal(), variable((3,))
    x = np.random.default_rng(2).normal(size=(rows, len(matrix(1, 1))))

    def wanted(a, b, mean):
        cov = matrix(a, b) if keyword == "cov" else np.linalg.inv(matrix(a, b))
        return np.sum(stats.multivariate_normal.logpdf(x - mean, cov=cov))

    named = {"mean": inputs[2] * np.ones(x.shape[1]), keyword: matrix(inputs[0], inputs[1])}
    arguments, at = family.canonical(named), np.array([1.3, 0.6, 0.2])
    log = family.log_density(x, *arguments).sum()
    found, slopes = Replay([inputs], [log, *gradient(log, [inputs])])(at[None])
    assert (pencil(arguments[1]) is not None) == is_pencil
    assert found[0] == pytest.approx(wanted(*at), rel=1e-9)
    differences = [(wanted(*(at + step)) - wanted(*(at - step))) / 2e-5 for step in 1e-5 * np.eye(3)]
    assert slopes[0] == pytest.approx(differences, rel=1e-5)


def test_weights_that_leave_it_indefinite_break_the_rule():
    weight = variable(())
    (rule,) = COVARIANCE.rules("cov", 2 * EYE - weight * ring(40), 2)
    assert Replay([weight], [rule.holds])(np.array([-1.1, -0.9, 0.9, 1.1]))[0].tolist() == [0, 1, 1, 0]
    assert pencil(weight * np.tril(K)) is None


def animals():
    """Some are measured twice and some never, each with a known share of the noise."""
    rng = np.random.default_rng(3)
    who, x, share = rng.integers(36, size=60), rng.normal(size=60), rng.uniform(0.5, 2, 60)
    y = 1 + 0.5 * x + rng.multivariate_normal(np.zeros(40), K)[who] + 0.5 * share * rng.normal(size=60)
    return {"K": K, "who": who, "x": x, "share": share, "y": y}


ANIMALS = """
const A = 40; input K : real[A, A]
g : real[A] ~ MvNormal(zeros(A), s^2 * K)
plate n in N {
  input who[n] : index[A]; input x[n] : real; input share[n] : positive
  observed y[n] ~ Normal(a + b * x[n] + g[who[n]], e * share[n])
}"""


def spread_of(data, s, e):
    return s**2 * K[np.ix_(data["who"], data["who"])] + np.diag((e * data["share"]) ** 2)


def test_an_animal_model_is_fitted():
    data = animals()
    fit = (
        plates.parse("param a; param b; param s : positive; param e : positive" + ANIMALS).observe(data).fit()
    )

    def loss(theta):
        return -stats.multivariate_normal.logpdf(
            data["y"], theta[0] + theta[1] * data["x"], spread_of(data, *theta[2:])
        )

    best = optimize.minimize(loss, [1, 0.5, 1, 0.5])
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    assert list(fit.params.values()) == pytest.approx(best.x, abs=1e-3)


def test_its_effects_and_evidence_match_a_grid():
    data, steps = animals(), (np.arange(40) + 0.5) / 16
    model = plates.parse("a ~ Normal(0, 2); b ~ Normal(0, 2); s ~ HalfNormal(1); e ~ HalfNormal(1)" + ANIMALS)
    model, fixed = model.observe(data), 4 * (1 + np.outer(data["x"], data["x"]))
    logs, means, squares = [], [], []
    for s, e in ((s, e) for s in steps for e in steps / 2):
        spread, shared = spread_of(data, s, e) + fixed, s**2 * K[:, data["who"]]
        logs.append(
            stats.multivariate_normal.logpdf(data["y"], cov=spread) + stats.halfnorm.logpdf([s, e]).sum()
        )
        means.append((gain := np.linalg.solve(spread, shared.T).T) @ data["y"])
        squares.append(means[-1] ** 2 + (s**2 * K - gain @ shared.T).diagonal())
    mean, square = (np.average(own, 0, np.exp(logs)) for own in (means, squares))
    found = model.query("P(g)", seed=0)
    assert (abs(found.mean - mean) < 4 * found.error).all()
    assert found.sd == pytest.approx(np.sqrt(square - mean**2), rel=0.12)
    assert float(model.log_evidence(seed=0)) == pytest.approx(logsumexp(logs) - np.log(16 * 32), abs=0.1)


@pytest.mark.parametrize(("side", "keyword"), [(40, "cov"), (40, "precision"), (220, "precision")])
def test_chains_that_move_the_vector_match_a_grid(side, keyword):
    """A Student noise this light is a normal one that nothing can sum out."""
    matrix, rng = 2.2 * np.eye(side) - ring(side), np.random.default_rng(4)
    cov = matrix if keyword == "cov" else np.linalg.inv(matrix)
    y = rng.multivariate_normal(np.ones(side), cov + np.eye(side) / 4)
    text = f"""input M : real[N, N]; t ~ Gamma(3, 3)
    u : real[N] ~ MvNormal(ones(N), {keyword}=t * M)
    plate n in N {{ observed y[n] ~ StudentT(1e7, u[n], 0.5) }}"""
    model, grid = plates.parse(text).observe(M=matrix, y=y), (np.arange(60) + 0.5) / 15
    priors = [cov * (t if keyword == "cov" else 1 / t) for t in grid]
    logs = [stats.multivariate_normal.logpdf(y - 1, cov=own + np.eye(side) / 4) for own in priors]
    logs = logs + stats.gamma.logpdf(grid, 3, scale=1 / 3)
    weights = np.exp(logs - logs.max())
    means = [1 + own @ np.linalg.solve(own + np.eye(side) / 4, y - 1) for own in priors]
    found = model.query("P(t, u)", seed=0)
    assert abs(found["t"].mean - np.average(grid, 0, weights)) < 4 * found["t"].error
    assert (abs(found["u"].mean - np.average(means, 0, weights)) < 4.5 * found["u"].error).all()
    assert float(model.log_evidence(method="nuts", seed=0)) == pytest.approx(
        logsumexp(logs) - np.log(15), abs=0.2
    )
