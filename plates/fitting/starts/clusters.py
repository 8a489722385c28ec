"""Guesses at a finite unknown's states, by clustering the data that lies in each of its elements."""

from __future__ import annotations

import math

import numpy as np

from plates.data.bound import Bound
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import data_frame
from plates.exact.factors.factor import Variable
from plates.exact.factors.grouping import Grouping
from plates.fitting.source import causes_in_row
from plates.runtime.arrays import Array, Generator

_WIDEST = 1_000  # columns that one variable may contribute
_MOST_CELLS = 2**24
_CENTRE_ROWS = 5_000  # that centres are found from
_ROUNDS = 20


def profiles(bound: Bound, variable: Variable) -> tuple[Array, Array]:
    """A row of numbers, free of units, for each of its elements; and which columns are inputs.

    Several causes in a row share one.
    """
    declarations = bound.program.declarations
    plates, count = declarations[variable.name].plates, variable.count
    if (several := causes_in_row(bound, plates)) > 1:
        plates, count = plates[:-1], count // several
    columns, inputs = [np.zeros((count, 0))], []
    for name, known in bound.values.items():
        item = declarations[name]
        if not (item.random or item.role == "input") or not set(plates) <= set(item.plates):
            continue
        if variable.parts > 1 or count < 2 or not known.array.size:
            continue
        cells = known.array.reshape(len(known.array), -1)
        if item.type.has_states:
            states = np.unique(cells)
            if len(states) > _WIDEST or cells.size * len(states) > _MOST_CELLS:
                continue
            cells = np.where(np.isnan(cells)[..., None], np.nan, cells[..., None] == states).reshape(
                len(cells), -1
            )
        elif item.type.kind == "positive" and np.nanmin(cells) > 0:
            cells = np.log(cells)  # so that a long tail does not take a cluster for itself
        columns.append(_by_element(bound, name, plates, _centred(cells, not item.type.has_states)))
        inputs += [item.role == "input"] * columns[-1].shape[1]
    return np.hstack(columns), np.array(inputs, bool)


def _centred(cells: Array, scale: bool) -> Array:
    """With blanks at the mean."""
    present = ~np.isnan(cells)
    counts, cells = np.maximum(present.sum(axis=0), 1), np.where(present, cells, 0.0)
    cells = (cells - cells.sum(axis=0) / counts) * present
    sizes = np.sqrt((cells * cells).sum(axis=0) / counts)
    return np.asarray(cells / np.where(sizes > 0, sizes, 1) if scale else cells)


def _by_element(bound: Bound, name: str, plates: tuple[str, ...], cells: Array) -> Array:
    """The cells inside each element of `plates`: side by side if they are regular and few, or else their mean."""
    frame, outer = data_frame(bound, name), bound.domain(plates)
    owners = outer.locate([frame.coordinate(plate) for plate in plates])[0]
    each = frame.domain.count // outer.count
    width = each * cells.shape[1]
    regular = frame.domain.shape is not None and frame.domain.plates[: len(plates)] == plates
    if regular and (each == 1 or (width <= _WIDEST and width * outer.count <= _MOST_CELLS)):
        full = np.zeros((frame.domain.count, cells.shape[1]))
        full[picks.as_index(frame.at)] = cells
        return full.reshape(outer.count, width)
    groups = Grouping(np.broadcast_to(owners, len(cells)), len(cells), outer.count)
    return np.asarray(groups.sum(cells, 0) / np.maximum(groups.sizes, 1)[:, None])


def clustered(rows: Array, count: int, rng: Generator, tries: int, rounds: int = _ROUNDS) -> Array:
    """k-means from k-means++ centres: each row's cluster in the tightest of several tries."""
    sample = rows if len(rows) <= _CENTRE_ROWS else rows[rng.choice(len(rows), _CENTRE_ROWS, replace=False)]
    best, least = sample[:1], math.inf
    for _ in range(tries):
        centres, labels = _spread_centres(sample, count, rng), np.zeros(0, int)
        for _ in range(rounds):
            before, labels = labels, _distances(sample, centres).argmin(axis=0)
            if np.array_equal(before, labels):
                break
            members = labels == np.arange(count)[:, None]
            sizes = members.sum(axis=1, keepdims=True)
            centres = np.where(sizes > 0, members @ sample / np.maximum(sizes, 1), centres)
        if (spread := _distances(sample, centres).min(axis=0).sum()) < least * (
            1 - math.copysign(1e-9, least)
        ):
            best, least = centres, spread
    labels = _distances(rows, best).argmin(axis=0)
    for state in np.flatnonzero(
        np.bincount(labels, minlength=count) == 0
    ):  # fewer distinct rows than clusters
        labels[rng.random(len(labels)) < 1 / count] = state
    return np.asarray(labels)


def causes(rows: Array, count: int, size: int, rng: Generator) -> Array:
    """The states of `count` causes of each row: its independent components by FastICA (Hyvärinen, 1999), clustered."""
    heights, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    kept = np.flatnonzero(heights > 1e-9 * heights[-1])[-count:]
    white, turn = rows @ (axes[:, kept] / np.sqrt(heights[kept])), rng.standard_normal((len(kept), count))
    for _ in range(_ROUNDS):
        left, _, right = np.linalg.svd(turn, full_matrices=False)
        scores = white @ left @ right
        turn = white.T @ np.square(scores)  # towards a long upper tail, as a rare cause gives
    found = [in_order(clustered(own[:, None], size, rng, tries=1), size, own) for own in scores.T]
    return np.column_stack(found).ravel()


def in_order(labels: Array, count: int, values: Array) -> Array:
    """Numbered anew, by the mean of each one's values."""
    means = np.bincount(labels, values, count) / np.maximum(np.bincount(labels, minlength=count), 1)
    return np.argsort(np.argsort(means))[labels]


def _distances(rows: Array, centres: Array) -> Array:
    """Squared, as (centres, rows), less each row's own square."""
    return np.asarray((centres * centres).sum(axis=1)[:, None] - 2 * centres @ rows.T)


def _spread_centres(rows: Array, count: int, rng: Generator) -> Array:
    """Each is the best of a few rows drawn in proportion to their squared distance from the earlier ones."""
    squares = (rows * rows).sum(axis=1)
    chosen: list[int] = []
    nearest = np.full(len(rows), np.inf)
    for _ in range(count):
        totals = np.cumsum(nearest + 1e-12 if chosen else np.ones(len(rows)))
        draws = rng.random(2 + int(math.log(count)) if chosen else 1)
        candidates = np.minimum(np.searchsorted(totals, draws * totals[-1]), len(rows) - 1)
        options = np.minimum(np.maximum(_distances(rows, rows[candidates]) + squares, 0), nearest)
        winner = int(options.sum(axis=1).argmin())
        chosen.append(candidates[winner])
        nearest = options[winner]
    return rows[chosen]
