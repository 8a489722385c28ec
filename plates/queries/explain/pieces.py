"""A log density as a sum over pieces, and its expectation when some variables are hidden."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from string import ascii_lowercase

from plates.builtins.families import FAMILIES
from plates.evaluation.problem import is_complete
from plates.language.program import Declaration, Size
from plates.language.writing import maths
from plates.language.writing.maths import ONE, Math, at, call, equal, form, infix, name, substituted, times
from plates.queries.explain.joint import Setting
from plates.runtime.frozen import frozen

_MOST_PIECES = 24  # of one declaration
_WEIGHTS = ("γ", "ξ", "r", "ω", "ρ", "η", "κ", "ν")


@frozen
class Piece:
    """One branch of a declaration's distribution: for all `indices` that meet the `conditions`, outcome ~ law."""

    outcome: Math
    law: Math
    indices: tuple[Math, ...]
    conditions: tuple[Math, ...] = ()
    blanks: bool = False  # whether some of its outcomes have no data, and so drop out

    def has(self, *symbols: Math) -> bool:
        return self.outcome.has(*symbols) or self.law.has(*symbols)

    def references(self, symbol: Math) -> list[Math]:
        """The distinct ways in which a name is subscripted."""

        def found(node: Math) -> list[Math]:
            return [node] if node.base == symbol else [own for part in node.parts for own in found(part)]

        return list(dict.fromkeys([*found(self.outcome), *found(self.law)]))


class Totals:
    """Sums over pieces. Of the `hidden` variables, the `best` stand at their best values, and the others are averaged.

    It names the weights of hidden states as it meets them, and keeps their definitions in `weights`.
    """

    def __init__(self, setting: Setting, hidden: Collection[str], best: Collection[str] = ()) -> None:
        self.setting, self.symbols = setting, setting.symbols
        self.hidden, self.best = [*map(name, hidden)], [*map(name, best)]
        self._averaged = [own for own in self.hidden if own not in self.best]
        self.weights: dict[
            tuple[Math, ...], tuple[Math, Math]
        ] = {}  # by what they weigh: γ[n, k] and z[n] = k

    def pieces(self, item: Declaration) -> list[Piece]:
        symbols, bound = self.symbols, self.setting.bound
        blanks = item.name in bound.values and item.random and not is_complete(bound, item.name)
        blanks &= name(item.name) not in self.hidden
        whole = Piece(
            symbols.element(item),
            symbols.definition(item),
            tuple(map(symbols.index, item.plates)),
            (),
            blanks,
        )
        found = [whole]
        for place in range(_MOST_PIECES):
            while place < len(found) and (choice := next(filter(_chooses, found[place].law.walk()), None)):
                found[place : place + 1] = _branches(found[place], choice)
        found = found if len(found) <= _MOST_PIECES else [whole]
        return [self.in_cells(piece) for piece in found] if blanks else found

    def in_cells(self, piece: Piece, more: Callable[[Piece], bool] = lambda piece: True) -> Piece:
        """With an index for each axis along which its outcome is drawn part by part, while `more` are needed."""
        while (family := FAMILIES.get(piece.law.label)) and piece.outcome.rank > family.rank and more(piece):
            index, axes = (
                self.index_over(piece.outcome.shape[0], piece.indices),
                piece.outcome.rank - family.rank,
            )
            pairs = zip(piece.law.parts, family.parameters, strict=True)
            law = replace(
                piece.law, parts=tuple(maths.cell(own, [index], axes + slot.rank) for own, slot in pairs)
            )
            piece = replace(
                piece, outcome=maths.cell(piece.outcome, [index], 0), law=law, indices=(*piece.indices, index)
            )
        return piece

    def index_over(self, size: Size | tuple[Math, ...] | None, taken: Collection[Math]) -> Math:
        """The letter of a plate of that size, or the size's own in lower case, or else a neighbour of it."""
        plates, used = self.symbols.program.plates, {own.label for own in taken}
        usual = [plate for plate, own in plates.items() if own.size == size]
        usual += [size.lower()] if isinstance(size, str) and len(size) == 1 else []
        return maths.index(self.symbols.unused(*usual, *"kjlmi", *ascii_lowercase, avoiding=used), size)

    def total(self, piece: Piece, summand: Math, chosen: Sequence[tuple[Math, Math]] = ()) -> Math:
        """The expected sum over those of a piece's instances in which each subscript has its `chosen` value."""
        fixed: dict[Math, Math] = {}
        tests = [infix("is", piece.outcome, maths.word("seen"))] * piece.blanks
        for test in (*(infix("=", *pair) for pair in chosen), *piece.conditions):
            subject, value = test.parts if test.kind == "infix" and test.label == "=" else (test, test)
            settles = subject in piece.indices or self._is_state(subject)
            if settles and subject not in fixed and (not value.parts or (subject, value) in chosen):
                fixed[subject] = value
            else:
                tests.append(test)
        picking = [own for node in summand.walk() for own in node.indices] + tests
        picking += [test for node in summand.walk() if node.kind == "cases" for test in node.parts[1::2]]
        weighed = {own for node in (*fixed, *picking) for own in node.walk() if self._is_state(own)}
        running = [own for own in piece.indices if own not in fixed]
        places = {own: value for own, value in fixed.items() if own in piece.indices}
        for own in [
            own for own in running if own in fixed.values()
        ]:  # its letter is needed for something else
            places[own] = running[running.index(own)] = replace(
                self.index_over(None, [*running, *fixed.values()]), value=own.value
            )
        earliest_first = sorted(
            weighed, key=lambda own: (self.hidden.index(own.base), -len(repr(own)), repr(own))
        )
        letters = list[Math]()
        for own in reversed(earliest_first):
            if own not in fixed:
                taken = [*piece.indices, *running, *letters, *(value for _, value in chosen)]
                letters.insert(0, self.index_over(self.symbols.states(self.symbols.type_of(own)), taken))
                fixed[own] = letters[0]
        states, running = {own: fixed[own] for own in earliest_first}, running + letters
        tests = [substituted(test, states) for test in tests]
        ranges = [
            test
            for test in tests
            if all(own.kind != "name" or own.label in self.symbols.program.sizes for own in test.walk())
        ]
        ranges = [test for test in ranges if any(test.has(own) for own in piece.indices if own not in fixed)]
        marks = (form("indicator", test) for test in tests if test not in ranges)
        given = [infix("=", *pair) for pair in states.items()]
        body = times(self._weight(states), self.expected(times(*marks, substituted(summand, states)), given))
        return maths.summed(
            substituted(body, places), running, [substituted(test, places) for test in ranges]
        )

    def _is_state(self, node: Math) -> bool:
        return node.base in self.hidden and not node.rank and self.symbols.type_of(node).has_states

    def _weight(self, states: Mapping[Math, Math]) -> Math:
        """The probability that these hidden elements have these states."""
        if not states:
            return ONE
        key, subscripts = (
            tuple(states),
            tuple(dict.fromkeys(i for own in states for i in own.walk() if i.kind == "index")),
        )
        if len(key) == 1:  # one letter serves all the elements of a variable
            key, subscripts = (
                (self.symbols.element(self.symbols.declarations[key[0].base.label]),),
                key[0].indices,
            )
        if key not in self.weights:
            letter = self.symbols.unused(
                *_WEIGHTS, avoiding=[own.base.label for own, _ in self.weights.values()]
            )
            plates = key[0].indices if len(key) == 1 else subscripts
            letters = list[Math]()
            for own in reversed(key):
                letters.insert(
                    0, self.index_over(self.symbols.states(self.symbols.type_of(own)), [*plates, *letters])
                )
            self.weights[key] = at(name(letter), *plates, *letters), infix(",", *map(equal, key, letters))
        return at(self.weights[key][0].base, *subscripts, *states.values())

    def expected(self, value: Math, given: Sequence[Math] = ()) -> Math:
        """With what is not random taken outside."""
        random = [part.has(*self._averaged) for part in value.parts]
        if not value.has(*self._averaged):
            return self.at_best(value)
        if value.kind in ("times", "dot", "outer", "column", "transpose") and (
            sum(random) == 1 or value.kind == "column"
        ):
            return maths.with_parts(value, (self.expected(part, given) for part in value.parts))
        if value.kind == "add" or (value.kind == "over" and not random[1]):
            return maths.with_parts(value, (self.expected(part, given) for part in value.parts))
        inside = infix("|", value, infix(",", *given)) if given and not self.best else self.at_best(value)
        return form("expectation", inside, shape=value.shape)

    def at_best(self, value: Math) -> Math:
        if value.base in self.best:
            return form("best", value, shape=value.shape)
        return replace(value, parts=tuple(map(self.at_best, value.parts)))

    def log_density(self, pieces: Sequence[Piece]) -> Math:
        """Its expectation, if any of their variables is hidden."""
        return maths.add(
            *(self.total(own, form("log", self.symbols.density(own.outcome, own.law))) for own in pieces)
        )

    def definitions(self) -> Iterator[Math]:
        for weight, event in self.weights.values():
            yield equal(
                weight,
                form("indicator", self.at_best(event))
                if self.best
                else call(name(self.symbols.unused("q")), [event]),
            )


def _chooses(node: Math) -> bool:
    """Whether it is a choice between distributions or between named things, rather than a table of numbers."""
    return node.kind == "cases" and any(
        own.kind in ("name", "law") for value in node.parts[::2] for own in value.walk()
    )


def _branches(piece: Piece, choice: Math) -> Iterator[Piece]:
    for value, test in zip(choice.parts[::2], choice.parts[1::2], strict=True):
        tests = test.parts if test.kind == "infix" and test.label == "and" else (test,) * (test != ONE)
        yield replace(
            piece, law=substituted(piece.law, {choice: value}), conditions=(*piece.conditions, *tests)
        )
