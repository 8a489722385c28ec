"""Posteriors, and the data and evidence behind them, as annotations of a diagram's nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plates.answers.display.blocks import Detail
from plates.answers.display.excerpt import Excerpt
from plates.answers.display.numbers import number, summary
from plates.answers.distributions.laws import Finite
from plates.answers.posterior import Posterior
from plates.data.bound import Bound
from plates.diagram.figure.figure import Annotation
from plates.diagram.figure.windows import FAR, longest
from plates.evaluation.mentions import mentioned
from plates.language.program import Evidence, Label, Reference
from plates.language.syntax import Expression, Number, Numbers
from plates.runtime.arrays import Array

_ELEMENTS = 100  # of one variable, which only the unrolled view has nodes for
_BARS = 8  # a count with more states than this is summarised


def annotate(
    bound: Bound, posteriors: Mapping[str, Posterior], evidence: Sequence[Evidence]
) -> dict[str, Annotation]:
    """By node. A known value stands in place of the posterior, and any other evidence above it."""
    found = _of_posteriors(posteriors)
    for name, known in bound.values.items():
        if bound.program.declarations[name].random:
            found |= _values(bound, name, known.array, known.at, "value")
    for item in evidence:
        subject = item.subject.expression
        node = _node(bound, subject)
        if node and isinstance(subject, Reference) and item.kind in ("value", "do"):
            found |= _fixed(bound, subject, node, item)
        # Where an element has no node of its own, its variable's says what was given.
        names = [] if node in bound.program.declarations else mentioned(subject)
        for name in (*names, node) if node and item.kind not in ("value", "do") else names:
            if (before := found.get(name, Annotation())).evidence in ("", "soft"):
                given = (*before.given, item.text.replace("~", "∼"))
                found[name] = replace(before, given=given, evidence="soft")
    return found


def _node(bound: Bound, subject: Expression) -> str | None:
    """The name of the variable or element that the expression is, if it is one."""
    if not isinstance(subject, Reference):
        return None
    place = [_number(bound, index) for index in subject.indices]
    return None if None in place else _element(subject.name, place)


def _number(bound: Bound, value: Expression | None) -> Any:
    if isinstance(value, Label):
        labels = list(map(str, bound.labels.get(value.size, ())))
        return labels.index(str(value.label)) if str(value.label) in labels else None
    return value.value if isinstance(value, Number) else None


def _fixed(bound: Bound, subject: Reference, node: str, item: Evidence) -> dict[str, Annotation]:
    if (value := _number(bound, item.value)) is not None:
        return {node: _value(bound, subject.name, value, item.kind)}
    values = item.value.values if isinstance(item.value, Numbers) else np.zeros(0)
    kind: Any = "soft" if np.isnan(values).any() else item.kind  # if some elements stay unknown
    if subject.indices or bound.program.declarations[node].type.shape:
        return {node: Annotation(evidence=kind)}
    return {node: Annotation(evidence=kind)} | _values(bound, node, values.ravel(), None, item.kind)


def _values(bound: Bound, name: str, values: Array, at: Array | None, kind: str) -> dict[str, Annotation]:
    """For the first elements that are known numbers or states. `at` has their flat positions."""
    plates = bound.program.declarations[name].plates
    if values.ndim > 1 or (plates[1:] and any(longest(bound, plate) == FAR for plate in plates)):
        return {}
    positions = np.arange(min(len(values), _ELEMENTS)) if at is None else at[:_ELEMENTS]
    columns = [bound.domain(plates).coordinate(p, positions) if plates[1:] else positions for p in plates]
    rows = zip(values[:_ELEMENTS].tolist(), *columns, strict=True)
    return {_element(name, place): _value(bound, name, x, kind) for x, *place in rows if not np.isnan(x)}


def _value(bound: Bound, name: str, value: float, kind: Any) -> Annotation:
    type_ = bound.program.declarations[name].type
    labels = type_.states if type_.named else bound.labels.get(str(type_.size), ()) if type_.discrete else ()
    text = labels[int(value)] if len(labels) else number(value, 4)
    return Annotation(f"do({text})" if kind == "do" else f"= {text}", evidence=kind)


def _element(name: str, place: Sequence[int]) -> str:
    return f"{name}[{', '.join(map(str, place))}]" if place else name


def _of_posteriors(posteriors: Mapping[str, Posterior]) -> dict[str, Annotation]:
    """Bars for the states, or the mean ± the deviation. A vector gets none."""
    found: dict[str, Annotation] = {}
    for name, posterior in posteriors.items():
        excerpt, shape = Excerpt(posterior, Detail(_ELEMENTS)), posterior.elements.shape
        if excerpt.cell_shape or not excerpt.count:
            continue
        places = zip(*np.unravel_index(excerpt.elements, shape), strict=True) if shape else [()]
        nodes = [_element(name, place) for place in places]
        if len(shape) < len(posterior.elements.labels()):  # ragged, so the positions are flat
            nodes = excerpt.names
        found.update(zip(nodes, _of_each(excerpt), strict=True))
    return found


def _of_each(excerpt: Excerpt) -> list[Annotation]:
    if isinstance(excerpt.law, Finite) and not (excerpt.law.formula and excerpt.probs.shape[1] > _BARS):
        states = excerpt.law.state_names
        return [Annotation(bars=tuple(zip(states, probs, strict=True))) for probs in excerpt.probs.tolist()]
    return [
        Annotation(" ± ".join(summary(mean, sd, (), 0, 2)) if sd else f"= {number(mean, 4)}")
        for mean, sd, *_ in excerpt.summaries.tolist()
    ]
