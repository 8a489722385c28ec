"""The distribution behind a posterior. Arrays run over (elements, *shape of one element)."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from plates.builtins.families.family import Family
from plates.builtins.families.predictive import PointMass
from plates.errors import QueryError
from plates.language.syntax import State
from plates.runtime.arrays import Array, within_limit
from plates.runtime.frozen import frozen

_HALVINGS = 120  # of the interval that holds a mixture's quantile


class Law(ABC):
    """The distribution of some numbers. Each cell of a vector has its own marginal."""

    formula: Mixture | None = None  # the same law in closed form

    @abstractmethod
    def mean(self) -> Array: ...

    @abstractmethod
    def variance(self) -> Array: ...

    @abstractmethod
    def cdf(self, x: Array) -> Array: ...

    @abstractmethod
    def quantile(self, q: float) -> Array: ...

    @property
    def cell_shape(self) -> tuple[int, ...]:
        """Of one element."""
        return tuple(self.mean().shape[1:])

    def mode(self) -> Array:
        raise QueryError("this posterior has no closed-form mode: use map(…)")

    def density(self, x: Array) -> Array | None:
        """Of a continuous scalar, if it has a closed form."""
        return None

    @property
    def whole(self) -> bool:
        """Whether its values are counts, with no finite list of states."""
        return False

    def narrowed(self, elements: Array) -> Law | None:
        """The law of some elements alone, if that makes their summaries cheaper."""
        return None

    def survival(self, x: Array) -> Array:
        """The probability of exceeding `x`."""
        return 1 - self.cdf(x)

    def between(self, low: Array, high: Array) -> Array:
        """The probability of exceeding `low` but not `high`, from the nearer tail so that a small one is kept."""
        below = self.cdf(low)
        return np.where(below > 0.5, self.survival(low) - self.survival(high), self.cdf(high) - below)

    def mass(self, value: float) -> Array:
        """The probability of one whole number."""
        return self.between(np.asarray(value - 0.5), np.asarray(value))


class Finite(Law):
    """`probs` has one last axis for each variable, whose `states` label it."""

    def __init__(
        self, probs: Array, states: Sequence[Sequence[State]], formula: Mixture | None = None
    ) -> None:
        self.probs, self.states, self.formula = probs, states, formula

    @cached_property
    def numeric(self) -> bool:
        return len(self.states) == 1 and not any(
            issubclass(kind, str) for kind in set(map(type, self.states[0]))
        )

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return tuple(self.probs.shape[1 : self.probs.ndim - len(self.states)])

    @property
    def state_names(self) -> list[str]:
        """Of each combination of the variables' states."""
        return [", ".join(map(str, combination)) for combination in itertools.product(*self.states)]

    def narrowed(self, elements: Array) -> Law:
        return Finite(self.probs[elements], self.states)

    def _values(self) -> Array:
        if not self.numeric:
            raise QueryError("this posterior is over named states or several variables: read its .probs")
        return np.asarray(self.states[0], dtype=float)

    def mean(self) -> Array:
        return self.probs @ self._values()

    def variance(self) -> Array:
        return np.asarray((self.probs * (self._values() - self.mean()[..., None]) ** 2).sum(axis=-1))

    def cdf(self, x: Array) -> Array:
        return np.asarray((self.probs * (self._values() <= np.asarray(x)[..., None])).sum(axis=-1))

    def survival(self, x: Array) -> Array:
        return np.asarray((self.probs * (self._values() > np.asarray(x)[..., None])).sum(axis=-1))

    def quantile(self, q: float) -> Array:
        order = np.argsort(self._values())
        below = np.cumsum(self.probs[..., order], axis=-1)
        return np.asarray(self._values()[order][((below >= q * (1 - 1e-12)) & (below > 0)).argmax(axis=-1)])

    def mode(self) -> Array:
        if len(self.states) > 1:
            raise QueryError("this posterior is over several variables: use map(…)")
        return np.asarray(
            np.array(self.states[0], dtype=None if self.numeric else object)[self.probs.argmax(axis=-1)]
        )


@frozen(eq=False)
class Component:
    """Members of one family, for the elements `at`. Every array begins (members, elements), maybe shared.

    The weights and each argument then have the axes of an element over which the family is repeated.
    """

    family: Family
    weights: Array
    arguments: tuple[Array, ...]
    at: slice | Array

    def pieces(self) -> list[Component]:
        """With the atoms of a censored family set apart."""
        return [
            Component(family, self.weights * share if np.ndim(share) else self.weights, arguments, self.at)
            for share, (family, arguments) in self.family.pieces(*self.arguments)
        ]

    def pruned(self) -> Component:
        """Without the members too light to matter."""
        heavy = self.weights.reshape(len(self.weights), -1).max(axis=1, initial=0) > 1e-200
        if heavy.all():
            return self
        arguments = tuple(array[heavy] if len(array) > 1 else array for array in self.arguments)
        return replace(self, weights=self.weights[heavy], arguments=arguments)

    def narrowed(self, elements: Array, count: int) -> Component:
        """For those of some rising `elements`, out of `count`, that it covers."""
        covered = np.arange(count)[self.at]
        own = np.flatnonzero(np.isin(covered, elements))
        weights, *arguments = (a[:, own] if a.shape[1] > 1 else a for a in (self.weights, *self.arguments))
        return Component(self.family, weights, tuple(arguments), np.searchsorted(elements, covered[own]))

    def weighted(self, values: Array) -> Array:
        weights = self.weights.reshape(self.weights.shape + (1,) * self.family.rank)
        if weights.size == 1 and weights.item() == 1:
            return np.asarray(values[0])
        with np.errstate(invalid="ignore"):
            return np.asarray(np.where(weights > 0, weights * values, 0.0).sum(axis=0))


class Mixture(Law):
    """A finite mixture of closed forms, often of just one."""

    def __init__(self, components: Sequence[Component], shape: tuple[int, ...]) -> None:
        self.components = [
            component for component in map(Component.pruned, components) if len(component.weights)
        ]
        self.shape = shape
        within_limit(math.prod(shape), "this answer")

    @property
    def formula(self) -> Mixture:  # type: ignore[override]
        return self

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return self.shape[1:]

    def narrowed(self, elements: Array) -> Law:
        parts = [part.narrowed(elements, self.shape[0]) for part in self.components]
        return Mixture([part for part in parts if np.asarray(part.at).size], (len(elements), *self.shape[1:]))

    def _total(self, of: Callable[[Component], Array]) -> Array:
        total = np.zeros(self.shape)
        for component in self.components:
            total[component.at] += component.weighted(of(component))
        return total

    @cached_property
    def _mean(self) -> Array:
        return self._total(lambda part: part.family.mean(*part.arguments))

    def mean(self) -> Array:
        return self._mean

    def variance(self) -> Array:
        def about_the_mean(part: Component) -> Array:
            spread = part.family.variance(*part.arguments)
            with np.errstate(invalid="ignore"):
                offset = (part.family.mean(*part.arguments) - self._mean[part.at]) ** 2
            return np.where(np.isinf(spread), spread, spread + offset)

        return self._total(about_the_mean)

    def cdf(self, x: Array) -> Array:
        x = np.broadcast_to(x, self.shape)
        return np.clip(self._total(lambda part: part.family.cdf(x[part.at][None], *part.arguments)), 0, 1)

    def survival(self, x: Array) -> Array:
        x = np.broadcast_to(x, self.shape)
        return np.clip(
            self._total(lambda part: part.family.survival(x[part.at][None], *part.arguments)), 0, 1
        )

    def density(self, x: Array) -> Array | None:
        if any(
            part.family.rank or part.family.kind == "int" or part.family == PointMass()
            for part in self.components
        ):
            return None
        x = np.broadcast_to(x, self.shape)
        return self._total(lambda part: np.exp(part.family.log_density(x[part.at][None], *part.arguments)))

    @property
    def whole(self) -> bool:
        return self.density(np.zeros(())) is None

    def quantile(self, q: float) -> Array:
        """By bisection between the members' own quantiles."""
        low, high = np.full(self.shape, np.inf), np.full(self.shape, -np.inf)
        for part in self.components:
            own = part.family.quantile(np.asarray(q), *part.arguments)
            present = part.weights.reshape(part.weights.shape + (1,) * part.family.rank) > 1e-18
            low[part.at] = np.minimum(low[part.at], np.where(present, own, np.inf).min(axis=0))
            high[part.at] = np.maximum(high[part.at], np.where(present, own, -np.inf).max(axis=0))
        if q in (0, 1) or (low == high).all():
            return high if q else low
        whole = all(part.family.kind == "int" or part.family == PointMass() for part in self.components)
        high = np.where(self.cdf(low) >= q, low, high)
        for _ in range(_HALVINGS):
            if not (high - low > (0.25 if whole and self._counts else 1e-13 * np.abs(high))).any():
                break
            middle = (low + high) / 2
            reached = self.cdf(middle) >= q * (1 - 1e-14)
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.floor(high) if whole and self._counts else high

    @property
    def _counts(self) -> bool:
        return any(part.family.kind == "int" for part in self.components)

    @cached_property
    def closed_form(self) -> tuple[Family, tuple[Array, ...]] | None:
        """The one family and each element's arguments, if nothing is really mixed."""
        if len({part.family for part in self.components}) != 1:
            return None
        family = self.components[0].family
        cells = self.shape[: len(self.shape) - family.rank]
        pairs = list(zip(self.components[0].arguments, family.parameters, strict=True))
        found = [np.full(cells + array.shape[array.ndim - slot.rank :], np.nan) for array, slot in pairs]
        for part in self.components:
            for whole, array, slot in zip(found, part.arguments, family.parameters, strict=True):
                present = part.weights.reshape(part.weights.shape + (1,) * slot.rank) > 0
                known = np.where(present, array, np.nan)
                low = np.fmin(np.fmin.reduce(known), whole[part.at])
                high = np.fmax(np.fmax.reduce(known), whole[part.at])
                if (low < high).any():
                    return None
                whole[part.at] = low
        return family, tuple(found)

    def mode(self) -> Array:
        if self.closed_form is None:
            return super().mode()
        family, arguments = self.closed_form
        return family.mode(*arguments)
