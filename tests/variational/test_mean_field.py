"""Finite unknowns that are tied in too many pairs to eliminate."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import entr, softmax

import plates
from plates.errors import FitError
from plates.exact.fields.field import Field
from plates.exact.fields.mean_field import AtomSweeps

BLOCKS = """
const K = 3
param pi : simplex[K]; {params}
plate i in I {{ z[i] ~ Categorical(pi) }}
plate n in N {{ input a[n] : index[I]; input b[n] : index[I]; observed y[n] ~ {law} }}
"""
IMAGE = """
param high; param noise
plate i in H { plate j in W {
  var x[i, j] : {0, 1}
  factor down[i, j] = 1 if i == 0 else 3 if x[i, j] == x[i-1, j] else 1
  factor across[i, j] = 1 if j == 0 else 3 if x[i, j] == x[i, j-1] else 1
  observed y[i, j] ~ Normal(high * x[i, j], noise)
} }
"""


def test_a_sweep_is_its_definition():
    rng, sizes = np.random.default_rng(0), [2, 3, 4, 3]
    scopes = [(0,), (0, 1), (2, 1), (3, 0, 2), (1, 3), (3, 1)]
    tables = [rng.normal(size=[sizes[atom] for atom in scope]) for scope in scopes]
    field, chances = Field.of_tables(sizes, scopes, tables), [rng.dirichlet(np.ones(n)) for n in sizes]
    found = AtomSweeps(field).swept(field, np.concatenate(chances))
    for atom, size in enumerate(sizes):
        logs = np.zeros(size)
        for states in itertools.product(*map(range, sizes)):
            others = np.prod([chances[other][state] for other, state in enumerate(states) if other != atom])
            logs[states[atom]] += others * field.score(np.array(states))
        chances[atom] = softmax(logs)
    assert found == pytest.approx(np.concatenate(chances))


@pytest.mark.parametrize(
    "params, law, family",
    [
        ("param m : unit[K, K]", "Bernoulli(m[z[a[n]], z[b[n]]])", stats.bernoulli),
        ("param m : positive[2]", "Poisson(m[0] if z[a[n]] == z[b[n]] else m[1])", stats.poisson),
        ("param m : real[K, K]", "Normal(m[z[a[n]], z[b[n]]], 0.4)", lambda mean: stats.norm(mean, 0.4)),
    ],
)
def test_clear_blocks_are_found_with_the_likelihood_that_they_have(params, law, family):
    rng, (a, b) = np.random.default_rng(1), np.triu_indices(60)
    z = np.arange(60) % 3
    y = family(np.where(z[a] == z[b], 0.9, 0.05)).rvs(random_state=rng)
    fit = plates.parse(BLOCKS.format(params=params, law=law)).observe(a=a, b=b, y=y).fit(restarts=6)
    kinds = z[a] * 3 + z[b] if "K, K" in params else 1 * (z[a] == z[b])
    fitted = family((np.bincount(kinds, y) / np.bincount(kinds))[kinds])
    likelihood = (fitted.logpdf if "Normal" in law else fitted.logpmf)(y).sum() - 60 * np.log(3)
    assert fit.method == "variational" and fit.elbo == pytest.approx(likelihood, abs=0.01)


def test_a_matrix_of_links_may_have_blanks_and_known_blocks():
    rng, z = np.random.default_rng(2), np.arange(45) % 3
    links = rng.binomial(1, np.where(z[:, None] == z, 0.8, 0.1)) + np.where(np.eye(45), np.nan, 0)
    model = plates.parse("""
        const K = 3; param p : unit; param q : unit
        plate i in I { z[i] : index[K] ~ Categorical([1, 1, 1] / 3) }
        plate i in I { plate j in I { observed y[i, j] ~ Bernoulli(p if z[i] == z[j] else q) } }
    """).observe(y=links, z=[0, 1, 2, *[None] * 42])
    fit, same = model.fit(restarts=6), z[:, None] == z
    assert fit.params == pytest.approx({"p": np.nanmean(links[same]), "q": links[~same].mean()}, abs=1e-3)
    assert (fit.model.query("z", method="variational").probs.argmax(axis=1) == z).all()


def test_an_image_s_level_and_noise_are_fitted_under_a_known_field():
    truth = np.add.outer(np.arange(50) // 17, np.arange(50) // 13) % 2
    y = np.random.default_rng(3).normal(3 * truth, 1)
    fit = plates.parse(IMAGE).observe(y=y).fit()
    assert fit.params == pytest.approx({"high": 3, "noise": 1}, abs=0.06)
    assert np.isnan(fit.elbo) and "Z is unknown" in fit.notes[1]
    with pytest.raises(FitError, match="cannot find tie"):
        plates.parse("param tie : positive\n" + IMAGE.replace("else 3", "else tie")).observe(y=y).fit()


def test_the_bound_on_a_weak_field_s_normaliser_is_that_of_its_marginals():
    text = IMAGE.replace("param high; param noise", "").replace("else 3", "else 1.3").partition("observed")[0]
    text += "input y[i, j] : real; factor own[i, j] = exp(y[i, j] * x[i, j]) } }"
    y = np.random.default_rng(4).normal(0, 1, (40, 40))
    model = plates.parse(text).observe(y=y)
    chances = model.query("x", method="variational").probs
    agreement = (chances[1:] * chances[:-1]).sum() + (chances[:, 1:] * chances[:, :-1]).sum()
    data = (chances[..., 1] * y).sum()
    bound = model.query("log_z()", method="variational")
    assert bound == pytest.approx(data + np.log(1.3) * agreement + entr(chances).sum())
    assert "lower bound" in bound.notes[-1]
