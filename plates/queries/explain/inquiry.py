"""What a derivation starts from: the factors that bear on a question, what is given, and the user's order."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from plates.data.bound import Bound
from plates.errors import NoExactRoute, QueryError
from plates.evaluation.mentions import mentioned, sources
from plates.evaluation.problem import is_complete
from plates.exact.lowering.lowering import Lowering
from plates.graph.pruning import reachable
from plates.language.diagnostics import suggestion
from plates.language.program import Declaration, Evidence, QueryTerm, Question, Reference, Unspecified
from plates.language.trees import walk
from plates.language.writing.maths import Math, call, infix, name, word
from plates.language.writing.notation import text
from plates.methods.method import EXACT
from plates.methods.targets.evidence import condition_of
from plates.queries.answering import answer
from plates.queries.compiled import CompiledModel
from plates.queries.explain import orders
from plates.queries.explain.joint import Joint, Setting
from plates.queries.explain.narrator import Narrator
from plates.queries.request import Request

_FEW_ELEMENTS, _FEW_FACTORS = 10, 24  # of a model with plates that is written out element by element unasked
_TANGLED_ELEMENTS = 25  # the same, if its plates cannot be kept whole
_MOST_WRITTEN = 2_000  # elements and factors, if the order names an element
_ITEM = re.compile(r"(?:\[[^]]*\]|[^,])+")  # of an order, whose commas may also stand in subscripts


class Inquiry:
    """`result` is the query's own answer, or the reason that it has no exact one, or None if it has no numbers."""

    def __init__(
        self, model: CompiledModel, question: Question, given: Mapping[str, Any] | None, order: Sequence[str]
    ) -> None:
        self.question, self.declarations = question, model.program.declarations
        self.evidence = [*question.given, *model.evidence(given)]
        self.result: Any = None
        random = [own for own, item in self.declarations.items() if item.random]
        ordered = self._split(order, random)
        read = sources(model.program, [term.expression for term in (*question.rows, *question.targets)])
        self.asked = [own for own in random if own in read or (question.query.kind == "map" and not read)]
        read = [
            *self.asked,
            *ordered.values(),
            *sources(model.program, [e.subject.expression for e in self.evidence]),
        ]

        # With no numbers there may be no way to give data, so what is declared `observed` counts as given.
        data = [own for own in random if own in model.bound.values]
        declared = [
            own
            for own in random
            if self.declarations[own].role == "observed" and question.kind.data != "inputs"
        ]
        seen = {*data, *(own for own in declared if own not in self.asked or not question.targets)}
        items, bound, known = (
            self._bearing(model.bound, [*read, *seen]),
            model.bound,
            set(self._whole("value", "do")),
        )
        conditions = tuple(
            condition_of(bound, e) for e in self.evidence if e.kind not in ("value", "do") or self._on_let(e)
        )
        lowering = network = None
        if all(_has_numbers(bound, item) for item in items if item.name not in known or item.random):
            items, seen = self._bearing(bound, [*read, *data]), set(data)
            try:
                self.result = answer(model, question, given, EXACT)
            except NoExactRoute as error:
                self.result = error
            if all(item.kind == "value" for item in self.evidence):
                network = Request(model, question.given, given, EXACT).network()
            if not network:
                problem = model.problem(self.evidence)
                bound, conditions = problem.bound, problem.conditions
                with suppress(NoExactRoute):
                    lowering = Lowering(problem, read)
        reads = {*read, *(parent for item in items for parent in item.parent_names)}
        known |= {
            own for own in seen if own not in bound.values or is_complete(bound, own) or own not in reads
        }
        hidden = [item.name for item in items if item.random and item.name not in known]
        self.setting = Setting(bound, [*items, *conditions], hidden)
        self.symbols = self.setting.symbols
        stated = self._stated()
        self.joint = (
            self.setting.networked(network.tables, network.evidence)
            if network
            else self._joint(ordered, lowering)
        )
        shown = (self.setting.stated.get(name(own), name(own)) for own in random if own in seen)
        self.given = list(dict.fromkeys([*shown, *stated]))
        self.first = [key for own, declared_ in ordered.items() for key in self._named(own, declared_)]
        if len(set(self.first)) < len(self.first):
            raise QueryError("the order names a variable twice")

    def _split(self, order: Sequence[str], random: Collection[str]) -> dict[str, str]:
        """Each item of an order, with the variable that it names or is an element of."""
        lists = [order] if isinstance(order, str) else order or ()
        items = [own.strip() for part in lists for own in ([part] if part in random else _ITEM.findall(part))]
        found = {own: own if own in random else own.partition("[")[0].strip() for own in items if own}
        for own in set(found.values()).difference(random):
            hint = suggestion(own, random) or "check the model"
            raise QueryError(f"the order names {own}, which is no random variable: {hint}")
        if len(found) < sum(map(bool, items)):
            raise QueryError("the order names a variable twice")
        return found

    def _on_let(self, item: Evidence) -> bool:
        return self.declarations[mentioned(item.subject.expression)[0]].role == "let"

    def _whole(self, *kinds: str) -> list[str]:
        """The variables that evidence of these kinds fixes at all their elements."""
        subjects = (item.subject.expression for item in self.evidence if item.kind in kinds)
        return [own.name for own in subjects if isinstance(own, Reference) and not own.indices]

    def _bearing(self, bound: Bound, roots: Sequence[str]) -> list[Declaration]:
        """These, the factors, and all that they depend on; the rest sums to one."""
        declarations = dict(self.declarations)
        free = [own for own, item in declarations.items() if item.in_joint and not item.distribution]
        declarations |= {
            own: replace(declarations[own], distribution=None, parents=()) for own in self._whole("do")
        }
        relevant = reachable([*roots, *free], lambda own: declarations[own].parent_names)
        return [declarations[own] for own in bound.program.order if own in relevant]

    def _stated(self) -> list[Math]:
        """The evidence as it is written. The setting keeps those parts that give an element a value."""
        found = []
        for item in self.evidence:
            written = word(item.text)
            if item.value and item.kind in ("value", "do"):
                element, value = (
                    self.symbols.of(item.subject.expression, inline=False),
                    self.symbols.of(item.value),
                )
                value = (
                    self.symbols.state(item.subject.type, value.value) if value.kind == "number" else value
                )
                written = self.setting.stated[element] = infix("=", element, value)
            found.append(call(word("do"), [written]) if item.kind == "do" else written)
        return found

    def _is_whole(self, item: str, declared: str) -> bool:
        """Y and Y[i] are all of Y."""
        return item == declared or _spelt(item) == _spelt(
            text(self.symbols.element(self.declarations[declared]))
        )

    def _joint(self, order: Mapping[str, str], lowering: Lowering | None) -> Joint:
        setting, plates = self.setting, self.setting.bound.program.plates.values()
        by_element = not all(self._is_whole(*pair) for pair in order.items())
        sized = lowering is not None or all(isinstance(setting.size(own.size), int) for own in plates)
        counts = {
            own.name: setting.bound.domain(own.plates).count
            for own in setting.declarations
            if sized and own.in_joint
        }
        if by_element and not (sized and sum(counts.values()) <= _MOST_WRITTEN):
            raise QueryError(
                f"an order can name single elements only if the sizes are known and give at most {_MOST_WRITTEN:,} "
                "elements and factors: set smaller sizes, or name whole variables"
            )
        elements = sum(counts.get(own, 0) for own in setting.hidden)
        few = not plates or (elements <= _FEW_ELEMENTS and sum(counts.values()) <= _FEW_FACTORS)
        by_element |= (
            0 < elements <= _TANGLED_ELEMENTS and sum(counts.values()) <= _MOST_WRITTEN and self._is_tangled()
        )
        if (
            lowering
            and (few or by_element)
            and all(v.finite and v.parts == 1 for v in lowering.variables.values())
        ):
            return setting.tabled(lowering)
        if by_element and any(own.within for own in plates):
            raise QueryError("in a ragged plate, an order can name single elements only of finite variables")
        return setting.unrolled(int) if by_element else setting.plated()

    def _is_tangled(self) -> bool:
        """Whether finite elements are so linked, as in a grid, that plates kept whole must be summed all at once."""
        narrator = Narrator(joint := self.setting.plated(), self.symbols)
        if any(
            self.declarations[key.label].type.shape or not own.count for key, own in joint.variables.items()
        ):
            return False
        orders.eliminate(narrator, (), ())
        return any(
            len(step.own[0].indices) < len(joint.variables[step.keys[0]].plates) for step in narrator.steps
        )

    def _named(self, item: str, declared: str) -> list[Math]:
        keys = self.joint.among(name(declared))
        if self._is_whole(item, declared):
            return keys
        if not any(_spelt(item) == _spelt(text(own)) for own in (*keys, *self.setting.stated)):
            raise QueryError(f"the order names {item}, but {declared} has no such element")
        return [key for key in keys if _spelt(item) == _spelt(text(key))]

    def written(self, terms: Sequence[QueryTerm]) -> list[Math]:
        return [self.symbols.of(term.expression, inline=False) for term in terms]

    def reading(self, terms: Sequence[QueryTerm]) -> list[Math]:
        """The hidden variables that they read."""
        reads = (own for term in terms for own in self.symbols.reads(self.symbols.of(term.expression)))
        return list(dict.fromkeys(key for own in reads for key in self.joint.among(own)))


def _spelt(element: str) -> str:
    return re.sub(r'[ "]', "", element)


def _has_numbers(bound: Bound, item: Declaration) -> bool:
    sizes = (*(bound.program.plates[own].size for own in item.plates), *item.type.shape, item.type.size)
    valued = (
        item.role not in ("param", "const", "input") or item.value is not None or item.name in bound.values
    )
    unspecified = any(isinstance(node, Unspecified) for node in walk(item.distribution, item.value))
    return valued and not unspecified and all(size in bound.sizes for size in sizes if isinstance(size, str))
