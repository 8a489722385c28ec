"""The algebra of a conjugate update."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from plates.answers.display.lecture import Block
from plates.language.program import Declaration
from plates.language.writing import maths
from plates.language.writing.maths import ZERO, Math, at, call, equal, form, infix, inverse, name, times, word
from plates.queries.explain.closed_forms import NoFormula, Sums, normal_equations, tallied
from plates.queries.explain.joint import Setting
from plates.queries.explain.pieces import Totals


def conjugate_update(
    setting: Setting, item: Declaration, given: Sequence[Math], moments: bool = False
) -> list[Block]:
    """For a variable whose prior and likelihood read nothing else that is hidden; otherwise empty.

    A Gaussian's ends with its `moments`, if they are wanted.
    """
    symbols, totals = setting.symbols, Totals(setting, ())
    unknown, others = symbols.whole(item.name), [name(own) for own in setting.hidden if own != item.name]
    readers = [own for own in setting.declarations if own.in_joint and symbols.definition(own).has(unknown)]
    pieces = [piece for own in (item, *readers) for piece in totals.pieces(own) if piece.has(unknown)]
    tangled = any(
        part.has(*others) for piece in pieces for part in (piece.outcome, piece.law, *piece.conditions)
    )
    if tangled or not readers or item.name in setting.bound.values or not all(own.random for own in readers):
        return []
    densities = times(
        *(
            maths.big("product", symbols.density(own.outcome, own.law), *own.indices, *own.conditions)
            for own in pieces
        )
    )
    opening: list[Block] = [
        ("Multiply the prior by the likelihood:",),
        infix("∝", call(name("p"), [unknown], given), densities),
    ]
    try:
        if pieces[0].law.label not in ("Normal", "MvNormal"):
            return opening + _by_powers(tallied(totals, unknown, pieces), pieces[0].law.label, given)
        subject, precision, pull = normal_equations(totals, [unknown], pieces, peak_only=False)
    except NoFormula:
        return []
    if subject.rank > 1:
        return []
    letter = name(symbols.unused("V", "S", "C") if precision.rank else symbols.unused("v", "s", "c"))
    spread = replace(at(letter, *filter(precision.has, subject.indices)), shape=precision.shape)
    mean = at(
        name(symbols.unused("m", "c", "u", avoiding=[letter.label, *symbols.program.plates])),
        *subject.indices,
    )
    shown = times(spread, maths.identity(subject.shape[0])) if subject.rank > spread.rank else spread
    mean = replace(mean, shape=subject.shape)
    expected = (subject, mean), (maths.outer(subject, subject), shown + maths.outer(mean, mean))
    ending: list[Block] = [("So its moments are:",), *(equal(form("expectation", a), b) for a, b in expected)]
    return [
        *opening,
        ("The exponent is quadratic in ", subject, ". Completing the square gives a Gaussian:"),
        equal(
            call(name("p"), [subject], given), form("normal", infix("|", subject, infix(",", mean, shown)))
        ),
        equal(spread, inverse(precision) if precision.rank else form("inverse", precision)),
        equal(mean, maths.dot(spread, pull)),
        *(ending if moments else []),
    ]


def _by_powers(sums: Sums, prior: str, given: Sequence[Math]) -> list[Block]:
    subject, powers = sums.subject, sums.powers
    whole = at(subject.base, *subject.indices[:-1]) if prior == "Dirichlet" else subject

    def kernel(share: bool | None) -> Math:
        size = form("determinant", subject) if subject.rank else subject
        parts = [size ** sums.of("log", 1, share), (1 - subject) ** sums.of("not", 1, share)]
        for power in powers:
            rate, own = sums.of(power, 1, share), subject if power > 0 else inverse(subject)
            exponent = call(word("tr"), [maths.dot(rate, own)]) if subject.rank else times(rate, own)
            parts += [call(word("exp"), [times(-1, exponent)])] * (rate != ZERO)
        return maths.big("product", times(*parts), *subject.indices[len(whole.indices) :])

    if len(powers) > 1 or (powers and abs(powers[0]) != 1):
        raise NoFormula()
    if not powers:
        family = "Dirichlet" if prior == "Dirichlet" else "Beta"
        arguments = [sums.of("log") + 1, sums.of("not") + 1][: 1 + (family == "Beta")]
    elif subject.rank:
        family, rate = "Wishart" if powers[0] > 0 else "InverseWishart", sums.of(powers[0], 2)
        freedom = sums.of("log", 2 * powers[0]) + (maths.length(subject.shape[0]) + 1) * powers[0]
        arguments = [freedom, inverse(rate) if powers[0] > 0 else rate]
    else:
        family = "Gamma" if powers[0] > 0 else "InverseGamma"
        arguments = [sums.of("log", powers[0]) + powers[0], sums.of(powers[0])]
    posterior = call(name("p"), [whole], given)
    each = (", with one argument for each ", subject.indices[-1]) if family == "Dirichlet" else ()
    return [
        ("Keep only what depends on ", whole, ", and collect its powers:"),
        infix("∝", posterior, form("beside", kernel(True), kernel(False)), kernel(None)),
        (f"This has the form of the {family} distribution", *each, ":"),
        equal(posterior, call(word(family), [whole], arguments)),
    ]
