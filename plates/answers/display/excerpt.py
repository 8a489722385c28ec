"""A few elements of a posterior, so that showing it costs the same however many it has."""

from __future__ import annotations

import math
import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.answers.display.blocks import Detail
from plates.answers.distributions.laws import Finite, Law
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.answers.posterior import Posterior

INTERVAL = (0.025, 0.975)


class Excerpt:
    """Each row is one cell of one element; `positions` numbers the rows among all `count` of them.

    With `by_rows` the elements come as the data's rows give them, and otherwise in their plates' order."""

    def __init__(self, posterior: Posterior, detail: Detail, by_rows: bool = True) -> None:
        self.posterior = posterior
        law, order = posterior.law, posterior.elements.order() if by_rows else None
        self._total = math.prod(posterior.elements.shape)
        self.cell_shape = law.cell_shape
        cells = math.prod(self.cell_shape)
        order = order if order is not None and len(order) == self._total else None
        self.count = self._total * cells
        self.positions = detail.kept(self.count)
        ranks, self._cells = np.divmod(np.array(self.positions, dtype=int), max(cells, 1))
        self.elements = ranks if order is None else order[ranks]
        chosen, self._rows = np.unique(self.elements, return_inverse=True)
        narrowed = None if len(chosen) == self._total else law.narrowed(chosen)
        self.law, self._rows = (law, self.elements) if narrowed is None else (narrowed, self._rows)

    @property
    def single(self) -> bool:
        return not self.posterior.elements.shape and not self.cell_shape

    def pick(self, array: Array) -> Array:
        """For each row, from an array that `self.law` gave."""
        rest = array.shape[1 + len(self.cell_shape) :]
        return array.reshape(len(array), math.prod(self.cell_shape), *rest)[self._rows, self._cells]

    def attribute(self, value: Any, states: int = 1) -> Array:
        """(rows, states), from one of the posterior's own attributes, such as `error`."""
        array, cells = np.asarray(value, dtype=float), math.prod(self.cell_shape)
        if array.size not in (self.count, self.count * states) or not array.size:
            return np.full((len(self.positions), states), array.max(initial=0))
        picked = array.reshape(self._total, cells, -1)[self.elements, self._cells]
        return np.broadcast_to(picked, (len(picked), states))

    @cached_property
    def indices(self) -> list[str]:
        """Such as "2, waiting"."""
        elements = self.posterior.elements
        columns = list(elements.labels().values()) if elements.shape else []
        if elements.shape and not columns:  # new rows of a model without plates
            columns = [np.arange(self._total)]
        places = [np.asarray(column)[self.elements].tolist() for column in columns]
        if self.cell_shape:
            axes = elements.cells() or [list(range(n)) for n in self.cell_shape]
            cells = np.unravel_index(self._cells, self.cell_shape)
            places += [[labels[i] for i in cell] for labels, cell in zip(axes, cells, strict=True)]
        return [", ".join(map(str, place)) for place in zip(*places, strict=True)]

    @cached_property
    def names(self) -> list[str]:
        """Such as "mu[2, waiting]"."""
        name, elements = self.posterior.name, self.posterior.elements
        if self.single or not self.positions:
            return [name] * len(self.positions)
        if not elements.shape and (axes := elements.cells()) and ", ".join(map(str, axes[0])) == name:
            return self.indices  # several variables jointly
        base = name if name.isidentifier() or "]" in name else f"({name})"
        if elements.shape and (part := re.fullmatch(r"(\w+)\[[^][]*\]", base)):
            base = part[1]  # a slice, whose labels say it all
        return [f"{base}[{index}]" for index in self.indices]

    @cached_property
    def probs(self) -> Array:
        """(rows, combinations of states)"""
        assert isinstance(self.law, Finite)
        return self.pick(self.law.probs).reshape(len(self.positions), math.prod(map(len, self.law.states)))

    @cached_property
    def summaries(self) -> Array:
        """(rows, 4): the mean, the deviation and the ends of the central interval."""
        found = self.law.mean(), np.sqrt(self.law.variance()), *map(self.law.quantile, INTERVAL)
        return np.stack([self.pick(np.asarray(array, dtype=float)) for array in found], axis=-1)


def histogram(law: Law, bins: int) -> tuple[Array, Array] | None:
    """The edges and masses of equal bins over the bulk of one number's law, or None if it has no spread."""
    low, first, third, high = (float(law.quantile(q).item()) for q in (0.001, 0.25, 0.75, 0.999))
    if third > first:  # heavy tails would squeeze the bulk into one bin
        low, high = max(low, first - 4 * (third - first)), min(high, third + 4 * (third - first))
    if not 0 < high - low < math.inf:
        return None
    if law.whole and first.is_integer() and third.is_integer():
        step = math.ceil((high - low + 1) / bins)  # whole numbers get whole bins
        edges = np.arange(math.floor(low) - 0.5, high + step, step)
    else:
        edges = np.linspace(low, high, bins + 1)
    masses = np.maximum(np.diff([law.cdf(np.asarray(edge)).item() for edge in edges]), 0)
    return (edges, masses) if masses.max() > 0 else None
