"""Diagnostics against ArviZ and known values, and layouts against numerical Jacobians."""

import numpy as np
import pytest
from scipy import signal, stats

import plates
from plates.density.holding import smallest_holding
from plates.density.layout import Layout
from plates.methods.draws import diagnostics
from plates.queries.compiled import CompiledModel


def chains(correlation, shift=0.0):
    noise = np.random.default_rng(0).standard_normal((4, 2000))
    return signal.lfilter([1], [1, -correlation], noise) + shift * np.arange(4)[:, None]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("draws", [chains(0.0), np.exp(chains(0.8)), chains(0.5).round(), chains(0.5, 0.05)])
def test_chain_diagnostics_match_arviz(draws):
    arviz = pytest.importorskip("arviz")
    found = diagnostics.chain_quality(draws[..., None])
    ess = min(float(arviz.ess(draws, method=method)) for method in ("bulk", "tail"))
    assert found.rhat == pytest.approx(float(arviz.rhat(draws)), abs=1e-3)
    assert found.ess == pytest.approx(ess, rel=0.03)
    assert found.error == pytest.approx(float(np.ravel(arviz.mcse(draws))[0]), rel=0.03)


def test_chains_that_disagree_or_never_move():
    stuck = np.stack(
        [chains(0.5, 1.0), np.ones((4, 2000)), np.ones((4, 2000)) * np.arange(4)[:, None]], axis=-1
    )
    apart, constant, frozen = diagnostics.chain_quality(stuck).rhat
    assert apart > 1.2
    assert constant == 1
    assert frozen > 10


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.7, 1.2])
def test_pareto_shapes(shape):
    values = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert diagnostics.pareto_k(values) == pytest.approx(shape, abs=0.12)


def problem_of(text):
    return CompiledModel(plates.parse(text).bound).problem()


def test_layouts_and_their_jacobians():
    problem = problem_of("""
        a ~ HalfNormal(1); b ~ Beta(2, 2); u ~ Uniform(-a, 3 * a)
        p : simplex[3] ~ Dirichlet(1); S : cov[3] ~ Wishart(5, eye(3))
        plate n in 3 { observed x[n] ~ Exponential(1) }
        data x = [1, ?, 2]
    """)
    layout = Layout(problem, ["a", "b", "u", "p", "S", "x"])
    assert layout.size == 12

    def free_numbers(free):
        held = layout.values(free)
        parts = [held["a"], held["b"], held["u"], held["p"][:, 0, :2], held["S"][:, 0, *np.tril_indices(3)]]
        return np.concatenate([*parts, held["x"][:, 1:2]], axis=1)

    free, steps = np.random.default_rng(0).normal(size=(1, 12)), 1e-6 * np.eye(12)
    held, shares = layout.jacobians(free, {})
    log = shares.sum(axis=1)
    jacobian = (free_numbers(free + steps) - free_numbers(free - steps)) / 2e-6
    assert log == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-6)
    assert layout.free(held) == pytest.approx(free)
    assert held["x"][0, ::2].tolist() == [1, 2]


def test_only_what_blocks_elimination_is_held():
    problem = problem_of("""
        shape ~ Exponential(1); rate ~ Gamma(1, 1); unrelated ~ Cauchy(0, 1)
        plate i in I { theta[i] ~ Gamma(shape, rate); observed k[i] ~ Poisson(theta[i]) }
        data k = [1, 4, 2, 0]
    """)
    assert sorted(smallest_holding(problem)) == ["rate", "shape"]
