"""Gaussian processes, against the textbook's formulas."""

import numpy as np
import pytest

import plates
from plates.errors import DataError

TEXT = """
const ell = 1.5; const sigma = 0.3
plate n in N {
  input x[n] : real
  let K[n] = exp(-((x[n] - x) / ell)^2 / 2)
  observed y[n] ~ Normal(f[n], sigma)
}
f ~ MvNormal(0.1 * x, K + 1e-6 * eye(N))
"""
RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(0, 10, 40), np.array([3.0, 11.0, 5.5])
Y = np.sin(X) + RNG.normal(0, 0.3, len(X))


def curve(at, ell=1.5, x=X, y=Y):
    """Its posterior mean and variance, and the log evidence up to a constant."""

    def kernel(a, b):
        return np.exp(-(np.subtract.outer(a, b) ** 2) / (2 * ell**2))

    spread = kernel(x, x) + (0.09 + 1e-6) * np.eye(len(x))
    gains, residuals = np.linalg.solve(spread, kernel(x, at)).T, y - 0.1 * x
    log = -(residuals @ np.linalg.solve(spread, residuals) + np.linalg.slogdet(spread)[1]) / 2
    return 0.1 * at + gains @ residuals, 1 - (gains * kernel(at, x)).sum(axis=1), log


def test_new_inputs_are_predicted():
    found = plates.parse(TEXT).observe(x=X, y=Y).predict("y", {"x": NEW})
    mean, variance, _ = curve(NEW)
    assert found.mean == pytest.approx(mean, abs=1e-6)
    assert found.sd**2 == pytest.approx(variance + 0.09, abs=1e-5)


def test_a_new_row_s_own_data_informs_it_alone():
    text = TEXT.replace("sigma)\n", "sigma)\n  observed other[n] ~ Normal(f[n], sigma)\n")
    found = plates.parse(text).observe(x=X, y=Y).predict("y", {"x": [11.0, 11.2], "other": [2.0, -1.0]})
    for row, (x, other) in enumerate([(11.0, 2.0), (11.2, -1.0)]):
        mean = curve(np.array([x]), x=np.append(X, x), y=np.append(Y, other))[0]
        assert found.mean[row] == pytest.approx(mean[0], abs=1e-4)


def test_draws_of_the_curve_average_over_its_length_scale():
    model = plates.parse(TEXT.replace("const ell = 1.5", "ell ~ Uniform(0.5, 3)")).observe(x=X, y=Y)
    means, variances, logs = map(
        np.array, zip(*(curve(X, ell) for ell in np.linspace(0.5, 3, 200)), strict=True)
    )
    weights = np.exp(logs - np.logaddexp.reduce(logs))
    draws = model.sample(4000, seed=0)["f"]
    assert draws.mean(axis=0) == pytest.approx(weights @ means, abs=0.015)
    variance = weights @ (variances + means**2) - (weights @ means) ** 2
    assert draws.var(axis=0) == pytest.approx(variance, rel=0.12)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("Normal(f[n]", "Normal(f[n] - mean(f)", "says of y in the old ones"),
        ("K +", "K * N +", "says of f in the old ones"),
        ("K + 1e-6 *", "precision=K +", "N is the length of f"),
    ],
)
def test_new_rows_may_not_change_the_story_of_the_old(old, new, message):
    with pytest.raises(DataError, match=message):
        plates.parse(TEXT.replace(old, new)).observe(x=X, y=Y).predict("y", {"x": NEW})
