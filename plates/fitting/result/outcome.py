"""From a finished search to what the user sees: values, scores, and notes on whatever is not plain."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plates.answers.fit import Fit, StandardErrors
from plates.answers.pickling import settled
from plates.data.bound import Bound
from plates.fitting.climbs.objective import FAR, MOST_MEASURED, Point, far_inputs
from plates.fitting.em.floors import FLOOR
from plates.fitting.result.errors import Estimate, Reopen, deferred, past_the_limit
from plates.fitting.result.information import off_singular
from plates.fitting.search import Search
from plates.fitting.source import widest
from plates.language.diagnostics import listing
from plates.language.program import Size
from plates.runtime.arrays import Array

_FAR_FOR_LEAST_SQUARES = 1e5  # deviations, at which an offset costs the normal equations ten digits
_ROUNDING = 1e-14  # a standard error below this share of its param is only rounding
_TINY = 1e-300
_UNSETTLED = 0.02  # change in the log likelihood at the last doubling of the nodes
_STEPS = 30  # Newton steps, after which a likelihood that has a maximum has long been falling


@np.errstate(all="ignore")
def outcome(search: Search, model_with: Callable[[Mapping[str, Any]], Any], reopen: Reopen | None) -> Fit:
    """`model_with` makes the fitted model. With a way to `reopen` the search, standard errors wait until asked for."""
    run, space, objective = search.best, search.space, search.objective
    assert run is not None
    point, unknown = run.point, _undetermined(search, run.point)
    theta = np.where(unknown, space.initial, point.theta)
    theta[space.kinds["positive"] & (theta < _TINY)] = _TINY
    log_likelihood = point.log_likelihood
    if objective.hard:
        log_likelihood = replace(objective, hard=False).at(point.theta).log_likelihood
    endless = _endless(search, point)
    doubt = _doubt(search, point, endless)
    walled = np.zeros(space.size, bool) if run.ending.walled is None else run.ending.walled
    return Fit(
        **values_of(search.bound, space.values(theta), model_with),
        log_likelihood=log_likelihood,
        trace=np.array(run.trace),
        converged=run.ending.converged and not doubt,
        method=search.method if search.method != "auto" else "em",
        notes=tuple(_notes(search, point, unknown, doubt)),
        measure=_measure(
            search, Estimate(space, point.theta, unknown, endless, _rotations(point), walled), doubt, reopen
        ),
        observations=objective.source.observations,
        history={update: space.values(own) for update, own in run.history.items()},
        approximation=min(
            filter(None, (each.chunk.approximation for each in search.in_memory.chunks)), default=None
        ),
    )


def values_of(
    bound: Bound, params: Mapping[str, Any], model_with: Callable[[Mapping[str, Any]], Any]
) -> dict[str, Any]:
    """The fields of a `Fit` that hold the params."""
    return {
        "params": deepcopy(params),  # the caller may change these before the model is built
        "build": lambda: model_with({**_param_sizes(bound, params), **params}),
        "labels": _param_labels(bound, params),
    }


def _measure(
    search: Search, estimate: Estimate, doubt: str | None, reopen: Reopen | None
) -> Callable[[], StandardErrors]:
    run = search.best
    assert run is not None
    if search.objective.hard:
        reason: str | None = "alt-opt does not maximise the likelihood"
    elif run.point.singular.any() or (doubt and not estimate.endless.any()):
        reason = "no maximum was found"
    elif search.interrupted or (
        search.settings.tol and not (run.ending.converged or doubt or off_singular(run.point)[1].any())
    ):
        reason = "the fit has not converged"
    elif run.ending.shape:
        return settled(partial(estimate.with_errors, run.point, run.ending.shape))
    else:
        reason = None if search.hessian_spared else past_the_limit(search, run.point, estimate.unknown)
    if reason:
        return partial(estimate.without_errors, reason)
    held = sum(widest(each.chunk.bound) for each in search.in_memory.rows.pieces)
    if search.objective.source is search.in_memory and 10 * held < widest(search.bound):
        return partial(estimate.with_errors, run.point)  # a summary of the rows costs little to keep
    if reopen and search.method != "laplace":  # whose latents may have several modes
        return deferred(estimate, search, run.point, reopen)
    return settled(partial(estimate.with_errors, run.point))


def _param_labels(bound: Bound, params: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: [deepcopy(bound.labels.get(str(size))) for size in _axes(bound, name)] for name in params}


def _axes(bound: Bound, name: str) -> tuple[Size, ...]:
    item = bound.program.declarations[name]
    return (*(bound.program.plates[plate].size for plate in item.plates), *item.type.shape)


def _param_sizes(bound: Bound, params: Mapping[str, Any]) -> dict[str, Any]:
    """The labels, or else the lengths, that the data gave to the params' axes."""
    program, found = bound.program, dict[str, Any]()
    for name in params:
        for size in _axes(bound, name):
            if isinstance(size, str) and size not in program.labels and isinstance(bound.sizes[size], int):
                if size in bound.labels:
                    found[size] = np.asarray(bound.labels[size], object).tolist()
                elif program.sizes[size] is None:
                    found[size] = bound.sizes[size]
    return found


def _undetermined(search: Search, point: Point) -> Array:
    """The cells that nothing in the data or the priors bears on."""
    space = search.space
    unknown = (point.natural_slope[1] == 0) & ~search.objective.m_step.numerical
    for rate in point.statistics.all_tallies(point.theta).rates.values():
        unknown &= rate[:-1] == 0
    for block in space.of_kind("simplex"):
        block.of(unknown)[:] = block.of(unknown).all(axis=-1, keepdims=True)
    return np.asarray(unknown)


def _rotations(point: Point) -> int:
    """The directions in which free loadings on standard normal unknowns can turn without changing anything."""
    parts = [part.design for part in point.moments if part.design.expandable]
    sizes = {d.name: len(d.atoms) // d.blocks * math.comb(int(d.standard.sum()), 2) for d in parts}
    return sum(sizes.values())


def _endless(search: Search, point: Point) -> Array:
    """The cells that can grow at no loss but shrink only at one, as when a line separates two classes."""
    assert search.best is not None
    objective, kinds, ending = search.objective, search.space.kinds, search.best.ending
    if ending.newton is None or ending.deviations is None:
        return np.zeros(search.space.size, bool)
    real, positive = (objective.numerical & kinds[kind] for kind in ("real", "positive"))
    position, newton = point.position, ending.newton
    doubling = np.where(real, position, math.log(2) * positive)
    loose = abs(doubling) < 0.03 * ending.deviations
    for step in (
        _STEPS * newton,
        _STEPS**2 * newton,
        doubling * real,
        doubling,
        doubling * loose * (1 + _STEPS * positive),
    ):
        growing = (real | positive) & (step * np.sign(doubling) > 0.1 * abs(doubling))
        if not growing.any() or not point.value - objective.after(point, step).value < 1e-4:
            continue
        if point.value - objective.after(point, np.where(positive, -_STEPS, -1) * step).value > 0.1:
            return np.asarray(growing)
    return np.zeros(search.space.size, bool)


def _doubt(search: Search, point: Point, endless: Array) -> str | None:
    """Why a climb that has levelled out may yet not stand at a maximum."""
    objective = search.objective
    if growing := [block.name for block in search.space.among(endless)]:
        return (
            f"the likelihood has no maximum: it keeps rising as {listing(growing)} "
            "grows without bound; a prior would give it one"
        )
    assert search.best is not None
    if search.quadrature_error > _UNSETTLED:
        return f"the quadrature has not settled, so the log likelihood may be off by {search.quadrature_error:.2g}"
    if (errors := search.best.ending.deviations) is not None and not point.floored.any():
        scales = objective.numerical & search.space.kinds["positive"]
        exact = (errors > 0) & (errors < _ROUNDING * abs(point.position))
        if scales.any() and (exact.any() or (point.theta[scales] < _TINY**0.5).any()):
            return "the model fits the data exactly, so its noise collapsed and the likelihood has no maximum"
    far = []
    if objective.numerical.any() and search.space.size > MOST_MEASURED:
        far = far_inputs(search.bound, FAR)
    elif point.moments and objective.m_step.locations(objective.movable & ~objective.numerical).sparse:
        far = far_inputs(search.bound, _FAR_FOR_LEAST_SQUARES)
    if far:
        return f"with so many params, the maximum cannot be found while {far[0]} lies far from zero: subtract its mean"
    return None


def _ridge(search: Search, point: Point) -> Array:
    """The cells that can change together at no loss, other than by turning loadings."""
    assert search.best is not None
    objective, ridge = search.objective, search.best.ending.ridge
    if ridge is not None and not _rotations(point):
        return ridge
    if not point.moments or point.floored.any():
        return np.zeros(search.space.size, bool)
    free = objective.movable & ~objective.numerical
    return objective.m_step.locations(free).ridge(point.moments, point.theta)


def _with_blank_columns(search: Search) -> Iterator[str]:
    for name in (variable.name for variable in search.variables if variable.gaussian):
        known = search.bound.values.get(name)
        if known is not None and np.isnan(known.array).all(axis=0).any():
            yield name


def _notes(search: Search, point: Point, unknown: Array, doubt: str | None) -> Iterator[str]:
    objective, run = search.objective, search.best
    assert run is not None
    yield from (f"the data has {remark}" for remark in search.bound.remarks)
    if search.interrupted:
        yield "interrupted: this is the best fit so far"
    elif doubt:
        yield doubt
    elif not run.ending.converged and search.settings.tol and len(run.trace) > search.settings.max_iter:
        yield "stopped at max_iter before converging: raise it, or fit the fitted model again"
    elif not run.ending.converged and search.settings.tol:
        yield "no step gains any more, yet the slope is not zero: the best values may lie at an edge or a kink"
    if (collapsed := point.singular).any():
        yield (
            f"{search.space.named(collapsed)} collapsed, so the likelihood has no maximum: the variance is held at "
            f"a floor of about {FLOOR:g} times the data's. Use fewer components or dimensions, or add a prior"
        )
    if unknown.any():
        yield (
            f"no data bears on {search.space.named(unknown)}, so it is undetermined and keeps its given value, "
            "or else a neutral one (equal probabilities, 0 or 1)"
        )
    if run.ending.converged and not doubt and (ridge := _ridge(search, point) & ~unknown).any():
        yield (
            f"the data does not determine {search.space.named(ridge)}: other values fit just as well, along a flat "
            "ridge of the likelihood. Fix one of them with const, or give them priors"
        )
    if not unknown.any():
        for name in _with_blank_columns(search):
            yield f"some cell of {name} is blank in every row, so what is fitted for it is arbitrary"
    if search.has_twins(point):
        yield "some components are identical: use fewer, or start them from different values"
    if objective.frozen is not None and (objective.frozen.any() or objective.ball is not None):
        held = [search.space.named(objective.frozen)] if objective.frozen.any() else []
        held += (
            []
            if objective.ball is None
            else [f"the overall size of {search.space.named(objective.ball > 0)}"]
        )
        yield (
            "with hard assignments, continuous latents have no maximum unless their scale is held, "
            f"so {' and '.join(held)} stayed as at the start"
        )
