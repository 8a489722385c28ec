"""Random regressions give the same answer however their data is mirrored, moved, stretched, ordered or kept."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import plates

# A likelihood of the linear predictor m, whose outcome is in units u, and how to draw from it.
LIKELIHOODS = {
    "normal": ("Normal(m[n], u)", lambda rng, m: rng.normal(m)),
    "scale": ("Normal(m[n], s)", lambda rng, m: rng.normal(m)),
    "student": ("StudentT(4, m[n], u)", lambda rng, m: m + rng.standard_t(4, len(m))),
    "logistic": ("Bernoulli(sigmoid(m[n]))", lambda rng, m: (rng.logistic(m) > 0) * 1),
    "binomial": (
        "Binomial(5, 1 / (1 + exp(-m[n])))",
        lambda rng, m: (rng.logistic(m, 1, (5, len(m))) > 0).sum(0),
    ),
    "poisson": ("Poisson(exp(m[n]))", lambda rng, m: rng.poisson(np.exp(np.minimum(m, 4)))),
}
TOPS = {"logistic": 1, "binomial": 5}
REAL = ("normal", "scale", "student")


@dataclass(frozen=True)
class Case:
    kind: str
    grouped: bool
    x: np.ndarray
    y: np.ndarray
    g: np.ndarray
    x_unit: float = 1.0
    y_unit: float = 1.0
    origin: float = 0.0

    @property
    def columns(self):
        return {"x": self.x, "y": self.y} | ({"g": self.g} if self.grouped else {})

    def model(self, table=None):
        groups = "plate j in J { c[j] ~ Normal(0, u) }" if self.grouped else ""
        return plates.parse(f"""
        const u = {self.y_unit!r}
        a ~ Normal({self.origin!r}, 3 * u); b ~ Normal(0, 2 * u / {self.x_unit!r}); s ~ HalfNormal(2 * u)
        {groups}
        plate n in N {{
          input x[n] : real{"; input g[n] : index[J]" * self.grouped}
          let m[n] = a + b * (x[n] - mean(x)){" + c[g[n]]" * self.grouped}
          observed y[n] ~ {LIKELIHOODS[self.kind][0]}
        }}
        """).observe(table or self.columns)


def random_case(kind, seed):
    rng = np.random.default_rng([seed, list(LIKELIHOODS).index(kind)])
    x = rng.normal(size=rng.integers(5, 25))
    y = LIKELIHOODS[kind][1](rng, rng.normal() + rng.normal() * x)
    x[0] *= 60 ** (seed % 2)  # an outlier, whose outcome does not follow it
    return Case(kind, kind in ("normal", "scale") and seed > 0, x, y, rng.choice(list("pqr"), len(x)))


def summary(model, scale=1.0, log_unit=0.0):
    """The slope's mean and deviation and the evidence, with a bound on their errors."""
    slope, evidence = model.query("P(b)", seed=0), model.log_evidence(seed=0)
    numbers = np.array([slope.mean * scale, slope.sd * abs(scale), evidence + log_unit])
    return numbers, np.array([slope.error * abs(scale), 10 * slope.error * abs(scale), evidence.error])


def changes(case, rng):
    """Other forms of a case, each with what turns its slope and its evidence back."""
    order, stretch, count = rng.permutation(len(case.x)), 10.0 ** rng.integers(-8, 9), len(case.x)
    yield "reordered", replace(case, x=case.x[order], y=case.y[order], g=case.g[order]), 1, 0
    yield "x mirrored", replace(case, x=-case.x), -1, 0
    yield "x shifted", replace(case, x=case.x + 2e7), 1, 0
    yield "x stretched", replace(case, x=case.x * stretch, x_unit=float(stretch)), stretch, 0
    if case.kind != "poisson":
        yield "y mirrored", replace(case, y=TOPS.get(case.kind, 0) - case.y), -1, 0
    if case.kind in REAL:
        yield "y shifted", replace(case, y=case.y + 1e7, origin=1e7), 1, 0
        stretched = replace(case, y=case.y * stretch, y_unit=float(stretch))
        yield "y stretched", stretched, 1 / stretch, count * np.log(stretch)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_the_form_of_the_data_does_not_matter(kind, seed):
    case = random_case(kind, seed)
    expected, error = summary(case.model())
    for name, other, scale, log_unit in changes(case, np.random.default_rng(seed)):
        found, own = summary(other.model(), scale, log_unit)
        assert (np.abs(found - expected) < 4 * (error + own) + 1e-6).all(), (name, found, expected)


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_a_saved_model_answers_alike(kind, tmp_path):
    case, table = random_case(kind, 1), tmp_path / "rows.csv"
    rows = (",".join(map(str, row)) for row in (case.columns, *zip(*case.columns.values(), strict=True)))
    table.write_text("\n".join(rows))
    case.model(table).save(tmp_path / "kept.plate", tables=True)
    found, expected = (summary(own)[0] for own in (plates.load(tmp_path / "kept.plate"), case.model()))
    assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("target", ["y", "m"])
@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_a_row_is_predicted_alike_alone_and_among_others(kind, target):
    case = random_case(kind, 2)
    model = case.model()
    rows = {"x": [0.5, -3.0, 2.0], "y": case.y[:3]} | ({"g": ["q", "new", "new"]} if case.grouped else {})
    together = model.predict(target, rows, seed=0)
    for row in range(3):
        alone = model.predict(target, {name: column[row : row + 1] for name, column in rows.items()}, seed=0)
        error = np.max(alone.error) + np.max(
            np.broadcast_to(together.error, (3, *np.shape(together.error)[1:]))[row]
        )
        assert alone.mean[0] == pytest.approx(together.mean[row], abs=10 * error + 1e-8)
