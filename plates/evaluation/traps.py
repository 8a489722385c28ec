"""Confusions of labels with positions that only the data can reveal."""

from __future__ import annotations

import numpy as np

from plates.data.bound import Bound
from plates.errors import DataError, ModelError
from plates.evaluation.places import describe_place, source_text
from plates.evaluation.values import Value
from plates.language.program import Label, Reference, Size
from plates.language.syntax import Expression, Number
from plates.runtime.arrays import Array
from plates.runtime.caching import kept

_LEAST_YEAR = 1000


@kept
def integer_labels(bound: Bound, size: Size | None) -> Array | None:
    """A size's labels, if they came from the data and are integers other than their positions."""
    if not isinstance(size, str) or size not in bound.labels or size in bound.program.labels:
        return None
    labels = np.asarray(bound.labels[size])
    return labels if labels.dtype.kind in "iu" and (labels != np.arange(len(labels))).any() else None


def refuse_bare_integer(bound: Bound, size: Size | None, node: Expression | None) -> None:
    """`x[3]` could mean the fourth element or the one labelled 3."""
    if isinstance(node, Number) and (labels := integer_labels(bound, size)) is not None:
        meant = (
            node.value
            if node.value in labels or not 0 <= node.value < len(labels)
            else labels[int(node.value)]
        )
        raise ModelError(
            f"{describe_place(node)}{node.value} could be a position or a label, as the labels of {size} are the "
            f'integers {labels[0]} to {labels[-1]}: write a label in quotes, as in "{meant}"'
        )


def _ragged_labels(bound: Bound, plates: tuple[str, ...]) -> Array | None:
    """Of each element of these plates, if the innermost is ragged within the others and has labels."""
    plate = bound.program.plates[plates[-1]]
    return bound.ragged_labels.get(str(plate.size)) if plate.within == plates[:-1] else None


def ragged_index(
    bound: Bound, plates: tuple[str, ...], around: list[Value], node: Expression
) -> Value | None:
    """The position of a label in a ragged plate, which differs from one outer element to the next."""
    labels = _ragged_labels(bound, plates)
    if labels is None or not isinstance(node, Label) or any(index.rank for index in around):
        return None
    domain, matches = bound.domain(plates), np.flatnonzero(labels.astype(str) == str(node.label))
    assert domain.outer is not None
    positions = np.full(domain.outer.count, -1)
    positions[np.searchsorted(domain.starts, matches, side="right") - 1] = domain.coordinate(
        plates[-1], matches
    )
    found = positions[domain.outer.locate([index.array for index in around])[0]]
    if (found < 0).any():
        raise DataError(
            f'{describe_place(node)}{node.size} has no label "{node.label}" for that {plates[-2]}'
        )
    return Value(found)


def refuse_bare_ragged(bound: Bound, plates: tuple[str, ...], node: Expression) -> None:
    labels = _ragged_labels(bound, plates) if isinstance(node, Number) else None
    if labels is None or labels.dtype.kind not in "iu":
        return
    if (labels != bound.domain(plates).coordinate(plates[-1])).any():
        raise ModelError(
            f"{describe_place(node)}{source_text(node)} could be a position or a label, as the labels of "
            f'{plates[-1]} are other integers: write a label in quotes, as in "{labels[0]}"'
        )


def refuse_bare_state(bound: Bound, subject: Expression, node: Expression | None) -> None:
    """The same, for the value of a variable of type `index[J]`."""
    if isinstance(subject, Reference):
        refuse_bare_integer(bound, bound.program.declarations[subject.name].type.size, node)


def refuse_outside_plate(bound: Bound, plate: str, other: Expression, compared: Array) -> None:
    """A plate index counts from 0, so comparing it with years, say, gives the same result everywhere.

    A small number that is no label is just a guard, on a plate too short to need it.
    """
    length = bound.sizes.get(size) if isinstance(size := bound.program.plates[plate].size, str) else size
    if (
        not isinstance(length, int | np.integer)
        or not compared.size
        or ((compared >= -1) & (compared <= length)).any()
    ):
        return
    labels = integer_labels(bound, size)
    is_label = labels is not None and labels.min() <= compared.min() <= labels.max()
    lags = (lag for item in bound.program.declarations.values() for p in item.parents for _, lag in p.lags)
    if 0 <= compared.min() <= max((_LEAST_YEAR - 2) * (not is_label), *lags, 0) + 1:
        return
    raise ModelError(
        f"{describe_place(other)}{plate} runs from 0 to {length - 1}, but is compared with {source_text(other)}, "
        "which lies outside that range: compare with a position, or read the labels from an input"
    )
