"""The methods of `fit`, and the order in which "auto" tries them.

A method that does not apply raises `NoExactRoute`, and "auto" then tries the next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from plates.answers.fit import Fit
from plates.errors import FitError, NoExactRoute
from plates.fitting.approximate.ceilings import fit_under_ceilings
from plates.fitting.chunk import Reading
from plates.fitting.crossed import has_wide_crossing
from plates.fitting.job import Job
from plates.fitting.result.outcome import values_of
from plates.fitting.space import Space
from plates.methods.components import (
    has_components,
    has_crowds_on_chances,
    has_layers,
    has_loadings,
    has_uneven_peaks,
    is_beyond_elimination,
    is_sparse_factorisation,
    latents,
)
from plates.runtime.workers import workers

_MOST_SAMPLED = 2_000  # numbers of params
_UNSETTLED = 0.5  # error of a log likelihood that could move its maximum by a standard error


def _can_sample(job: Job) -> bool:
    return not job.bound.stream and Space(job.fitted_data).size <= _MOST_SAMPLED


def _by_laplace(job: Job, reading: Reading = "laplace") -> Fit:
    """Unless it was named, its bias is taken out, or if that is too large it gives way."""
    from plates.fitting.result.bias import bias_of, is_within_cubature

    with job.opened(reading) as search:
        if not any(each.chunk.approximation == "laplace" for each in search.in_memory.chunks):
            found = job.finish(search)
            if search.quadrature_error > _UNSETTLED and job.settings.may_draw and _can_sample(job):
                raise NoExactRoute("its quadrature does not settle")
            return found
        if job.settings.may_draw and has_uneven_peaks(job.problem):
            raise NoExactRoute("Laplace's method would be far off")
        found = job.finish(search)
        bias = bias_of(search)
    if bias is None:
        return found
    note = f"Laplace's method misses {search.space.named(bias.cells)} by more than a standard error"
    if not job.settings.may_draw:
        return replace(found, notes=(*found.notes, note))
    if not bias.mended:
        if is_within_cubature(search):
            return _by_laplace(job, "cubature")
        if has_loadings(job.problem):  # a chain would wander as they turn
            return _by_bound(job)
        if search.best and (ridge := search.best.ending.ridge) is not None and ridge.any():
            raise FitError(
                f"{note}, and sampling cannot take over while the data leaves {search.space.named(ridge)} open: "
                "fix one of them with const, or give them priors"
            )
        raise NoExactRoute(note)
    return replace(
        found,
        **values_of(search.bound, search.space.values(bias.theta), job.model_with),
        log_likelihood=bias.log_likelihood,
        notes=(*found.notes, f"{note}, so the fit is corrected by the next term of its series"),
    )


def _by_sparse_factors(job: Job) -> Fit:
    return replace(job.searched("laplace"), method="gradient", approximation=None)


def _by_sampling(job: Job) -> Fit:
    from plates.fitting.approximate.sampled import fit_by_sampling

    if not _can_sample(job):
        raise FitError(f"sampling takes at most {_MOST_SAMPLED} numbers of params, and data in memory")
    return fit_by_sampling(job.fitted_data, job.settings.seed or 0, job.model_with)


def _by_bound(job: Job) -> Fit:
    from plates.fitting.approximate.variational import fit_by_bound

    if (stream := job.bound.stream) is None:
        gives_way = job.settings.may_draw and not job.bound.program.guided and _can_sample(job)
        return fit_by_bound(job.fitted_data, job.settings, job.model_with, gives_way=gives_way)
    from plates.fitting.streamed import sample_of

    with workers(job.scheduler) as team:
        sample = sample_of(stream, job.settings, team)
        return fit_by_bound(sample, job.settings, job.model_with, stream.rows(team), stream.stored.length)


def _variational(job: Job) -> Fit:
    """Without guides, what elimination can sum out needs no approximation."""
    if not (job.bound.program.guided or is_beyond_elimination(job.problem)):
        with suppress(NoExactRoute):
            found = replace(job, settings=replace(job.settings, method="auto")).searched()
            note = "elimination left nothing to approximate, so the bound is the log likelihood"
            return replace(found, method="variational", notes=(*found.notes, note))
    return _by_bound(job)


def _in_turn(job: Job) -> Iterator[Callable[[Job], Fit]]:
    """The latents of topics, a factorisation or a decoder have no single peak for Laplace's method to stand on."""
    problem, guided = job.problem, job.bound.program.guided
    if not guided and has_crowds_on_chances(problem):  # a bound would overstate their prior's concentration
        yield _by_laplace
    if not (guided or is_beyond_elimination(problem) or is_sparse_factorisation(problem)):
        if has_wide_crossing(job.fitted_problem):
            yield _by_sparse_factors
        yield from (Job.searched, fit_under_ceilings)
        if not (has_components(problem) or has_layers(problem)):
            yield _by_laplace
            continuous = not all(item.type.discrete for item in latents(problem))
            if continuous and job.settings.may_draw and _can_sample(job):
                yield _by_sampling
    yield from (_by_bound, _by_sampling)


METHODS: dict[str, Callable[[Job], Fit]] = {
    "em": Job.searched,
    "alt-opt": partial(Job.searched, reading="joint"),
    "gradient": Job.searched,
    "laplace": _by_laplace,
    "variational": _variational,
    "sampling": _by_sampling,
}


@np.errstate(all="ignore")
def fit(job: Job) -> Fit:
    name = job.settings.method
    if name not in (names := ["auto", *METHODS]):
        raise FitError(f"fit has no method {name!r}; its methods are {', '.join(names)}")
    job = job.with_bins()
    for method in _in_turn(job) if name == "auto" else [METHODS[name]]:
        try:
            return method(job)
        except NoExactRoute as error:
            blocking, reason = ", ".join(error.variables[:8]) or "the model", str(error)
    others = "Make it a param" if name == "auto" else "Leave the method to fit, make it a param"
    raise FitError(
        f"fit must sum out what is hidden, which {blocking} blocks ({reason}). "
        f"{others}, or make the params random variables and query them"
    )
