"""Properties that hold for every model, checked against the likelihood that queries compute."""

import numpy as np
import pytest

from plates.evaluation.problem import Problem
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.fitting.search import Search
from plates.fitting.settings import Settings
from plates.graph.compile import compile_graph
from plates.queries.compiled import CompiledModel
from tests.fitting import zoo

EVERY = [*zoo.CLOSED, *zoo.NUMERICAL]


def queried_likelihood(model, params):
    """By the ordinary route of a query, which shares nothing with the terms of a fit."""
    bound = model.bound.cases or model.bound
    held = {name: np.reshape(value, (1, -1, *bound.shape(name))) for name, value in params.items()}
    problems = [Problem(bound, compile_graph(bound.program)), CompiledModel(bound).prior.problem()]
    with_data, without = (Elimination(Lowering(problem, held=held)).log for problem in problems)
    return with_data - without


@pytest.mark.parametrize("name", EVERY)
def test_em_never_lowers_its_objective(name):
    model = zoo.model(name)
    fit = model.fit("em", restarts=1, max_iter=8 if name in zoo.CLOSED else 1, tol=0, seed=1)
    assert np.diff(fit.trace).min() > -1e-9
    assert fit.log_likelihood == pytest.approx(queried_likelihood(model, fit.params), abs=1e-7)


@pytest.mark.parametrize("name", EVERY)
@np.errstate(all="ignore")
def test_the_gradient_is_the_slope_of_the_objective(name):
    model, rng = zoo.model(name), np.random.default_rng(0)
    search = Search(model.bound.cases or model.bound, Settings(restarts=1, max_iter=0))
    search.run()
    space, objective = search.space, search.objective
    point = objective.after(search.best.point, 0.1 * rng.normal(size=space.size))
    assert objective.numerical.any() == (name in zoo.NUMERICAL)
    step = 1e-5 * rng.normal(size=space.size)
    above, below = (objective.after(point, sign * step).value for sign in (1, -1))
    assert objective.slope(point) @ step == pytest.approx((above - below) / 2, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("name", EVERY)
def test_the_default_fit_ends_at_a_peak(name):
    fit = zoo.model(name).fit(restarts=1)
    ridges = ["the data does not determine a, m"] * (name == "fixed effects")
    assert fit.converged and [note.split(":")[0] for note in fit.notes] == ridges
    assert np.diff(fit.trace).min(initial=0) > -1e-9
    again = zoo.model(name).set({k: v for k, v in fit.params.items() if not k.endswith(".table")})
    further = again.fit("gradient" if name in zoo.CLOSED else "em", restarts=1, max_iter=30)
    assert further.trace[-1] == pytest.approx(fit.trace[-1], abs=1e-5)
