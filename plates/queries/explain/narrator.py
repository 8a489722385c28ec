"""Bucket elimination (Dechter 1999) as a lecturer writes it: the one place where a derivation's steps are made.

Variables are numbers into `names` and `sizes`. A factor's logarithms have an axis for each variable of its scope;
where a factor has none, the steps that take it are in symbols alone.
"""

from collections.abc import Sequence
from math import prod
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from plates.answers.derivation import WrittenStep
from plates.answers.display.lecture import WrittenFactor, message_name
from plates.exact.tables.ordering import Buckets, Scope
from plates.exact.tables.passes import LOWEST
from plates.exact.tables.products import add_all
from plates.runtime.arrays import Array

_COMPUTED_CELLS = 2**22  # a larger product is only costed
_ALL_COMPUTED_CELLS = 2**24  # and so is every one after this many cells, as the derivation keeps them
_LOG_FLOAT_RANGE = 700


class Waiting(NamedTuple):
    """A factor that no step has taken yet, which may be written as a product of several."""

    written: tuple[WrittenFactor, ...]
    scope: Scope
    logs: "Array | None" = None


def written(factors: Sequence[Waiting]) -> tuple[WrittenFactor, ...]:
    return tuple(dict.fromkeys(part for factor in factors for part in factor.written))


class Narrator:
    def __init__(self) -> None:
        self.steps: list[WrittenStep] = []
        self._cells_left = _ALL_COMPUTED_CELLS

    def add(self, step: WrittenStep) -> WrittenFactor:
        """Record a step, and name the message that it leaves."""
        self.steps.append(step)
        return WrittenFactor(message_name(len(self.steps)), step.message_scope)

    def eliminate(
        self,
        names: Sequence[str],
        sizes: Sequence[int],
        factors: Sequence[Waiting],
        order: Sequence[int],
        note: str = "",
    ) -> list[Waiting]:
        """Record a step for each variable in `order`, and give the factors that are left."""
        buckets, waiting = Buckets([factor.scope for factor in factors], order), dict(enumerate(factors))
        for index, variable in enumerate(order):
            taken = [waiting.pop(slot) for slot in buckets.slots[index]]
            scope = tuple(sorted(set().union(*[factor.scope for factor in taken])))
            product = self.multiply(sizes, taken, scope)
            message = None if product is None else log_sum(product, scope.index(variable))
            step = WrittenStep(
                names[variable],
                written(taken),
                tuple(dict.fromkeys(names[other] for other in scope)),
                prod(sizes[other] for other in scope),
                plain(product),
                plain(message),
                note=note,
            )
            left = tuple(other for other in scope if other != variable)
            waiting[len(factors) + index] = Waiting((self.add(step),), left, message)
            buckets.file(len(factors) + index, left)
        return list(waiting.values())

    def multiply(self, sizes: Sequence[int], factors: Sequence[Waiting], scope: Scope) -> "Array | None":
        """The logarithm of the factors' product over `scope`, unless it is too large or one has no numbers."""
        cells = prod(sizes[variable] for variable in scope)
        arrays = [factor.logs for factor in factors if factor.logs is not None]
        if (
            len(arrays) < len(factors)
            or len(scope) > len(ascii_letters)
            or cells > min(_COMPUTED_CELLS, self._cells_left)
        ):
            return None
        self._cells_left -= cells
        letter = dict(zip(scope, ascii_letters, strict=False))
        terms = ["".join(letter[variable] for variable in factor.scope) for factor in factors]
        return np.asarray(add_all([*terms, ""], [*arrays, np.zeros(())], ascii_letters[: len(scope)]))


def log_sum(logs: Array, axis: int | None) -> Array:
    shift = logs.max(axis, keepdims=True, initial=LOWEST)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(logs - shift).sum(axis)) + np.squeeze(shift, axis))


def plain(logs: "Array | None") -> "Array | None":
    """The numbers themselves, unless they are too large or small for floats."""
    return None if logs is None or _LOG_FLOAT_RANGE < abs(logs.max()) < np.inf else np.asarray(np.exp(logs))
