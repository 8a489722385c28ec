"""A query's derivation: in symbols if the model has no numbers, and with tables if it is finite and small."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plates.answers.derivation import Cost, Derivation, Graph, Kind, WrittenStep
from plates.answers.display.lecture import Block, Slide
from plates.answers.distributions.laws import Finite
from plates.answers.posterior import Posterior
from plates.answers.results import Assignment, Estimate
from plates.errors import NoExactRoute, QueryError
from plates.language.program import Question, Size
from plates.language.writing import maths
from plates.language.writing.maths import (
    Math,
    call,
    equal,
    form,
    infix,
    listed,
    name,
    number,
    over,
    times,
    word,
)
from plates.language.writing.notation import text
from plates.queries.compiled import CompiledModel
from plates.queries.explain import orders
from plates.queries.explain.conjugate import conjugate_update
from plates.queries.explain.inquiry import Inquiry
from plates.queries.explain.joint import Setting
from plates.queries.explain.narrator import Narrator, arranged, log_sum
from plates.queries.explain.telling import Telling, abridged, exponential, plain, table

_DRAWN_ELEMENTS, _MOST_NODES = 3, 200  # of a plate in the graph; and of all the graph
_MOST_KEPT = 6  # elements of plates, whose joint table is the answer
_MOST_NUMBERS = 8  # of an answer that is written out
_KINDS: dict[str, Kind] = {"sum": "sum", "max": "max", "integral": "integrate"}


def explain(
    model: CompiledModel, question: Question, given: Mapping[str, Any] | None, order: Sequence[str]
) -> Derivation:
    if not question.kind.explained or (question.query.kind == "P" and not question.targets):
        raise QueryError(
            "explain derives the posterior of some variables, as in P(a | b = yes), "
            "or E, map, log_z, log_evidence or fit"
        )
    model = model.prior if question.kind.data == "inputs" else model
    model.require_one_case()
    inquiry = Inquiry(model, question, given, order)
    telling = _told(inquiry, inquiry.first)
    narrator, rival = telling.narrator, _told(inquiry, ()) if inquiry.first else telling
    steps, graph = _with_graph(inquiry, narrator, [*map(telling.step, range(len(narrator.steps)))])
    slides, result = [_opening(inquiry, telling)], _result(inquiry, telling)
    if algebra := _conjugate(inquiry, telling):
        slides.append(Slide(("The conjugate update",), [*algebra, *result]))
    else:
        ending = _ending(inquiry, telling)
        slides += [
            *telling.factors(),
            *telling.naive(),
            *steps,
            replace(ending, blocks=[*ending.blocks, *result]),
        ]
        slides += telling.costs(rival, inquiry.first)
    posterior, law = plain(telling.posterior()), getattr(inquiry.result, "law", None)
    if posterior is None and isinstance(law, Finite) and len(law.probs) == 1:
        posterior = law.probs[0]
    log_z = None if telling.logs is None or narrator.maximised else float(log_sum(telling.logs, None))
    best = (
        min(_cost(narrator), _cost(rival.narrator), key=lambda own: (own.largest, own.work))
        if order
        else None
    )
    return Derivation(question.text, slides, tuple(_written(narrator)), posterior, log_z, best, graph)


def _told(inquiry: Inquiry, first: Sequence[Math]) -> Telling:
    """A target in a plate is eliminated like the rest, and found again on the way back."""
    question, variables = inquiry.question, inquiry.joint.variables
    rows = inquiry.reading(question.rows)
    wanted = [own for own in inquiry.reading(question.targets) if own not in rows]
    plated = any(variables[own].plates for own in (*wanted, *rows))
    if plated and rows:
        raise QueryError("with plates of this size, explain needs a value for everything behind the bar")
    maximised = wanted if question.targets else list(variables)
    if question.query.kind != "map" or (
        plated and any(own.indices for own in inquiry.written(question.targets))
    ):
        maximised = []
    many = not rows and sum(bool(own.indices) for own in wanted) > _MOST_KEPT
    kept = [] if plated or maximised or many else [*rows, *wanted]
    narrator = Narrator(inquiry.joint, inquiry.symbols, maximised)
    orders.eliminate(narrator, kept, first)
    return Telling(inquiry.setting, narrator, inquiry.given, kept, rows)


def _conjugate(inquiry: Inquiry, telling: Telling) -> list[Block]:
    """The algebra, if the question is about one conjugate variable. The evidence then follows from Bayes' rule."""
    setting, kind = inquiry.setting, inquiry.question.query.kind
    about = inquiry.asked if kind in ("P", "E") else setting.hidden
    if len(about) != 1 or (item := inquiry.declarations[about[0]]).type.discrete:
        return []
    algebra, unknown = conjugate_update(setting, item, inquiry.given), name(item.name)
    if kind in ("P", "E") or not algebra:
        return algebra
    if kind == "map":
        return [*algebra, ("The most probable value is its mode.",)]
    if setting.undirected or telling.normaliser.kind != "call":
        return []
    rule = over(arranged(inquiry.joint.factors), telling.probability([unknown]))
    value = [number(float(inquiry.result))] if isinstance(inquiry.result, Estimate) else []
    return [
        *algebra,
        ("Bayes' rule then gives the evidence, at any value of ", unknown, ":"),
        equal(form("log", telling.normaliser), form("log", rule), *value),
    ]


def _with_graph(
    inquiry: Inquiry, narrator: Narrator, slides: list[Slide]
) -> tuple[list[Slide], Graph | None]:
    """A plate that is kept whole is drawn with a few of its elements."""
    joint, setting = inquiry.joint, inquiry.setting
    plated = any(own.plates for own in joint.factors)
    drawn = (_DRAWN_ELEMENTS ** len(item.plates) for item in setting.declarations if item.random)
    if (sum(drawn) if plated else len(joint.variables)) > _MOST_NODES:
        return slides, None

    def length(size: Size) -> int:
        return min(size, _DRAWN_ELEMENTS) if isinstance(size, int) else _DRAWN_ELEMENTS

    joint = whole = setting.unrolled(length) if plated else joint
    if plated or not setting.bound.program.plates:
        random = [item.name for item in setting.declarations if item.random]
        whole = Setting(setting.bound, setting.declarations, random).unrolled(length)
    groups = [[own for key in step.keys for own in joint.among(key)] for step in narrator.steps]
    for place, (involved, added) in enumerate(orders.fill_in(joint, groups)):
        blocks = list(slides[place].blocks)
        if added and not narrator.steps[place].sweep:
            links = [infix("–", *pair) for pair in added]
            more = [maths.DOTS] * (plated and any(own.indices for pair in added for own in pair))
            blocks.insert(3, ("This adds to the graph: ", listed([*links, *more]), "." * (not more)))
        pairs = tuple((text(a), text(b)) for a, b in added)
        slides[place] = Slide(
            slides[place].heading, blocks, True, (*map(text, groups[place]),), (*map(text, involved),), pairs
        )
    edges = [(text(a), text(b)) for a, b in orders.edges_of(whole)]
    given = [text(own) for own in whole.variables if own not in joint.variables]
    return slides, Graph({text(own): own for own in whole.variables}, edges, given)


def _sought(inquiry: Inquiry, telling: Telling) -> Math:
    question = inquiry.question
    targets = inquiry.written(question.targets) or list(
        dict.fromkeys(own.base for own in inquiry.joint.variables)
    )
    asked = telling.probability(targets, telling.rows)
    match question.query.kind:
        case "P":
            return asked
        case "E":
            return form("expectation", asked.parts[1])
        case "map":
            return maths.big("argmax", asked, abridged(targets))
        case "log_evidence":
            return form("log", call(inquiry.setting.probability, inquiry.given or [word("nothing")]))
    return form("log", telling.normaliser)


def _opening(inquiry: Inquiry, telling: Telling) -> Slide:
    setting, variables, declarations = inquiry.setting, inquiry.joint.variables, inquiry.declarations
    targets, written = inquiry.reading(inquiry.question.targets), inquiry.written(inquiry.question.targets)
    others = [own for own in variables if own not in (*targets, *telling.rows, *telling.narrator.maximised)]
    named = written if all(own.base.kind == "name" for own in written) else targets
    groups = {
        "Target": named or list(telling.narrator.maximised),
        "Evidence": [*telling.rows, *inquiry.given],
        "Other variables": others,
    }
    blocks: list[Block] = [("Find ", _sought(inquiry, telling), ".")]
    blocks += [(f"{title}: ", listed(own), ".") for title, own in groups.items() if own]
    model = Setting(setting.bound, [item for item in setting.declarations if item.name in declarations], ())
    random, product = (
        [name(item.name) for item in model.declarations if item.random],
        arranged(model.plated().factors),
    )
    product = times(over(1, telling.z), product) if setting.undirected else product
    settings = [own for own in inquiry.given if own.has(word("do"))]
    drawn = [own for own in random if not any(one.parts[1].parts[0] == own for one in settings)]
    blocks += [
        ("The joint distribution is a product of factors:",),
        equal(call(setting.probability, drawn, settings), product),
    ]
    if dropped := [
        name(own) for own, item in declarations.items() if item.random and name(own) not in random
    ]:
        blocks.append(("Left out, as their distributions sum to 1: ", listed(dropped), "."))
    if partly := [
        key for key, own in variables.items() if own.plates and any(one.has(key) for one in inquiry.given)
    ]:
        blocks.append(("The elements of ", listed(partly), " that are given keep their values in every sum."))
    if any(item.kind == "do" for item in inquiry.evidence):
        blocks.append(("What is set by do loses its own factor.",))
    if any(own.count == setting.any_count for own in variables.values()):
        blocks.append(
            ("Say that each variable has ", name(setting.any_count), " states, unless its type is stated.")
        )
    return Slide(("The question",), blocks, pictured=True)


def _ending(inquiry: Inquiry, telling: Telling) -> Slide:
    if telling.kept:
        return telling.normalised()
    if inquiry.question.targets and not telling.narrator.maximised:
        return telling.walk_back(inquiry.reading(inquiry.question.targets))
    value = [] if telling.logs is None else [exponential(float(telling.logs))]
    total = equal(*telling.line(arranged(telling.narrator.waiting)), *value)
    if telling.narrator.maximised:
        advice = ("Go back through the steps, and take the value that reached each maximum:",)
        return Slide(("Walk back",), [total, advice, *telling.best_values()])
    sides, blocks = [_sought(inquiry, telling), form("log", telling.normaliser)], list[Block]([total])
    if inquiry.question.query.kind == "log_evidence" and inquiry.setting.undirected:
        sides[1] -= form("log", telling.z)
        blocks.append((telling.z, " is the same total with nothing given."))
    else:
        sides.append(form("log", total.parts[-1]))
    value = [number(float(inquiry.result))] if isinstance(inquiry.result, Estimate) else []
    return Slide(("Take the logarithm",), [*blocks, equal(*sides, *value)])


def _result(inquiry: Inquiry, telling: Telling) -> list[Block]:
    """The query's own answer, if it is short and the steps have not shown it."""
    result, sought, targets = (
        inquiry.result,
        _sought(inquiry, telling),
        inquiry.written(inquiry.question.targets),
    )

    def cells(values: Any) -> list[Math]:
        return [word(own) if isinstance(own, str) else number(own) for own in np.ravel(values).tolist()]

    if isinstance(result, NoExactRoute):
        return [
            ("These steps cannot all be done exactly here, so the query itself is answered approximately.",)
        ]
    if isinstance(result, Estimate) and targets:
        return [equal(sought, number(float(result)))]
    if isinstance(result, Assignment) and telling.logs is None:
        rows = {name(key): maths.shortened(cells(own)) for key, own in list(result.items())[:_MOST_NUMBERS]}
        return [
            equal(form("best", key), form("row", *own) if len(own) != 1 else own[0])
            for key, own in rows.items()
        ]
    if not isinstance(result, Posterior) or (telling.logs is not None and set(targets) <= set(telling.kept)):
        return []
    if isinstance(law := result.law, Finite):
        states = {
            own: cells(np.array(values, object)) for own, values in zip(targets, law.states, strict=False)
        }
        single = len(law.probs) == 1 and not telling.rows
        with np.errstate(divide="ignore"):
            found = table(sought, states, np.log(law.probs[0])) if single else []
        return [found] if found else []
    arguments = {key: np.asarray(own) for key, own in result.params.items()}
    if not arguments or any(own.size > _MOST_NUMBERS or own.ndim > 2 for own in arguments.values()):
        return []
    named = [infix("=", word(key), inquiry.symbols.literal(own)) for key, own in arguments.items()]
    return [("With the model's numbers:",), equal(sought, call(word(str(result.family)), named))]


def _written(narrator: Narrator) -> Iterator[WrittenStep]:
    for step in narrator.steps:
        yield WrittenStep(
            ", ".join(map(text, step.own)),
            "chain" if step.sweep else _KINDS[step.operator],
            tuple(text(own.written) for own in step.taken),
            tuple(map(text, step.product.scope)),
            narrator.entries(step.product.scope).cells,
            plain(step.product.logs),
            plain(step.message.logs),
        )


def _cost(narrator: Narrator) -> Cost:
    cells = [narrator.entries(step.product.scope).cells or 0 for step in narrator.steps]
    return Cost(
        tuple(text(own) for step in narrator.steps for own in step.own), max(cells, default=0), sum(cells)
    )
