"""An elimination as slides: the question, the naive sum, each step, and the way from what is left to the answer."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plates.answers.display.lecture import Block, Sentence, Slide, Table
from plates.answers.display.numbers import count_text
from plates.language.program import Declaration
from plates.language.writing import maths
from plates.language.writing.maths import (
    ONE,
    Math,
    at,
    big,
    call,
    equal,
    form,
    infix,
    listed,
    name,
    number,
    over,
    times,
)
from plates.language.writing.notation import text
from plates.language.writing.symbols import Symbols
from plates.queries.explain.joint import Factor, Setting, multiplied
from plates.queries.explain.narrator import Entries, Narrator, Step, arranged, log_sum
from plates.queries.explain.orders import MOST_SEARCHED
from plates.runtime.arrays import Array

_MOST_ROWS, _MOST_COLUMNS, _MOST_TABLES = 9, 8, 8  # that are shown
_MOST_SIGNS = 5  # more variables than this share one Σ
_MOST_UNDER = 30  # characters under it
_LOG_FLOAT_RANGE = 700
_VERBS = {"sum": "sum out", "max": "maximise over", "integral": "integrate out"}


def exponential(log: float) -> Math:
    """To five figures, also where a float could not hold it."""
    if abs(log) < _LOG_FLOAT_RANGE or not math.isfinite(log):
        return replace(number(math.exp(log)), label=f"{math.exp(log):.5g}")
    power, fraction = divmod(log / math.log(10), 1)
    return Math("number", label=f"{10**fraction:.5g}e{power:+.0f}")


def plain(logs: Array | None) -> Array | None:
    """The numbers themselves, unless they are too large or small for floats."""
    return None if logs is None or _LOG_FLOAT_RANGE < abs(logs.max()) < np.inf else np.asarray(np.exp(logs))


def table(title: Math, states: Mapping[Math, Sequence[Math]], logs: Array | None) -> list[Table]:
    """One, or none if it is too large to show."""
    if (
        logs is None
        or not 0 < len(states) == logs.ndim
        or logs.shape[-1] > _MOST_COLUMNS
        or logs[..., 0].size > _MOST_ROWS
    ):
        return []
    *leading, columns = ([equal(own, state) for state in values] for own, values in states.items())
    rows = [infix(",", *row) for row in itertools.product(*leading) if row]
    return [Table(title, rows, columns, [[*map(exponential, row)] for row in logs.reshape(-1, len(columns))])]


def counted(entries: Entries) -> Math:
    """Such as 2⁴ = 16."""
    count = [] if entries.cells is None else [Math("number", label=count_text(entries.cells))]
    return equal(entries.formula or ONE, *count)


def story(symbols: Symbols, items: Sequence[Declaration]) -> Slide:
    """How the model draws these, beside its diagram."""
    blocks = list[Block]()
    for plates, alike in itertools.groupby(
        (own for own in items if own.distribution), lambda own: own.plates
    ):
        blocks.append(
            ("For each ", listed([*map(symbols.index, plates)]), ", draw:") if plates else ("Draw:",)
        )
        for item in alike:
            element = symbols.element(item)
            blocks.append(infix("~", element, symbols.density(element, symbols.definition(item), drawn=True)))
    if weights := [symbols.element(own) for own in items if own.role == "factor"]:
        blocks.append(("Weight each outcome by ", listed(weights), "."))
    return Slide(("The generative story",), blocks, pictured=True)


def abridged(keys: Sequence[Math]) -> Math:
    """To stand under one sign."""
    whole = infix(",", *keys)
    return whole if len(text(whole)) <= _MOST_UNDER else maths.word(f"{len(keys):,} variables")


def _under(operator: str, body: Math, keys: Sequence[Math]) -> Math:
    for own in keys if len(keys) <= _MOST_SIGNS else [abridged(keys)]:
        body = big(operator, body, own)
    return body


@dataclass
class Telling:
    """The narrator has eliminated all but the `kept` variables. Those in `rows` stand behind the bar."""

    setting: Setting
    narrator: Narrator
    given: Sequence[Math]
    kept: Sequence[Math]
    rows: Sequence[Math]

    def __post_init__(self) -> None:
        symbols = self.setting.symbols
        self.z = name(symbols.unused("Z"))
        known = [*self.rows, *self.given]
        self.normaliser = name(symbols.unused("Z_e")) if known else self.z  # of the posterior
        if known and not self.setting.undirected and not any(map(self._is_set, known)):
            self.normaliser = call(self.setting.probability, known)
        self.logs = self.narrator.tables(list(self.narrator.waiting), self.kept)

    def _is_set(self, given: Math) -> bool:
        """Whether it has no probability of its own."""
        return given.has(maths.word("do")) or bool(self.setting.symbols.reads(given, ("input",)))

    def probability(self, of: Sequence[Math], given: Sequence[Math] = ()) -> Math:
        return call(self.setting.probability, of, [*given, *self.given])

    def tables(self, *factors: Factor) -> list[Table]:
        variables, found = self.narrator.joint.variables, list[Table]()
        for own in (own for own in factors if own.logs is not None):
            found += table(own.written, {key: variables[key].states for key in own.scope}, own.logs)
        return found

    def _under_signs(self, body: Math, steps: Sequence[Step]) -> Math:
        for operator, alike in itertools.groupby(steps, lambda step: step.operator):
            body = _under(operator, body, [key for step in alike for key in step.keys])
        return body

    def line(self, body: Math, steps: Sequence[Step] = ()) -> tuple[Math, Math]:
        """What is sought, and its formula."""
        body, asked = self._under_signs(body, steps), [own for own in self.kept if own not in self.rows]
        if self.narrator.maximised:
            return name(self.setting.symbols.unused("M", "V")), body
        if not asked:
            return self.normaliser, body
        normalised = self.setting.undirected or self.given or self.rows
        return self.probability(asked, self.rows), times(
            over(1, self.normaliser), body
        ) if normalised else body

    def factors(self) -> Iterator[Slide]:
        tables = self.tables(*self.narrator.joint.factors[: _MOST_TABLES + 1])
        if tables and len(self.narrator.joint.factors) <= _MOST_TABLES:
            yield Slide(("The factors" + ", with the evidence put in" * bool(self.given),), [tables])

    def naive(self) -> Iterator[Slide]:
        narrator = self.narrator
        if not narrator.steps:
            return
        sought, formula = self.line(arranged(narrator.joint.factors), narrator.steps)
        entries = narrator.entries(key for step in narrator.steps for key in step.keys)
        blocks: list[Block] = [equal(sought, formula)]
        if narrator.maximised:
            blocks.insert(0, ("The most probable values are those that reach this maximum:",))
        elif not self.kept:
            blocks.insert(0, ("Start with the total over all that is hidden:",))
        elif (
            sought != formula
            and formula.has(self.normaliser)
            and self.normaliser.kind == "name"
            and self.given
        ):
            blocks.insert(0, ("Put in the evidence. ", self.normaliser, " makes the answer sum to 1:"))
        if entries.formula:
            each = (" for each value of ", listed(self.kept)) if self.kept else ()
            blocks.append(("Done directly, this has ", counted(entries), " terms", *each, "."))
        inwards = self.line(arranged(narrator.waiting, nested=True))[1]
        if moved := inwards != formula and all(own.nested for own in narrator.waiting):
            blocks += [
                ("Move each factor out past the variables that it does not depend on:",),
                equal(sought, inwards),
            ]
        yield Slide(("The direct way, and a better one" if moved else "What must be computed",), blocks)

    def step(self, place: int) -> Slide:
        step, later = self.narrator.steps[place], self.narrator.steps[place + 1 :]
        entries, own = self.narrator.entries(step.product.scope), listed(step.own)
        each: Sentence = (", for each ", listed(step.message.plates)) if step.message.plates else ()
        size = (" (", counted(entries), " entries)") if entries.formula else ()
        blocks: list[Block] = [
            ("Take out the factors with ", own, " and multiply them", *size, ":"),
            *step.equations,
        ]
        if step.sweep:
            each = (*each, ", in one sweep along ", step.sweep.plate)
            blocks[0] = (
                "For each ",
                step.sweep.plate,
                " in turn, multiply the last message by the next factors",
                *size,
                ":",
            )
            blocks.append(step.sweep.start)
        inputs = self.tables(*step.taken) if 1 < len(step.taken) <= 3 else []
        if step.message.logs is not None and not step.message.scope:
            blocks[2] = equal(*step.equations[1].parts, exponential(float(step.message.logs)))
        if step.left:
            blocks += [
                ("Put ", step.message.written, " in their place:"),
                equal(*self.line(step.left, later)),
            ]
        if tables := self.tables(step.product, step.message):
            worked = self._worked(step) if len(step.taken) == 2 and not place else []
            blocks += [("In numbers:",), *filter(None, [inputs, worked, tables])]
        return Slide((f"Step {place + 1}: {_VERBS[step.operator]} ", own, *each), blocks, pictured=True)

    def _worked(self, step: Step) -> list[Table]:
        """A small product with its cells still as products, such as 0.2 × 0.7."""
        scope, variables = step.product.scope, self.narrator.joint.variables
        if step.product.logs is None or step.product.logs.size > _MOST_COLUMNS:
            return []
        spread = [replace(step.product, logs=multiplied(variables, [own], scope)) for own in step.taken]
        tables = self.tables(*spread)
        rows = zip(*(own.cells for own in tables), strict=True)
        cells = [[infix("×", *cell) for cell in zip(*row, strict=True)] for row in rows]
        return [replace(own, cells=cells) for own in tables[:1]]

    def posterior(self) -> Array | None:
        """As logarithms, with the rows' axes first."""
        if self.logs is None or not self.kept:
            return None
        totals = log_sum(self.logs.reshape(*self.logs.shape[: len(self.rows)], -1), -1)
        with np.errstate(invalid="ignore"):
            return np.asarray(
                self.logs - totals.reshape(totals.shape + (1,) * (self.logs.ndim - totals.ndim))
            )

    def normalised(self) -> Slide:
        narrator, asked = self.narrator, [own for own in self.kept if own not in self.rows]
        left = Factor(call(name(narrator.psi), self.kept), tuple(self.kept), logs=self.logs)
        sought = self.probability(asked, self.rows)
        answer = self.tables(replace(left, written=sought, logs=self.posterior()))
        if not (self.setting.undirected or self.given or self.rows):
            return Slide(
                ("The answer",), [equal(sought, arranged(narrator.waiting)), *[answer] * bool(answer)]
            )
        total = left.written
        for operator, alike in itertools.groupby(asked, narrator.operator):
            total = _under(operator, total, list(alike))
        value = [] if self.logs is None or self.rows else [exponential(float(log_sum(self.logs, None)))]
        blocks: list[Block] = [
            ("Multiply what is left, and divide by its total:",),
            equal(left.written, arranged(narrator.waiting)),
            equal(self.normaliser, total, *value),
            equal(sought, over(left.written, self.normaliser)),
        ]
        return Slide(("Normalise",), blocks + [[*self.tables(left), *answer]] * bool(answer))

    def walk_back(self, wanted: Sequence[Math]) -> Slide:
        """The posteriors of variables that were eliminated, each given those eliminated after it."""
        needed, blocks = set(wanted), list[Block]()
        for step in (step for step in self.narrator.steps if needed & set(step.keys)):
            needed.update(map(self.narrator.joint.owner, step.message.scope))
            blocks[:0] = self.conditional(step)
        return Slide(("Walk back",), list(dict.fromkeys(blocks)))

    def conditional(self, step: Step) -> list[Block]:
        rest, sweep = self.narrator.shown(step.message.scope), step.sweep
        if not sweep:
            found = [
                equal(self.probability(step.own, rest), over(step.product.written, step.message.written))
            ]
            if rest:
                body = times(found[0].parts[0], self.probability(rest))
                for use in step.message.scope:
                    body = big(self.narrator.operator(self.narrator.joint.owner(use)), body, use)
                found.append(equal(self.probability(step.own), body))
            return [("A product, divided by its message, is a conditional distribution:",), *found]
        letter = at(name(self.setting.symbols.unused("β", "b", "B")), *step.product.plates)
        backward, ahead = call(letter, [*sweep.state, *rest]), {sweep.plate: sweep.plate + 1}
        turn = maths.substituted(big(step.operator, times(sweep.factors, backward), *step.own), ahead)
        pair = times(step.product.written, backward), times(sweep.forward, backward)
        return [
            ("Sweep back along ", sweep.plate, ", starting from 1 at its end:"),
            equal(backward, turn),
            equal(self.probability(sweep.state, rest), over(pair[1], step.message.written)),
            equal(self.probability([*sweep.oldest, *sweep.state], rest), over(pair[0], step.message.written)),
        ]

    def best_values(self) -> list[Block]:
        """Last eliminated first, each at the value that reached the maximum."""
        variables, chosen, blocks = self.narrator.joint.variables, dict[Math, int](), list[Block]()
        for step in reversed([step for step in self.narrator.steps if step.operator == "max"]):
            best = {
                own: form("best", own) for own in self.narrator.shown(step.message.scope) if own != maths.DOTS
            }
            if sweep := step.sweep:
                last = step.equations[-1].parts[1]
                ends = [(last.parts[1:], last.parts[0], best)]
                ends += [
                    (
                        sweep.oldest,
                        step.product.written,
                        best | {own: form("best", own) for own in sweep.state},
                    )
                ]
            else:
                ends = [(step.own, step.product.written, best)]
            for own, table_, later in ends:
                sides = [
                    listed([form("best", one) for one in own]),
                    big("argmax", maths.substituted(table_, later), *own),
                ]
                if step.product.logs is not None and all(one in chosen for one in step.message.scope):
                    row = step.product.logs[tuple(chosen.get(one, slice(None)) for one in step.product.scope)]
                    chosen[own[0]] = int(row.argmax())
                    sides.append(variables[own[0]].states[chosen[own[0]]])
                blocks.append(equal(*sides))
        return blocks

    def costs(self, rival: Telling, first: Sequence[Math]) -> Iterator[Slide]:
        """Beside those of the `rival`, whose order was not the user's."""
        steps, variables = self.narrator.steps, self.narrator.joint.variables.values()
        if len(steps) < 2 - bool(first) or not all(own.formula for own in self._sizes):
            return
        counts = {own.count for own in variables}
        searched = len(steps) <= MOST_SEARCHED and not any(own.lengths for own in variables)
        searched &= len(counts) == 1 or all(isinstance(own, int) for own in counts)
        blocks: list[Block] = [self._cost("With the order ")]
        if rival._weights() < self._weights():
            blocks.append(rival._cost("With the best order, " if searched else "With a better order, "))
        elif searched and steps[1:]:
            blocks.append(("This is the best order: no other has a smaller largest table.",))
        if ignored := [own for own in first if own in self.kept]:
            blocks.append(("Asked for, and so not eliminated: ", listed(ignored), "."))
        yield Slide(("The cost",), blocks)

    @cached_property
    def _sizes(self) -> list[Entries]:
        return [self.narrator.entries(step.product.scope) for step in self.narrator.steps]

    def _weights(self) -> tuple[float, float]:
        """The logarithms of the largest table's size, and of all their sizes."""
        weights = np.array([own.weight for own in self._sizes])
        return round(float(weights.max()), 9), round(float(log_sum(weights, None)), 9)

    def _cost(self, opening: str) -> Sentence:
        steps, cells = self.narrator.steps, [own.cells or 0 for own in self._sizes]
        order, largest = (
            listed([own for step in steps for own in step.own]),
            max(self._sizes, key=lambda own: own.weight),
        )
        countable = all(cells) and steps[1:] and not any(step.product.plates for step in steps)
        work = f", and all together have {count_text(sum(cells))}" if countable else ""
        return (opening, order, ", the largest table has ", counted(largest), f" entries{work}.")
