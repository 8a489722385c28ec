"""The derivation of EM or ALT-OPT for a model. The terms that a fit runs say which params have which closed form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from plates.answers.derivation import Derivation
from plates.answers.display.lecture import Block, Slide
from plates.data.bound import Bound, Values
from plates.errors import FitError, NoExactRoute
from plates.fitting.chunk import Chunk, EStep
from plates.fitting.em.terms.regression import Regression
from plates.fitting.search import Search, Settings
from plates.language.program import Declaration
from plates.language.writing import maths
from plates.language.writing.maths import (
    Math,
    big,
    call,
    equal,
    form,
    infix,
    listed,
    name,
    over,
    substituted,
)
from plates.queries.explain import orders
from plates.queries.explain.closed_forms import NoFormula, normal_equations, peak, tallied
from plates.queries.explain.conjugate import conjugate_update
from plates.queries.explain.joint import Setting
from plates.queries.explain.narrator import Narrator, arranged
from plates.queries.explain.pieces import Piece, Totals
from plates.queries.explain.telling import Telling

_STAND_IN_SIZE = 3


@np.errstate(all="ignore")
def explain_fit(bound: Bound, method: str) -> Derivation:
    if method not in ("auto", "em", "alt-opt"):
        raise FitError(f"explain derives fit(), fit(em) and fit(alt-opt), but not fit({method})")
    bound = bound.cases or bound
    try:
        search = Search(_with_data(bound), Settings(method))
        search.objective.source.chunks[0][0].expect(EStep(search.space.initial))
    except NoExactRoute as error:
        raise FitError(
            f"EM needs the exact posterior of what is hidden, and this model has none ({error})"
        ) from None
    return _FitExplanation(bound, search, method).derivation()


def _with_data(bound: Bound) -> Bound:
    """A model with no data gets a few made-up rows, since how its params enter does not depend on them."""
    declarations = bound.program.declarations
    if any(declarations[own].random for own in bound.values):
        return bound
    sizes = dict.fromkeys(bound.program.sizes, _STAND_IN_SIZE)
    bound, values = replace(bound, sizes={**sizes, **bound.sizes}), dict(bound.values)
    for own, item in declarations.items():
        if item.role in ("observed", "input", "const") and own not in values and item.value is None:
            shape, type_ = (bound.domain_of(own).count, *bound.shape(own)), item.type
            first = 0 if type_.named or not type_.states else type_.states[0]
            cell = {"cov": np.eye(shape[-1]), "simplex": 1 / shape[-1], "unit": 0.5, "int": 1}.get(
                type_.kind, 1.0
            )
            values[own] = Values(np.full(shape, first if type_.has_states else cell))
    return replace(bound, values=values)


class _FitExplanation:
    def __init__(self, bound: Bound, search: Search, method: str) -> None:
        self.method, self.hard, self.space = method, method == "alt-opt", search.space
        chunks: list[Chunk] = [search.objective.source.chunks[0][0], *filter(None, [search.objective.priors])]
        lowering, declarations = chunks[0].lowering, bound.program.declarations
        items = [declarations[item.name] for item in lowering.declarations if item.in_joint]
        self.setting = setting = Setting(
            bound, items, list(lowering.variables), roles=("latent", "observed", "input", "param")
        )
        setting.probability, self.symbols = name("p"), setting.symbols
        self.totals, self.complete = Totals(setting, setting.hidden, self.hard), Totals(setting, ())
        self.priors = [declarations[own] for own in self.space.blocks if declarations[own].distribution]

        self.data = [name(item.name) for item in items if item.name in search.bound.values]
        self.hidden = [name(own) for own in setting.hidden]
        self.theta = name(self.symbols.unused("Θ", "Ω", "Φ"))

        # What the terms found.
        recorded = [
            block.name for own in chunks if own.recorded for block in self.space.among(own.recorded.cells)
        ]
        self.numerical = [own for own in self.space.blocks if own in recorded]
        terms = [term for chunk in chunks for reader in chunk.readers for term in reader.terms]
        designs = [term.design for term in terms if isinstance(term, Regression)]
        self.scaled = [design for design in designs if self.hard and design.latent.any()]
        noises = np.isin(
            np.arange(self.space.size), [atom for design in self.scaled for atom in design.atoms]
        )
        self.held = [block.name for block in self.space.among(noises)]
        self.narrator = Narrator(setting.plated(explicit=True), self.symbols)
        orders.eliminate(self.narrator, (), ())

    def _pieces(self, totals: Totals, items: Sequence[Declaration]) -> list[Piece]:
        return [piece for item in items if item.distribution for piece in totals.pieces(item)]

    def derivation(self) -> Derivation:
        slides = [self._model(), self._likelihood()]
        updates = list(self._updates())
        expected = self._log_density(self.totals)
        if self.hidden:
            slides += [self._complete(), self._best_values() if self.hard else self._e_step()]
        slides += self._m_step(expected, updates)
        formulas = [block for _, blocks in updates for block in blocks if isinstance(block, Math)]
        question = "fit()" if self.method == "auto" else f"fit({self.method})"
        return Derivation(question, slides, updates=[*self.totals.definitions(), *formulas])

    def _model(self) -> Slide:
        symbols, blocks = self.symbols, list[Block]()
        for item in (*self.priors, *self.setting.declarations):
            law, element = symbols.definition(item), symbols.element(item)
            if item.role == "factor":
                blocks.append(equal(element, law))
            elif item.distribution:
                reads = symbols.reads(law, self.setting.roles)
                blocks.append(equal(call(name("p"), [element], reads), symbols.density(element, law)))
        unknowns = equal(self.theta, form("set", listed([*map(name, self.space.blocks)])))
        hidden = (" Hidden: ", listed(self.hidden), ".") if self.hidden else ()
        return Slide(
            ("The model",),
            [*blocks, ("Observed: ", listed(self.data), ".", *hidden, " Parameters: ", unknowns, ".")],
            pictured=True,
        )

    def _normaliser(self) -> Math:
        return (
            form("log", call(name(self.symbols.unused("Z")), [self.theta]))
            if self.setting.undirected
            else maths.ZERO
        )

    def _likelihood(self) -> Slide:
        sought = form("log", call(name("p"), self.data, [self.theta]))
        goal = "the log likelihood plus the log prior" if self.priors else "the log likelihood"
        if not self.hidden:
            formula = self._log_density(self.complete, priors=False)
            return Slide(
                ("The likelihood",),
                [(f"Nothing is hidden. The fit maximises {goal}:",), equal(sought, formula)],
            )
        formula = (
            _logarithm(self._with_state_letters(arranged(self.narrator.waiting, nested=True)))
            - self._normaliser()
        )
        sign = "an integral" if self.narrator.steps[-1].operator == "integral" else "a sum"
        blocks: list[Block] = [
            (f"The aim is to maximise {goal}, in which all that is hidden is summed out:",),
            equal(sought, formula),
            (
                f"This is hard because {sign} stands inside the logarithm. The logarithm cannot reach the factors, "
                "so the parameters stay coupled, and the equations for the maximum do not separate.",
            ),
        ]
        return Slide(("The marginal likelihood",), blocks)

    def _with_state_letters(self, node: Math, taken: tuple[Math, ...] = ()) -> Math:
        """A sum over z[n] as one over k, where only densities read it."""
        type_ = self.symbols.type_of(own := node.parts[-1]) if node.kind == "sum" else None
        if (
            type_
            and type_.kind == "index"
            and not type_.shape
            and len(own.indices) == len(self.symbols.declarations[own.base.label].plates)
        ):
            letter = self.totals.index_over(
                type_.size, [*taken, *(i for i in node.walk() if i.kind == "index")]
            )
            node, taken = substituted(node, {own: letter}), (*taken, letter)
        return replace(node, parts=tuple(self._with_state_letters(part, taken) for part in node.parts))

    def _log_density(self, totals: Totals, priors: bool = True) -> Math:
        items = [*self.setting.declarations, *self.priors * priors]
        factors = [item for item in items if item.role == "factor"]
        weights = (
            maths.summed(
                totals.expected(form("log", self.symbols.definition(own))),
                [*map(self.symbols.index, own.plates)],
            )
            for own in factors
        )
        return maths.add(totals.log_density(self._pieces(totals, items)), *weights) - self._normaliser()

    def _complete(self) -> Slide:
        everything = list(dict.fromkeys([*self.data, *self.hidden]))
        blocks: list[Block] = [
            ("If ", listed(self.hidden), " were known, the logarithm would turn the product into a sum:"),
            equal(
                form("log", call(name("p"), everything, [self.theta])),
                self._log_density(self.complete, priors=False),
            ),
            (
                "ALT-OPT takes turns: the most probable values of what is hidden, and then the parameters "
                "that maximise this sum at those values.",
            )
            if self.hard
            else (
                "EM takes turns: the posterior of what is hidden, and then the parameters "
                "that maximise this sum's mean under it.",
            ),
        ]
        return Slide(("The complete-data likelihood",), blocks)

    def _e_step(self) -> Slide:
        q, given = name(self.symbols.unused("q")), [*self.data, self.theta]
        blocks: list[Block] = [
            ("With the parameters as they stand, find the posterior of what is hidden:",),
            equal(call(q, self.hidden), call(name("p"), self.hidden, given)),
        ]
        telling, definitions = (
            Telling(self.setting, self.narrator, given, (), ()),
            list(self.totals.definitions()),
        )
        for step in self.narrator.steps:
            item = self.symbols.declarations[step.keys[0].label]
            weight = self.totals.weights.get(step.own)
            if algebra := [] if item.type.discrete else conjugate_update(self.setting, item, given):
                blocks += algebra[2:]
            elif (
                weight
                and len(self.narrator.steps) == 1
                and not step.sweep
                and step.message.nested
                and item.name not in self.setting.bound.values
            ):
                state, total = weight[0].indices[-1], step.message.nested
                share = over(
                    substituted(total.parts[0], {step.own[0]: state}),
                    self._with_state_letters(total, (state,)),
                )
                definitions = [
                    equal(*own.parts, share) if own.parts[0] == weight[0] else own for own in definitions
                ]
            else:
                blocks += [("Eliminate ", listed(step.own), ":"), *step.equations, *telling.conditional(step)]
        if definitions:
            blocks += [("The updates need these probabilities:",), *definitions]
        return Slide(("The E-step",), blocks)

    def _best_values(self) -> Slide:
        conjugate = [own for own in self.hidden if not self.symbols.type_of(own).discrete and not self.scaled]
        held = [own for own in self.hidden if own not in conjugate]
        joint = call(name("p"), list(dict.fromkeys([*self.data, *held])), [self.theta])
        formula = equal(listed([form("best", own) for own in held]), big("argmax", joint, *held))
        step, *others = self.narrator.steps
        if not others and not step.sweep and step.message.nested:
            formula = equal(form("best", step.own[0]), self._with_best_letter(step.message.nested))
        blocks: list[Block] = [
            ("With the parameters as they stand, take the most probable values:",),
            formula,
        ]
        if definitions := list(self.totals.definitions()):
            blocks += [("Each then counts wholly for one state:",), *definitions]
        return Slide(("The first turn: what is hidden",), blocks)

    def _with_best_letter(self, total: Math) -> Math:
        return replace(self._with_state_letters(total), kind="argmax")

    def _m_step(
        self, objective: Math, updates: Sequence[tuple[Sequence[str], list[Block]]]
    ) -> Iterator[Slide]:
        title = "The maximum" if not self.hidden else "The second turn" if self.hard else "The M-step"
        if self.hidden:
            what = "at those values" if self.hard else "averaged over that posterior"
            blocks: list[Block] = [
                (
                    f"Maximise the complete-data log likelihood {what}"
                    + ", plus the log prior" * bool(self.priors)
                    + ":",
                ),
                equal(call(name(self.symbols.unused("Q", "J")), [self.theta]), objective),
                (
                    "Each parameter is in only some of these terms. Setting their derivative to zero gives its update.",
                ),
            ]
            yield Slide((title,), blocks)
        said = [block for _, own in updates for block in own]
        if self.hidden:
            said.append(
                (
                    "Repeat both steps. No round can lower "
                    + ("the joint density." if self.hard else "the objective."),
                )
            )
        yield Slide((f"{title}: each parameter",), said)

    # The updates, in the order in which a fit makes them: the means with the old noise, and then all else.

    def _updates(self) -> Iterator[tuple[Sequence[str], list[Block]]]:
        pieces = self._pieces(self.totals, [*self.priors, *self.setting.declarations])
        reading = {own: [piece for piece in pieces if piece.has(name(own))] for own in self.space.blocks}
        free = [own for own in self.space.blocks if own not in (*self.numerical, *self.held) and reading[own]]
        means = [own for own in free if self.space.blocks[own].kind == "real"]
        for own in free:
            group = [other for other in means if own in means and set(reading[other]) & set(reading[own])]
            if own not in means:
                yield [own], self._scale(own, reading[own], means)
            elif all(reading[other] == reading[own][:1] for other in group) and (
                stacked := self._means(group, reading[own], ())
            ):
                yield from [(group, stacked)] * (own == group[0])
            else:
                others = [other for other in group if other != own]
                formula = self._means([own], reading[own], others) or self._implicit(
                    own, reading[own], others
                )
                together = [
                    (
                        "The updates of ",
                        listed([*map(name, group)]),
                        " are one linear system, solved together.",
                    )
                ]
                yield [own], formula + together * bool(others and own == group[-1])
        if self.scaled:
            held = (", and ", listed([*map(name, self.held)]), " is not updated") if self.held else ()
            yield (
                (),
                [
                    (
                        "Hidden Gaussians could shrink for ever as their coefficients grow. "
                        "So an update that would enlarge those coefficients is shrunk back to their first size",
                        *held,
                        ".",
                    )
                ],
            )
        if self.numerical:
            said = (
                "takes quasi-Newton steps on the likelihood"
                + " for all the parameters; fit(em) keeps any closed forms" * (self.method == "auto")
            )
            yield (
                self.numerical,
                [
                    (
                        "There is no closed form for ",
                        listed([*map(name, self.numerical)]),
                        f", so the fit {said}.",
                    )
                ],
            )

    def _updated(self, node: Math, names: Sequence[str]) -> Math:
        """With these params at their new values."""
        if node.base.kind == "name" and node.base.label in names:
            return form("new", node, shape=node.shape)
        return replace(node, parts=tuple(self._updated(part, names) for part in node.parts))

    def _means(self, group: Sequence[str], pieces: Sequence[Piece], others: Sequence[str]) -> list[Block]:
        with suppress(NoFormula):
            equations = normal_equations(self.totals, [*map(self.symbols.whole, group)], pieces)
            return [
                infix(
                    "=", self._updated(equations.subject, group), self._updated(equations.solution(), others)
                )
            ]
        return []

    def _scale(self, own: str, pieces: Sequence[Piece], means: Sequence[str]) -> list[Block]:
        with suppress(NoFormula):
            subject, value = peak(tallied(self.totals, self.symbols.whole(own), pieces))
            return [infix("=", self._updated(subject, [own]), self._updated(value, means))]
        return self._implicit(own, pieces, means)

    def _implicit(self, own: str, pieces: Sequence[Piece], updated: Sequence[str]) -> list[Block]:
        """For a peak that the fit finds exactly, but that has no short formula."""
        terms = self._updated(self.totals.log_density(pieces), updated)
        return [infix("=", form("new", name(own)), big("argmax", terms, name(own)))]


def _logarithm(product: Math) -> Math:
    """Taken inside products, as far as it goes."""
    if product.kind == "times":
        return maths.add(*map(_logarithm, product.parts))
    if product.kind == "product":
        return big("sum", _logarithm(product.parts[0]), *product.parts[1:])
    return form("log", product)
