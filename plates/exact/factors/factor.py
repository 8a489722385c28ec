"""Factors with their plates kept symbolic: one object stands for `count` instances.

Every array of a factor begins with one axis for each finite variable in `axes`, then the instance
axis. Any of these may have length one, and is then shared.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

if TYPE_CHECKING:
    from plates.builtins.priors import Prior

LOG_ZERO = -1e290  # stands for log 0 where it may be multiplied by a count of 0


@dataclass(eq=False)
class Variable:
    """An unknown with `count` atoms: one for each element, or `parts` if each is drawn part by part."""

    name: str
    count: int
    size: int  # its states if finite, its cells if Gaussian, the length of an atom if conjugate
    states: Array | None = None  # finite: the value of each state
    prior: Prior | None = None  # conjugate: its family
    parts: int = 1
    known: Array | None = None  # which atoms have data: (count,), or (count, size) if Gaussian
    data: Array | None = None  # their states or values, laid out like a draw
    origin: str = ""  # the declaration, when `name` is that of one element
    solution: Solution | None = None  # Gaussian: for `known` cells that an equation gives
    running: bool = False  # finite: it stands for a running sum or the like, not for a declaration

    @property
    def finite(self) -> bool:
        return self.states is not None

    @property
    def gaussian(self) -> bool:
        return self.states is None and self.prior is None


@frozen(eq=False)
class Ref:
    """The atom of a variable that each instance of a factor reads."""

    variable: Variable
    pick: Pick

    @property
    def size(self) -> int:
        return self.variable.size

    def repeated(self, times: int) -> Ref:
        """As read by instances that each become several."""
        return (
            self
            if isinstance(self.pick, int)
            else Ref(self.variable, np.repeat(picks.as_array(self.pick), times))
        )

    def __eq__(self, other: object) -> bool:
        return type(other) is Ref and self.variable is other.variable and picks.same(self.pick, other.pick)

    def __hash__(self) -> int:
        pick = self.pick
        return hash((id(self.variable), int(pick[len(pick) // 2]) if isinstance(pick, np.ndarray) else pick))


@frozen(eq=False)
class Solution:
    """Cells that are their variable's `data` plus a linear function of other elements."""

    rows: Array  # (count, size): each cell's row of the `terms`; -1, a row of zeros, for the other cells
    terms: dict[Ref, Array]  # (rows, the element's cells)


@frozen(eq=False)
class Gaussian:
    """exp(-tr(E Λ Eᵀ) / 2) for the residual E = weight · (design · X - target): square-root information form.

    X stacks the `refs`. Λ is one, unless the factor has a conjugate part: then it is that variable's
    precision, and for a matrix precision X and the target have as many columns.
    """

    refs: tuple[Ref, ...]
    design: Array  # (…, rows, columns)
    target: Array  # (…, rows, 1 or the precision's dimension)
    weight: Array | None = None  # kept apart so that rows can be compressed once for all its values

    @property
    def rows(self) -> int:
        return int(self.design.shape[-2])

    def weighted(self) -> Gaussian:
        if self.weight is None:
            return self
        weight = self.weight[..., None, None]
        return Gaussian(self.refs, self.design * weight, self.target * weight)


@frozen(eq=False)
class Conjugate:
    """Coefficients on one variable's sufficient statistics: multiplying factors adds them."""

    ref: Ref
    statistics: tuple[Array, ...]
    slots: Array | None = None  # if set, the one statistic is a weight on this entry of a long vector


@frozen(eq=False)
class Factor:
    count: int
    axes: tuple[Ref, ...]
    log: Array
    gaussian: Gaussian | None = None
    conjugate: Conjugate | None = None
    label: str = ""

    @property
    def table(self) -> bool:
        return self.gaussian is None and self.conjugate is None

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(ref.size for ref in self.axes)

    @property
    def refs(self) -> tuple[Ref, ...]:
        continuous = self.gaussian.refs if self.gaussian else ()
        return (*self.axes, *continuous, *([self.conjugate.ref] if self.conjugate else ()))

    def arrays(self) -> Iterator[Array]:
        yield self.log
        if self.gaussian:
            yield from (self.gaussian.design, self.gaussian.target)
            yield from [] if self.gaussian.weight is None else [self.gaussian.weight]
        if self.conjugate:
            yield from self.conjugate.statistics
            yield from [] if self.conjugate.slots is None else [self.conjugate.slots]

    def mapped(self, change: Callable[[Array], Array], axes: tuple[Ref, ...] | None = None) -> Factor:
        """With `change` applied to every array; it may touch only the finite and instance axes."""
        gaussian, conjugate = self.gaussian, self.conjugate
        if gaussian:
            weight = None if gaussian.weight is None else change(gaussian.weight)
            gaussian = Gaussian(gaussian.refs, change(gaussian.design), change(gaussian.target), weight)
        if conjugate:
            slots = None if conjugate.slots is None else change(conjugate.slots)
            conjugate = Conjugate(conjugate.ref, tuple(map(change, conjugate.statistics)), slots)
        return Factor(
            self.count, self.axes if axes is None else axes, change(self.log), gaussian, conjugate, self.label
        )

    def renamed(self, change: Callable[[Ref], Ref], count: int) -> Factor:
        """With `change` applied to every reference."""
        gaussian = self.gaussian and replace(self.gaussian, refs=tuple(map(change, self.gaussian.refs)))
        conjugate = self.conjugate and replace(self.conjugate, ref=change(self.conjugate.ref))
        return Factor(count, tuple(map(change, self.axes)), self.log, gaussian, conjugate, self.label)

    def trimmed(self) -> Factor:
        """Without the finite axes that nothing varies along."""
        shapes = [array.shape for array in self.arrays()]
        idle = tuple(axis for axis in range(len(self.axes)) if all(shape[axis] == 1 for shape in shapes))
        if not idle:
            return self
        kept = tuple(ref for axis, ref in enumerate(self.axes) if axis not in idle)
        return self.mapped(lambda array: array.squeeze(idle), kept)


def spread(array: Array, positions: tuple[int, ...], total: int) -> Array:
    """Move an array's first axes to `positions` among `total`; axes given one position meet on their diagonal."""
    if positions == tuple(range(total)):
        return array
    own = len(positions)
    if len(set(positions)) < own:
        grids = [
            np.arange(length).reshape([length if place == position else 1 for place in range(total)])
            for length, position in zip(array.shape, positions, strict=False)
        ]
        return array[tuple(grids)]
    lengths = dict(zip(positions, array.shape, strict=False))
    ordered = array.transpose(*sorted(range(own), key=positions.__getitem__), *range(own, array.ndim))
    return ordered.reshape(*(lengths.get(place, 1) for place in range(total)), *array.shape[own:])


def origins(refs: tuple[Ref, ...] | list[Ref]) -> tuple[str, ...]:
    return tuple(ref.variable.origin or ref.variable.name for ref in refs)
