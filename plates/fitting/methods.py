"""The methods of `fit`, and the order in which "auto" tries them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plates.answers.fit import Fit
from plates.data.bound import Bound
from plates.density.ceilings import ceiling_above
from plates.errors import FitError, NoExactRoute
from plates.evaluation.problem import Problem
from plates.fitting.chunk import Reading
from plates.fitting.result.outcome import outcome
from plates.fitting.search import Search
from plates.fitting.settings import Settings
from plates.graph.compile import shared_graph
from plates.methods.components import (
    has_components,
    has_crowds_on_chances,
    has_layers,
    has_uneven_priors,
    is_beyond_elimination,
    is_sparse_factorisation,
    latents,
)
from plates.runtime.frozen import frozen
from plates.runtime.workers import workers

_DOUBLINGS, _SAME_LOG = 6, 1e-5


@frozen
class Job:
    """`model_with` makes the fitted model from values for its params and sizes."""

    bound: Bound
    settings: Settings
    scheduler: Any
    model_with: Callable[[Mapping[str, Any]], Any]

    @property
    def fitted_data(self) -> Bound:
        return self.bound.cases or self.bound

    @property
    def problem(self) -> Problem:
        return Problem(self.bound, shared_graph(self.bound.program))


@contextmanager
def _opened(job: Job, reading: Reading) -> Iterator[Search]:
    """A search that has not begun, with its threads or its cluster."""
    if job.scheduler is None and job.bound.stream is None:
        search = Search(job.fitted_data, job.settings, reading=reading)
        with search.in_memory.threaded():
            yield search
        return
    from plates.fitting.streamed import search_in_pieces

    with workers(job.scheduler) as team:
        yield search_in_pieces(job.bound, job.settings, team, reading)


def _searched(reading: Reading, job: Job) -> Fit:
    with _opened(job, reading) as search:
        by_peak = any(each.chunk.approximation == "laplace" for each in search.in_memory.chunks)
        if by_peak and job.settings.may_draw and has_uneven_priors(job.problem):
            raise NoExactRoute("Laplace's method would be far off")
        search.run()
        # A cluster may be gone by the time that standard errors are asked for.
        return outcome(search, job.model_with, partial(_opened, job) if job.scheduler is None else None)


_exactly = partial(_searched, "closed")


def _under_ceilings(job: Job) -> Fit:
    """Counts with no upper end are summed up to a ceiling, which doubles until that no longer changes the fit."""
    bound = job.fitted_data
    problem = Problem(bound, shared_graph(bound.program))
    counts = [item.name for item in latents(problem) if item.type.kind == "int"]
    if not counts or job.bound.stream:
        raise NoExactRoute("it has no counts to sum")
    seen, before = [name for name in problem.observed if problem.declarations[name].type.discrete], -np.inf
    for doublings in range(_DOUBLINGS):
        ceiling = ceiling_above(problem, seen, doublings)
        try:
            found = _exactly(replace(job, bound=replace(bound, ceilings=dict.fromkeys(counts, ceiling))))
        except FitError:  # the data may be impossible under a low ceiling
            if doublings == _DOUBLINGS - 1:
                raise
            continue
        if abs(found.log_likelihood - before) < _SAME_LOG:
            return found
        before = found.log_likelihood
    raise FitError(
        f"fit sums {counts[0]} up to {ceiling:,} at most, and the likelihood had not settled by then: "
        "if the data leaves its size open, give its params a prior, and if it is large, make it continuous"
    )


def _by_sampling(job: Job) -> Fit:
    from plates.fitting.approximate.sampled import fit_by_sampling

    return fit_by_sampling(job.fitted_data, job.settings.seed or 0, job.model_with)


def _by_bound(job: Job) -> Fit:
    from plates.fitting.approximate.variational import fit_by_bound

    if (stream := job.bound.stream) is None:
        return fit_by_bound(job.fitted_data, job.settings, job.model_with)
    from plates.fitting.streamed import sample_of

    with workers(job.scheduler) as team:
        sample = sample_of(stream, job.settings, team)
        return fit_by_bound(sample, job.settings, job.model_with, stream.rows(team), stream.stored.length)


def _by_sampling_or_bound(job: Job) -> Fit:
    with suppress(NoExactRoute):
        return _by_sampling(job)
    found = _by_bound(job)
    note = "neither Laplace's method nor sampling gave an answer, and in such models a bound's params can be far off"
    return replace(found, notes=(*found.notes, note))


def _variational(job: Job) -> Fit:
    """Without guides, what elimination can sum out needs no approximation."""
    if not (job.bound.program.guided or is_beyond_elimination(job.problem)):
        with suppress(NoExactRoute):
            found = _exactly(replace(job, settings=replace(job.settings, method="auto")))
            note = "elimination left nothing to approximate, so the bound is the log likelihood"
            return replace(found, method="variational", notes=(*found.notes, note))
    return _by_bound(job)


def _in_turn(job: Job) -> Iterator[Callable[[Job], Fit]]:
    """The latents of topics, a factorisation or a decoder have no single peak for Laplace's method to stand on."""
    problem, guided = job.problem, job.bound.program.guided
    if not guided and has_crowds_on_chances(problem):  # a bound would overstate their prior's concentration
        yield METHODS["laplace"]
    if not (guided or is_beyond_elimination(problem) or is_sparse_factorisation(problem)):
        yield from (_exactly, _under_ceilings)
        if not (has_components(problem) or has_layers(problem)):
            yield METHODS["laplace"]
            if job.settings.may_draw and not all(item.type.discrete for item in latents(problem)):
                yield _by_sampling_or_bound
                return
    yield _by_bound


# A method that does not apply raises `NoExactRoute`, and "auto" then tries the next.
METHODS: dict[str, Callable[[Job], Fit]] = {
    "em": _exactly,
    "alt-opt": partial(_searched, "joint"),
    "gradient": _exactly,
    "laplace": partial(_searched, "laplace"),
    "variational": _variational,
    "sampling": _by_sampling,
}


@np.errstate(all="ignore")
def fit(job: Job) -> Fit:
    name = job.settings.method
    if name not in (names := ["auto", *METHODS]):
        raise FitError(f"fit has no method {name!r}; its methods are {', '.join(names)}")
    for method in _in_turn(job) if name == "auto" else [METHODS[name]]:
        try:
            return method(job)
        except NoExactRoute as error:
            if name == "sampling":
                raise FitError(str(error)) from None
            blocking, reason = ", ".join(error.variables[:8]) or "the model", str(error)
    others = "Make it a param" if name == "auto" else "Leave the method to fit, make it a param"
    raise FitError(
        f"fit must sum out what is hidden, which {blocking} blocks ({reason}). "
        f"{others}, or make the params random variables and query them"
    )
