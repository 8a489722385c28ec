"""How one unknown enters the pieces that read it: as powers and rates, or linearly in Gaussian means.

These are the sums that `fitting/em/terms` adds up in numbers, and they come from the same table of conjugate pairs.
Their peak is an update of EM, and for a random variable they are its posterior.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

from plates.builtins.families import FAMILIES
from plates.builtins.pairings import CHANCE, PAIRINGS, PRIORS, PROPORTIONS
from plates.builtins.priors import Precision
from plates.language.writing import maths
from plates.language.writing.maths import (
    ONE,
    ZERO,
    Math,
    add,
    at,
    dot,
    form,
    inverse,
    outer,
    over,
    substituted,
    times,
)
from plates.language.writing.symbols import covariance
from plates.queries.explain.pieces import Piece, Totals

# What a tally multiplies: log θ; log(1 - θ); for a number p, -θᵖ. "both" counts successes and failures together, and
# "row" all the outcomes of a simplex.
Slot: TypeAlias = Literal["log", "not", "both", "row"] | float


class NoFormula(Exception):
    """The unknown enters in some other way."""


class Tally(NamedTuple):
    """`scale` times `amount` in each instance of a piece."""

    piece: Piece
    reference: Math
    slot: Slot
    amount: Math
    scale: float = 1.0


class Sums(NamedTuple):
    """The `tallies` of the `subject`, which is one cell or matrix of the unknown."""

    subject: Math
    tallies: Sequence[Tally]
    totals: Totals

    def of(self, slot: Slot, scale: float = 1.0, prior: bool | None = None) -> Math:
        """With `prior`, only the prior's share or only the data's."""
        found = []
        for own in self.tallies:
            if own.slot == slot and prior in (None, own.piece.outcome.base == self.subject.base):
                chosen = list(zip(own.reference.indices, self.subject.indices, strict=True))
                total = self.totals.total(own.piece, own.amount, chosen[:-1] if slot == "row" else chosen)
                found.append(times(own.scale * scale, total))
        return add(*found)

    @property
    def powers(self) -> list[float]:
        return list(dict.fromkeys(own.slot for own in self.tallies if not isinstance(own.slot, str)))


def _subject(totals: Totals, unknown: Math, uses: Sequence[tuple[Piece, Math]]) -> Math:
    """With a letter for each subscript: one that the pieces use there, if they agree."""
    depths = {len(reference.indices) for _, reference in uses}
    if len(depths) != 1 or any(
        own.rank or own.label == ":" for _, reference in uses for own in reference.indices
    ):
        raise NoFormula()
    letters: list[Math] = []
    for axis in reversed(range(depths.pop())):
        direct = {
            reference.indices[axis] for piece, reference in uses if reference.indices[axis] in piece.indices
        }
        taken = [*letters, *(own for piece, _ in uses for own in piece.indices if own not in direct)]
        usable = [own for own in direct if own not in taken]
        letters.insert(0, min(usable, key=repr) if usable else totals.index_over(unknown.shape[axis], taken))
    return at(unknown, *letters)


def _only_reference(piece: Piece, unknown: Math) -> Math:
    first, *others = piece.references(unknown)
    if others or piece.law.kind != "law" or piece.law.label not in FAMILIES:
        raise NoFormula()
    return first


# Powers and rates.


def tallied(totals: Totals, unknown: Math, pieces: Sequence[Piece]) -> Sums:
    tallies = [own for piece in pieces for own in _tallies(totals, piece, unknown)]
    return Sums(_subject(totals, unknown, [own[:2] for own in tallies]), tallies, totals)


def _tallies(totals: Totals, piece: Piece, unknown: Math) -> Iterator[Tally]:
    _only_reference(piece, unknown)
    family = FAMILIES[piece.law.label]
    if piece.outcome.base == unknown:
        yield from _prior_tallies(totals, totals.in_cells(piece))
        return
    if family.gaussian:
        yield from _noise_tallies(totals, piece, unknown)
        return
    piece, pairing = totals.in_cells(piece), PAIRINGS.get(family)
    *others, last = piece.law.parts
    if pairing is None or any(own.has(unknown) for own in others):
        raise NoFormula()
    reference, statistics = _only_reference(piece, unknown), pairing.statistics
    if pairing.prior is PROPORTIONS and last == reference:
        if pairing.bare:
            yield from _shares(piece, at(last, piece.outcome), ONE)
        else:
            place = totals.index_over(last.shape[0], piece.indices)
            yield from _shares(
                replace(piece, indices=(*piece.indices, place)), at(last, place), at(piece.outcome, place)
            )
    elif pairing.prior is CHANCE and last in (reference, 1 - reference):
        yes, no = _formulas(statistics, piece.outcome, *others, ONE)[:: 1 if last == reference else -1]
        yield from (Tally(piece, reference, *own) for own in (("log", yes), ("not", no), ("both", yes + no)))
    elif isinstance(pairing.prior, Precision):
        multiple, power = _monomial(last, reference)
        count, rate = _formulas(statistics, piece.outcome, *others, multiple)
        yield from (Tally(piece, reference, "log", count, power), Tally(piece, reference, power, rate))
    else:
        raise NoFormula()


def _formulas(function: Callable[..., Any], *arguments: Math) -> tuple[Math, ...]:
    """A row of the table of conjugate pairs, applied to symbols."""
    return tuple(function(*arguments))


def _shares(piece: Piece, cell: Math, count: Math) -> Iterator[Tally]:
    return iter([Tally(piece, cell, "log", count), Tally(piece, cell, "row", count)])


def _prior_tallies(totals: Totals, piece: Piece) -> Iterator[Tally]:
    row, own = PRIORS.get(FAMILIES[piece.law.label]), piece.outcome
    if row is None or (row.only and piece.law.parts != tuple(map(maths.number, row.only))):
        raise NoFormula()
    prior, arguments = row.prior, _formulas(row.arguments, *piece.law.parts)
    if isinstance(prior, Precision):
        shape, rate = arguments
        if prior.rank:  # twice the tallies, as for a Gaussian's noise
            yield Tally(
                piece, own, "log", shape - (maths.length(own.shape[0]) + 1) * prior.power, prior.power / 2
            )
            yield Tally(piece, own, prior.power, inverse(rate) if prior.power > 0 else rate, 0.5)
        else:
            yield Tally(piece, own, "log", shape * prior.power - 1)
            yield Tally(piece, own, prior.power, rate)
    elif prior is CHANCE:
        yes, no = (count - 1 for count in arguments)
        yield from (Tally(piece, own, *pair) for pair in (("log", yes), ("not", no), ("both", yes + no)))
    else:
        place = totals.index_over(own.shape[0], piece.indices)
        yield from _shares(
            replace(piece, indices=(*piece.indices, place)),
            at(own, place),
            maths.cell(arguments[0], [place], 1) - 1,
        )


def _monomial(value: Math, reference: Math) -> tuple[Math, float]:
    """c and p, for a value c · referenceᵖ."""
    holding = [part for part in value.parts if part.has(reference)]
    if value == reference:
        return ONE, 1.0
    if len(holding) != 1:
        raise NoFormula()
    multiple, power = _monomial(holding[0], reference)
    if value.kind == "times" or (value.kind == "over" and holding[0] == value.parts[0]):
        return substituted(value, {holding[0]: multiple}), power
    if value.kind in ("over", "inverse"):
        return over(value.parts[0] if value.kind == "over" else ONE, multiple), -power
    exponent = maths.number(0.5) if value.kind == "sqrt" else value.parts[-1]
    if value.kind not in ("sqrt", "power") or exponent.kind != "number":
        raise NoFormula()
    return multiple**exponent, power * exponent.value


def _independent(piece: Piece) -> Piece:
    """A Gaussian piece with a `var` or a `cov`, and the former if its covariance is plainly diagonal."""

    def diagonal(matrix: Math) -> Math | None:
        if matrix.kind == "identity" or not matrix.rank:
            return ONE if matrix.rank else matrix
        if matrix.kind == "call" and matrix.parts[0].label == "diag":
            return matrix.parts[1]
        parts = [diagonal(part) for part in matrix.parts] if matrix.kind in ("times", "over") else [None]
        return maths.with_parts(matrix, filter(None, parts)) if all(parts) else None

    law, outcome = piece.law, piece.outcome
    spread = covariance(law, ()) or ONE
    if law.label == "LogNormal":
        outcome = form("log", outcome, shape=outcome.shape)
    matrix = FAMILIES[law.label].rank and not diagonal(spread)
    spread = spread if matrix or not FAMILIES[law.label].rank else diagonal(spread) or ONE
    keywords = ["mean", "cov" if matrix else "var"]
    return replace(
        piece,
        outcome=outcome,
        law=Math("law", (law.parts[0], spread), "MvNormal" if matrix else "Normal", keywords),
    )


def _noise_tallies(totals: Totals, piece: Piece, unknown: Math) -> Iterator[Tally]:
    piece = totals.in_cells(
        _independent(piece),
        lambda own: own.outcome.rank > 1 or own.law.parts[1].rank == 1,
    )
    reference, (mean, spread) = _only_reference(piece, unknown), piece.law.parts
    (multiple, power), residual = _monomial(spread, reference), piece.outcome - mean
    if mean.has(unknown) or (reference.rank and multiple.rank):
        raise NoFormula()
    if reference.rank:
        squares = over(outer(residual, residual), multiple)
    elif multiple.rank:
        squares = dot(residual, dot(inverse(multiple), residual))
    else:
        squares = over(form("norm", residual) if residual.rank else residual**2, multiple)
    width = maths.length(piece.outcome.shape[0]) if piece.outcome.rank > reference.rank // 2 else ONE
    yield from (
        Tally(piece, reference, "log", width, -power / 2),
        Tally(piece, reference, -power, squares, 0.5),
    )


def peak(sums: Sums) -> tuple[Math, Math]:
    """A power of the subject, and its best value."""
    if not sums.powers:
        return sums.subject, over(sums.of("log"), sums.of("both") + sums.of("row"))
    if len(sums.powers) > 1:
        raise NoFormula()
    power = sums.powers[0]
    unit = 1 / next(
        own.scale for own in reversed(sums.tallies) if own.slot == "log"
    )  # so that the data counts once
    count, rate = sums.of("log", unit), sums.of(power, unit * power)
    if power > 0:
        return sums.subject**power, times(count, inverse(rate)) if rate.rank else over(count, rate)
    return sums.subject**-power, over(rate, count)


# Gaussian means.


class Equations(NamedTuple):
    """The normal equations `curvature` · subject = `pull`; for a matrix, subject · `curvature` = `pull`."""

    subject: Math
    curvature: Math
    pull: Math

    def solution(self) -> Math:
        if not self.curvature.rank:
            return over(self.pull, self.curvature)
        inverted = inverse(self.curvature)
        return (
            dot(self.pull, inverted)
            if self.subject.rank > 1
            else dot(inverted, replace(self.pull, shape=self.subject.shape))
        )


def _linear(value: Math, reference: Math) -> tuple[Math, Math]:
    """f and r, for a value that is f times the reference plus r. The product is a matrix's if f is an array."""
    if value == reference or not value.has(reference):
        return (ONE, ZERO) if value == reference else (ZERO, value)
    holding = [part for part in value.parts if part.has(reference)]
    if value.kind == "add":
        features, rests = zip(*(_linear(part, reference) for part in value.parts), strict=True)
        if len({own.rank for own in features if own != ZERO}) == 1:
            return add(*features), add(*rests)
    elif len(holding) == 1 and value.kind in ("times", "over", "dot"):
        feature, rest = _linear(holding[0], reference)
        others, rest = (
            [own for own in value.parts if own is not holding[0]],
            ZERO if rest == ZERO else substituted(value, {holding[0]: rest}),
        )
        if (
            value.kind != "dot"
            and not any(own.rank for own in others)
            and (value.kind == "times" or holding[0] is value.parts[0])
        ):
            return substituted(value, {holding[0]: feature}), rest
        if value.kind == "dot" and not feature.rank and holding[0].rank == reference.rank:
            if holding[0] is value.parts[0] and reference.rank + others[0].rank < 4:
                return times(feature, maths.transpose(others[0])), rest
            if reference.rank == 1:
                return times(feature, others[0]), rest
    raise NoFormula()


def _regression(piece: Piece, unknowns: Sequence[Math]) -> tuple[list[Math], list[Math], Math]:
    """The unknowns' references and features, and what they are to explain."""
    references = [_only_reference(piece, own) for own in unknowns]
    (mean, spread), outcome = piece.law.parts, piece.outcome
    if spread.has(*unknowns) or spread.rank == 1:
        raise NoFormula()
    mean, outcome, features = (outcome, mean, []) if outcome.has(*unknowns) else (mean, outcome, list[Math]())
    for reference in references:
        feature, mean = _linear(mean, reference)
        if feature.has(*unknowns) or not (feature.rank or reference.rank == piece.outcome.rank):
            raise NoFormula()
        if feature.rank and (reference.rank, feature.rank, piece.outcome.rank) not in (
            (1, 1, 0),
            (1, 2, 1),
            (2, 1, 1),
        ):
            raise NoFormula()
        features.append(feature)
    return references, features, outcome - mean


def normal_equations(
    totals: Totals, unknowns: Sequence[Math], pieces: Sequence[Piece], peak_only: bool = True
) -> Equations:
    """Several `unknowns` are stacked, which needs one piece that subscripts them alike.

    If only the peak is wanted, a noise that is the same throughout cancels.
    """

    def unsolved(piece: Piece) -> bool:
        try:
            return len(_regression(piece, unknowns)[0][0].indices) < depth
        except NoFormula:
            return True

    if not all(piece.law.label in FAMILIES and FAMILIES[piece.law.label].gaussian for piece in pieces):
        raise NoFormula()
    depth, pieces = 0, [_independent(piece) for piece in pieces]
    for _ in range(2):  # a piece that had to be taken cell by cell makes the others so too
        pieces = [totals.in_cells(piece, unsolved) for piece in pieces]
        depth = max(len(_only_reference(piece, unknowns[0]).indices) for piece in pieces)
    found = [(piece, *_regression(piece, unknowns)) for piece in pieces]
    if any(own.indices != references[0].indices for _, references, _, _ in found for own in references):
        raise NoFormula()
    letters = _subject(
        totals, unknowns[0], [(piece, references[0]) for piece, references, _, _ in found]
    ).indices
    subject = _stacked([at(own, *letters) for own in unknowns], "row" if pieces[0].outcome.rank else "column")
    choices = [list(zip(references[0].indices, letters, strict=True)) for _, references, _, _ in found]
    noises = [
        substituted(piece.law.parts[1], dict(chosen)) for piece, chosen in zip(pieces, choices, strict=True)
    ]
    varying = [own for piece in pieces for own in (*piece.indices, *totals.hidden) if own not in letters]
    cancels = peak_only and len(set(noises)) == 1 and not noises[0].has(*varying)
    curvatures, pulls = [], []
    for (piece, _, features, target), chosen in zip(found, choices, strict=True):
        if features[1:] and any(own.rank > 1 for own in features):
            raise NoFormula()
        feature, noise = _stacked(features, "column"), piece.law.parts[1]
        precision = ONE if cancels and (feature.rank < 2 or not noise.rank) else inverse(noise)
        if feature.rank == 1 and not precision.rank:
            curvature, pull = (
                times(precision, outer(feature, feature)),
                times(precision, outer(target, feature)),
            )
        elif subject.rank < 2 or not precision.rank:
            scalar, matrix = (ONE, precision) if precision.rank else (precision, ONE)
            weighed = dot(maths.transpose(feature), matrix)
            curvature = times(scalar, dot(weighed, feature) if feature.rank else feature**2 * matrix)
            pull = times(scalar, dot(weighed, replace(target, shape=piece.outcome.shape)))
        else:
            raise NoFormula()
        curvatures.append(totals.total(piece, curvature, chosen))
        pulls.append(totals.total(piece, pull if target != ZERO else ZERO, chosen))
    if any(own.rank for own in curvatures):
        curvatures = [
            own if own.rank else times(own, maths.identity(subject.shape[-1])) for own in curvatures
        ]
    return Equations(subject, add(*curvatures), add(*pulls))


def _stacked(parts: Sequence[Math], kind: str) -> Math:
    return form(kind, *parts, shape=("…",) * (2 if kind == "row" else 1)) if parts[1:] else parts[0]
