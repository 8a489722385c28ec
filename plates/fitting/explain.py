"""The derivation of EM or ALT-OPT for a model. The terms that a fit runs say which params have which closed form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plates.answers.derivation import Derivation
from plates.answers.display.lecture import Block, Sentence, Slide
from plates.data.bound import Bound, Values
from plates.errors import FitError, NoExactRoute
from plates.evaluation.mentions import through_lets
from plates.fitting.chunk import EStep
from plates.fitting.em.terms.regression import Regression
from plates.fitting.search import Search
from plates.fitting.settings import Settings
from plates.language.program import Declaration, Unspecified
from plates.language.trees import walk
from plates.language.writing import maths
from plates.language.writing.maths import (
    Math,
    big,
    call,
    equal,
    form,
    listed,
    name,
    over,
    substituted,
)
from plates.queries.explain import orders
from plates.queries.explain.conjugate import conjugate_update
from plates.queries.explain.joint import Setting
from plates.queries.explain.narrator import Narrator, arranged
from plates.queries.explain.pieces import Piece, Totals
from plates.queries.explain.telling import Telling, story
from plates.queries.explain.updates import implicit, updates

_STAND_IN_SIZE = 3


@np.errstate(all="ignore")
def explain_fit(bound: Bound, method: str) -> Derivation:
    if method not in ("auto", "em", "alt-opt"):
        raise FitError(f"explain derives fit(), fit(em) and fit(alt-opt), but not fit({method})")
    bound = bound.cases or bound
    declarations = bound.program.declarations.values()
    if any(
        isinstance(node, Unspecified) for item in declarations for node in walk(item.distribution, item.value)
    ):
        terms = _Terms(
            [item.name for item in declarations if item.in_joint],
            [item.name for item in declarations if item.role == "latent"],
            [item.name for item in declarations if item.role == "observed"],
            {item.name: "" for item in declarations if item.role == "param"},
        )
        if not (terms.kinds and terms.data):
            raise FitError("the derivation of a fit needs a param and an observed variable")
    else:
        terms = _read_terms(_with_data(bound), method == "alt-opt")
    return _FitExplanation(bound, terms, method).derivation()


class _Terms(NamedTuple):
    """What a fit finds when it takes the model apart, by name."""

    counted: Sequence[str]  # the declarations in the likelihood
    hidden: Sequence[str]
    data: Sequence[str]
    kinds: Mapping[str, str]  # of the params
    numerical: Sequence[str] = ()  # the params with no closed form
    scaled: bool = False  # whether ALT-OPT must hold the scale of hidden Gaussians
    held: Sequence[str] = ()  # the params that it then does not update
    summed: Sequence[str] = ()  # what even ALT-OPT sums out


def _read_terms(bound: Bound, hard: bool) -> _Terms:
    try:
        search = Search(bound, Settings("em"))
        space, chunk = search.space, search.objective.source.chunks[0][0]
        chunk.expect(EStep(space.initial))
    except NoExactRoute as error:
        raise FitError(
            f"EM needs the exact posterior of what is hidden, and there is none ({error}). "
            "`fit` approximates it instead, and its notes say how"
        ) from None
    chunks = [chunk, *filter(None, [search.objective.priors])]
    recorded = {block.name for own in chunks if own.recorded for block in space.among(own.recorded.cells)}
    terms = (term for own in chunks for reader in own.readers for term in reader.terms)
    scaled = [
        term.design for term in terms if hard and isinstance(term, Regression) and term.design.latent.any()
    ]
    noises = np.isin(np.arange(space.size), [atom for design in scaled for atom in design.atoms])
    variables = chunk.lowering.variables.values()
    return _Terms(
        [item.name for item in chunk.lowering.declarations if item.in_joint],
        list(chunk.lowering.variables),
        search.problem.observed,
        {own: block.kind for own, block in space.blocks.items()},
        [own for own in space.blocks if own in recorded],
        bool(scaled),
        [block.name for block in space.among(noises)],
        [own.name for own in variables if not own.finite and any(other.prior for other in variables)],
    )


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
    def __init__(self, bound: Bound, terms: _Terms, method: str) -> None:
        self.method, self.hard, self.terms = method, method == "alt-opt", terms
        declarations, roles = bound.program.declarations, ("latent", "observed", "input", "param")
        self.setting = setting = Setting(
            bound, [declarations[own] for own in terms.counted], terms.hidden, roles=roles
        )
        setting.probability, self.symbols = name("p"), setting.symbols
        best = [own for own in terms.hidden if self.hard and own not in terms.summed]
        self.totals, self.complete = Totals(setting, terms.hidden, best), Totals(setting, ())
        self.priors = [declarations[own] for own in terms.kinds if declarations[own].distribution]
        self.data, self.hidden = [*map(name, terms.data)], [*map(name, terms.hidden)]
        self.theta = name(self.symbols.unused("Θ", "Ω", "Φ"))
        read = through_lets(
            bound.program, [own for item in setting.declarations for own in item.parent_names]
        )
        self.known = [*(name(own) for own in read if declarations[own].role == "input"), self.theta]
        self.narrator = Narrator(setting.plated(explicit=True), self.symbols)
        orders.eliminate(self.narrator, (), ())

    def _pieces(self, totals: Totals, items: Sequence[Declaration]) -> list[Piece]:
        return [piece for item in items if item.distribution for piece in totals.pieces(item)]

    def derivation(self) -> Derivation:
        slides = [
            story(self.symbols, [*self.priors, *self.setting.declarations]),
            self._model(),
            self._likelihood(),
        ]
        said = list(self._updates())
        expected = self._log_density(self.totals)
        if self.hidden:
            slides += [self._complete(), self._best_values() if self.totals.best else self._e_step()]
        slides += self._m_step(expected, said)
        formulas = [block for block in said if isinstance(block, Math)]
        question = "fit()" if self.method == "auto" else f"fit({self.method})"
        return Derivation(question, slides, updates=[*self.totals.definitions(), *formulas])

    def _model(self) -> Slide:
        symbols, blocks = (
            self.symbols,
            list[Block]([("The joint distribution is the product of these, over all elements:",)]),
        )
        for item in (*self.priors, *self.setting.declarations):
            law, element = symbols.definition(item), symbols.element(item)
            if item.role == "factor":
                blocks.append(equal(element, law))
            elif item.distribution:
                reads = symbols.reads(law, self.setting.roles)
                blocks.append(equal(call(name("p"), [element], reads), symbols.density(element, law)))
        unknowns = equal(self.theta, form("set", _names(self.terms.kinds)))
        hidden: Sentence = (" Hidden: ", listed(self.hidden), ".") if self.hidden else ()
        roles: Sentence = ("Observed: ", listed(self.data), ".", *hidden, " Parameters: ", unknowns, ".")
        return Slide(("The model",), [*blocks, roles])

    def _normaliser(self) -> Math:
        return (
            form("log", call(name(self.symbols.unused("Z")), [self.theta]))
            if self.setting.undirected
            else maths.ZERO
        )

    def _likelihood(self) -> Slide:
        sought = form("log", call(name("p"), self.data, self.known))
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
            and type_.has_states
            and not any(part.kind == "call" and part.parts[0] == name("p") for part in node.walk())
            and not type_.shape
            and len(own.indices) == len(self.symbols.declarations[own.base.label].plates)
        ):
            letter = self.totals.index_over(
                self.symbols.states(type_), [*taken, *(i for i in node.walk() if i.kind == "index")]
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
                form("log", call(name("p"), everything, self.known)),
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
        q, given = name(self.symbols.unused("q")), [*self.data, *self.known]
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
            alone = len(self.narrator.steps) == 1 and not (
                step.sweep or item.name in self.setting.bound.values
            )
            if algebra := [] if item.type.discrete else conjugate_update(self.setting, item, given, True):
                blocks += algebra[2:]
            elif alone and weight and step.message.nested:
                state, total = weight[0].indices[-1], step.message.nested
                share = over(
                    substituted(total.parts[0], {step.own[0]: state}),
                    self._with_state_letters(total, (state,)),
                )
                definitions = [
                    equal(*own.parts, share) if own.parts[0] == weight[0] else own for own in definitions
                ]
            elif alone and (whole := step.message.nested):
                blocks += [
                    ("By Bayes' rule:",),
                    equal(call(name("p"), step.own, given), over(whole.parts[0], whole)),
                ]
            else:
                blocks += [("Eliminate ", listed(step.own), ":"), *step.equations]
                blocks += [*([step.sweep.start] if step.sweep else []), *telling.conditional(step)]
        if definitions:
            blocks += [("The updates need these probabilities:",), *definitions]
        return Slide(("The E-step",), blocks)

    def _best_values(self) -> Slide:
        held = self.totals.best
        joint = call(name("p"), list(dict.fromkeys([*self.data, *held])), self.known)
        formula = equal(listed([form("best", own) for own in held]), big("argmax", joint, *held))
        step, *others = self.narrator.steps
        if not others and not step.sweep and step.message.nested:
            formula = equal(
                form("best", step.own[0]),
                replace(self._with_state_letters(step.message.nested), kind="argmax"),
            )
        blocks: list[Block] = [
            ("With the parameters as they stand, take the most probable values:",),
            formula,
        ]
        item = self.symbols.declarations[held[0].label]
        gaussian = (
            not others and item.distributions and all(own.family.gaussian for own in item.distributions)
        )
        if algebra := gaussian and conjugate_update(self.setting, item, [*self.data, *self.known]):
            blocks += [*algebra[2:], ("A Gaussian is highest at its mean.",)]
        if definitions := list(self.totals.definitions()):
            blocks += [("Each then counts wholly for one state:",), *definitions]
        return Slide(("The first turn: what is hidden",), blocks)

    def _m_step(self, objective: Math, formulas: Sequence[Block]) -> Iterator[Slide]:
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
                ("Each parameter is in only some of these terms. Its update is where those are highest.",),
            ]
            yield Slide((title,), blocks)
        said = list(formulas)
        if self.hidden:
            said.append(
                (
                    "Repeat both steps. No round can lower "
                    + ("the joint density." if self.hard else "the objective."),
                )
            )
        yield Slide((f"{title}: each parameter",), said)

    def _updates(self) -> Iterator[Block]:
        pieces = self._pieces(self.totals, [*self.priors, *self.setting.declarations])
        free = [own for own in self.terms.kinds if own not in (*self.terms.numerical, *self.terms.held)]
        means = [own for own in free if self.terms.kinds[own] == "real"]
        yield from (closed := list(updates(self.totals, pieces, free, means)))
        if self.terms.scaled:
            held = (", and ", _names(self.terms.held), " is not updated") if self.terms.held else ()
            why = "Hidden Gaussians could shrink for ever as their coefficients grow. "
            yield why, "So those coefficients are kept within their first overall size", *held, "."
        if self.terms.numerical:
            for own in self.terms.numerical:
                if reading := [
                    piece for piece in pieces if piece.has(name(own)) and not self.setting.undirected
                ]:
                    yield implicit(self.totals, own, reading, ())
            whose = "all the parameters" if self.method == "auto" else "those"
            yield (
                "The fit has no closed form for ",
                _names(self.terms.numerical),
                f", so {whose} take quasi-Newton steps.",
            )
            if self.method == "auto" and closed:
                yield ("The closed forms above are those of fit(em).",)


def _names(names: Iterable[str]) -> Math:
    return listed([*map(name, names)])


def _logarithm(product: Math) -> Math:
    """Taken inside products, as far as it goes."""
    if product.kind == "times":
        return maths.add(*map(_logarithm, product.parts))
    if product.kind == "product":
        return big("sum", _logarithm(product.parts[0]), *product.parts[1:])
    return form("log", product)
