"""The M-step in symbols: each param's update, as the peak of the pieces that read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from plates.answers.display.lecture import Block
from plates.language.writing.maths import Math, big, equal, form, listed, name
from plates.queries.explain.closed_forms import NoFormula, normal_equations, peak, tallied
from plates.queries.explain.pieces import Piece, Totals


def updates(
    totals: Totals, pieces: Sequence[Piece], params: Sequence[str], means: Sequence[str]
) -> Iterator[Block]:
    """As a fit makes them: the `means` with the old noise, and all else with the new means."""
    reading = {own: [piece for piece in pieces if piece.has(name(own))] for own in params}
    for own in filter(reading.__getitem__, params):
        if own not in means:
            yield _scale(totals, own, reading[own], means) or implicit(totals, own, reading[own], means)
            continue
        group = [other for other in means if set(reading[other]) & set(reading[own])]
        others = [other for other in group if other != own]
        alike = all(reading[other] == reading[own][:1] for other in group)
        if alike and (stacked := _means(totals, group, reading[own], ())):
            yield from [stacked] * (own == group[0])
            continue
        yield _means(totals, [own], reading[own], others) or implicit(totals, own, reading[own], others)
        if others and own == group[-1]:
            yield (
                "The updates of ",
                listed([*map(name, group)]),
                " are one linear system, and are solved together.",
            )


def _updated(node: Math, names: Sequence[str]) -> Math:
    """With these params at their new values."""
    if node.base.kind == "name" and node.base.label in names:
        return form("new", node, shape=node.shape)
    return replace(node, parts=tuple(_updated(part, names) for part in node.parts))


def _means(
    totals: Totals, group: Sequence[str], pieces: Sequence[Piece], others: Sequence[str]
) -> Math | None:
    with suppress(NoFormula):
        equations = normal_equations(totals, [*map(totals.symbols.whole, group)], pieces)
        return equal(_updated(equations.subject, group), _updated(equations.solution(), others))
    return None


def _scale(totals: Totals, own: str, pieces: Sequence[Piece], means: Sequence[str]) -> Math | None:
    with suppress(NoFormula):
        subject, value = peak(tallied(totals, totals.symbols.whole(own), pieces))
        return equal(_updated(subject, [own]), _updated(value, means))
    return None


def implicit(totals: Totals, own: str, pieces: Sequence[Piece], updated: Sequence[str]) -> Math:
    """For a peak that has no short formula."""
    terms = _updated(totals.log_density(pieces), updated)
    return equal(form("new", name(own)), big("argmax", terms, name(own)))
