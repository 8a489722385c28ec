"""Random linear-Gaussian models against the dense joint normal of their ground form."""

import numpy as np
import pytest
from scipy import special, stats

import plates
from tests.exact.random_models import Skeleton, element_text, guarded


class Case:
    """With `switch`, a global coin shifts every mean; with `scaled`, one unknown precision scales every variance."""

    def __init__(self, seed, switch=False, scaled=False):
        rng = self.rng = np.random.default_rng(seed)
        skeleton = self.skeleton = Skeleton(rng, most=60, steps=9)
        self.widths = {node.name: int(rng.integers(1, 3)) for node in skeleton.nodes}
        ends = np.cumsum([self.widths[name] for name, _ in skeleton.cells])
        self.slots = {
            cell: np.arange(end - self.widths[cell[0]], end)
            for cell, end in zip(skeleton.cells, ends, strict=True)
        }
        size = ends[-1]
        gains, offsets, noise = np.zeros((size, size)), np.zeros((2, size)), np.zeros((size, size))
        statements = [((), "c ~ Bernoulli(0.3)")] * switch + [((), "tau ~ Gamma(3, 2)")] * scaled
        for node in skeleton.nodes:
            width = self.widths[node.name]
            offset, shift = rng.normal(size=width), rng.normal() * switch
            root = rng.normal(size=(width, width)) + 2 * np.eye(width)
            full = rng.random() < 0.5
            covariance = root @ root.T + np.eye(width) if full else np.eye(width) * rng.uniform(0.5, 2)
            terms = [str(offset.tolist())] + [f"{shift} * c"] * switch
            for read in node.reads:
                gain = rng.normal(size=(width, self.widths[read.parent.name])) / 2
                terms.append(f"{gain.tolist()} @ {guarded(read, f'zeros({gain.shape[1]})')}")
                for element in node.elements:
                    if (at := read.element(element)) is not None:
                        gains[np.ix_(self.slots[node.name, element], self.slots[read.parent.name, at])] += (
                            gain
                        )
            for element in node.elements:
                slots = self.slots[node.name, element]
                offsets[:, slots], noise[np.ix_(slots, slots)] = [offset, offset + shift], covariance
            spread = (str(covariance.tolist()) if full else f"var={covariance[0, 0]}") + " / tau" * scaled
            family = "MvNormal" if full else "Normal"
            statements.append(
                (node.plates, f"{node.text} : real[{width}] ~ {family}({' + '.join(terms)}, {spread})")
            )
        self.text = skeleton.text(statements)
        self.model = plates.parse(self.text)
        mixing = np.linalg.inv(np.eye(size) - gains)
        means, covariance = offsets @ mixing.T, mixing @ noise @ mixing.T
        values = np.full(size, np.nan)
        self.given = {}
        for node in skeleton.nodes[1:]:
            share = rng.choice([0, 0.7, 1])
            for element in node.elements:
                if rng.random() < share:
                    slots = self.slots[node.name, element]
                    values[slots] = means[0, slots] + rng.normal(size=len(slots))
                    if len(slots) > 1 and share < 1 and rng.random() < 0.3:
                        values[slots[0]] = np.nan
                    self.given[element_text(node.name, element)] = values[slots]
        seen = ~np.isnan(values)
        inner = covariance[np.ix_(seen, seen)]
        regression = np.linalg.solve(inner, covariance[seen]).T
        residuals = values[seen] - means[:, seen]
        self.means = means + residuals @ regression.T
        self.covariance = covariance - regression @ covariance[seen]
        logs = np.zeros(2)
        self.scales = np.ones(2)
        if seen.any():
            law = (
                stats.multivariate_t(shape=inner * 2 / 3, df=6)
                if scaled
                else stats.multivariate_normal(cov=inner)
            )
            logs = np.array([law.logpdf(residual) for residual in residuals])
        if scaled:
            squares = np.einsum("ci,ci->c", residuals, np.linalg.solve(inner, residuals.T).T)
            self.scales = (2 + squares / 2) / (3 + seen.sum() / 2 - 1)
        logs += np.log([0.7, 0.3])
        self.log_evidence = special.logsumexp(logs)
        self.weights = np.exp(logs - self.log_evidence)
        self.seen = seen

    def moments(self, rows):
        """Mean and variance of some linear functions of all the cells."""
        means = self.means @ rows.T
        mean = self.weights @ means
        within = np.einsum("ij,jk,ik->i", rows, self.covariance, rows) * (self.weights @ self.scales)
        return mean, within + self.weights @ (means - mean) ** 2

    def rows(self, node):
        return np.eye(len(self.seen))[np.concatenate([self.slots[node.name, at] for at in node.elements])]


KINDS = [(seed, seed % 3 == 1, seed % 4 == 2) for seed in range(48)]


@pytest.fixture(scope="module", params=KINDS, ids=str)
def case(request):
    return Case(*request.param)


def test_marginals_and_evidence_equal_the_dense_answer(case):
    model, given = case.model, case.given
    assert model.log_evidence(given, method="exact") == pytest.approx(case.log_evidence, abs=1e-8)
    together = model.marginals(given, method="exact")
    for node in case.skeleton.nodes:
        mean, variance = case.moments(case.rows(node))
        for posterior in (model.query(node.name, given, method="exact"), together.get(node.name)):
            if posterior is not None:
                np.testing.assert_allclose(np.ravel(posterior.mean), mean, atol=1e-8)
                np.testing.assert_allclose(np.ravel(posterior.sd) ** 2, variance, atol=1e-8)


def test_a_difference_of_elements_equals_the_dense_answer(case):
    first, second = (case.skeleton.cells[k] for k in case.rng.integers(len(case.slots), size=2))
    row = np.zeros((1, len(case.seen)))
    row[0, case.slots[first][0]] += 1
    row[0, case.slots[second][-1]] -= 2
    last = len(case.slots[second]) - 1
    posterior = case.model.query(
        f"P({element_text(*first)}[0] - 2 * {element_text(*second)}[{last}])", case.given, method="exact"
    )
    mean, variance = case.moments(row)
    assert (posterior.mean, posterior.sd**2) == pytest.approx((mean[0], variance[0]), abs=1e-8)


def test_draws_have_the_dense_moments(case):
    count = 2000
    drawn = case.model.sample(count, case.given, seed=2, method="exact")
    cells = np.hstack([drawn[node.name].reshape(count, -1) for node in case.skeleton.nodes])
    rows = case.rng.normal(size=(4, cells.shape[1]))
    mean, variance = case.moments(rows)
    assert (np.abs((cells @ rows.T).mean(axis=0) - mean) < 5 * np.sqrt(variance / count)).all()
    np.testing.assert_allclose((cells @ rows.T).var(axis=0), variance, rtol=0.3)


@pytest.mark.parametrize("seed", range(12))
def test_the_most_probable_values_are_the_means(seed):
    case = Case(seed)
    best = case.model.map(given=case.given, method="exact")
    for node in case.skeleton.nodes:
        if node.name in best:
            np.testing.assert_allclose(np.ravel(best[node.name]), case.moments(case.rows(node))[0], atol=1e-8)
    free = case.covariance[np.ix_(~case.seen, ~case.seen)]
    assert best.log_prob == pytest.approx(
        case.log_evidence - np.linalg.slogdet(2 * np.pi * free)[1] / 2, abs=1e-7
    )


@pytest.mark.parametrize("noise", [1e-10, 1e-16, 1e-40])
def test_a_noise_near_zero_leaves_the_prior_its_digits(noise):
    steps, rows = np.arange(6), np.random.default_rng(0).normal(size=(4, 6))
    prior = np.exp(-((steps[:, None] - steps) ** 2) / 4)
    start = f"const s = {noise}; const K = {prior.tolist()}\n"
    curve = plates.parse(
        start + "f ~ MvNormal(zeros(6), K); plate n in 6 { observed y[n] ~ Normal(f[n], s) }"
    )
    seen = steps != 2
    assert curve.observe(y=np.where(seen, rows[0], np.nan)).log_evidence() == pytest.approx(
        stats.multivariate_normal(cov=prior[seen][:, seen]).logpdf(rows[0, seen]), abs=1e-9
    )
    curves = (
        start + "plate n in N { f[n] ~ MvNormal(zeros(6), K); observed y[n] : real[6] ~ Normal(f[n], s) }"
    )
    assert plates.parse(curves).observe(y=rows).log_evidence() == pytest.approx(
        stats.multivariate_normal(cov=prior).logpdf(rows).sum(), abs=1e-9
    )
