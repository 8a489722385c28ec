"""What the page lets one handle: a card on each unknown's node, and a field for each constant."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Any

import numpy as np

from plates.answers.display.numbers import number, summary
from plates.answers.display.pictures.charts import posterior_chart
from plates.answers.posterior import Posterior
from plates.data.bound import Bound
from plates.data.writing.tabulate import state_labels
from plates.errors import PlatesError
from plates.evaluation.problem import is_complete
from plates.language import syntax
from plates.language.printer import print_expression, print_name, state_expression
from plates.language.program import Declaration, Size, Type, Unspecified
from plates.language.trees import walk
from plates.model import Model
from plates.runtime.frozen import frozen
from plates.runtime.widths import text_width

# In pixels, as page.css has them.
_ROW, _BAR_AND_NUMBER, _LETTER, _FOOT = 17, 102, 8, 6
_PICTURE, _CAPTION = complex(150, 70), complex(110, 23)
_VISIBLE_STATES, _MOST_STATES, _LONGEST_STATE = 12, 500, 16
_FIRST_ELEMENTS = 12  # of a plate; the unrolled view shows no others but the last
_MOST_CONSTANTS, _LONGEST_VALUE, _MOST_ESTIMATES = 40, 80, 200


@frozen
class Card:
    """It has a row for each of `states`, or else a picture or a caption."""

    variable: str
    subject: str  # as evidence writes it
    room: complex
    states: tuple[str, ...] = ()
    values: tuple[str, ...] = ()  # the states as evidence writes them
    element: int | None = None  # its flat position, in the unrolled view

    def to_json(self) -> dict[str, Any]:
        return {
            "subject": self.subject,
            "states": self.states,
            "values": self.values,
            "height": self.room.imag,
        }

    def content(self, posterior: Posterior) -> Any:
        """The probabilities of the states, or what to show instead."""
        law: Any = posterior.law
        if self.states:
            return law.probs[self.element or 0].tolist()
        if self.element is None and (posterior.elements.shape or law.cell_shape):
            count = np.prod((*posterior.elements.shape, *law.cell_shape))
            return {
                "picture": posterior_chart(posterior).miniature() if count else "",
                "caption": f"{count:,} values",
            }
        mean, sd = (float(np.ravel(own)[self.element or 0]) for own in (posterior.mean, posterior.sd))
        caption = " ± ".join(summary(mean, sd, (), 0, 2)) if sd else f"= {number(mean, 4)}"
        return {
            "picture": posterior_chart(posterior).miniature() if self.element is None else "",
            "caption": caption,
        }


def is_symbolic(bound: Bound) -> bool:
    """Whether the model lacks some numbers, so that it can be drawn and derived but not queried."""
    items = bound.program.declarations.values()
    lacks_size = any(size not in bound.sizes for size in bound.program.sizes)
    lacks_value = any(item.role == "param" and item.value is item.distribution is None for item in items)
    weights = (item.value for item in items if item.role == "factor" and item.value)
    laws = walk(*(item.distribution for item in items if item.distribution), *weights)
    return lacks_size or lacks_value or any(isinstance(node, Unspecified) for node in laws)


def cards_of(bound: Bound, unrolled: bool) -> dict[str, Card]:
    """By node."""
    items = bound.program.declarations.values()
    if is_symbolic(bound):
        return {}
    unknown = (item for item in items if item.random and not (item.implicit or is_complete(bound, item.name)))
    return {node: card for item in unknown for node, card in _cards(bound, item, unrolled)}


def _cards(bound: Bound, item: Declaration, unrolled: bool) -> Iterator[tuple[str, Card]]:
    name, by_element = print_name(item.name), unrolled and bool(item.plates)
    if not by_element and (item.plates or item.type.shape):
        yield item.name, Card(item.name, name, _PICTURE)
        return
    shape, states = (
        bound.domain(item.plates).shape,
        state_labels(bound, item.type) if item.type.has_states else (),
    )
    if shape is None or item.type.shape or states is None or len(states) > _MOST_STATES:
        return
    texts, room = tuple(map(str, states)), _CAPTION if by_element else _PICTURE
    if states:
        widest = min(max(map(text_width, texts)), _LONGEST_STATE)
        room = complex(_LETTER * widest + _BAR_AND_NUMBER, _ROW * min(len(states), _VISIBLE_STATES) + _FOOT)
    values = tuple(_written(bound, item.type.size, state) for state in states)
    sizes = [bound.program.plates[plate].size for plate in item.plates]
    labels = [state_labels(bound, Type("index", size=size)) or () for size in sizes]
    for place in product(*([*range(min(n - 1, _FIRST_ELEMENTS)), n - 1][:n] for n in shape)):
        if not by_element:
            yield item.name, Card(item.name, name, room, texts, values)
            return
        indices = (_written(bound, size, own[at]) for size, own, at in zip(sizes, labels, place, strict=True))
        element = int(np.ravel_multi_index(place, shape))
        card = Card(item.name, f"{name}[{', '.join(indices)}]", room, texts, values, element)
        yield f"{item.name}[{', '.join(map(str, place))}]", card


def _written(bound: Bound, size: Size | None, state: syntax.State) -> str:
    """A size's label is quoted, since a bare number could also be a position."""
    quoted = size in bound.labels and '"' not in str(state)
    return print_expression(syntax.Text(str(state)) if quoted else state_expression(state))


def contents(cards: Mapping[str, Card], posteriors: Mapping[str, Posterior]) -> dict[str, Any]:
    return {
        node: card.content(posteriors[card.variable])
        for node, card in cards.items()
        if card.variable in posteriors
    }


def constants_of(model: Model) -> list[dict[str, Any]]:
    """The consts and params whose values are a few plain numbers, and with no value the sizes that lack one."""
    declarations = model.program.declarations
    unknown = [name for name in model.program.sizes if name not in model.bound.sizes]
    found = [{"name": name, "value": "", "whole": True} for name in unknown]
    settable = (
        item for item in declarations.values() if item.role in ("const", "param") and not item.implicit
    )
    written = ((item.name, text) for item in settable if (text := _short_value(item)))
    for name, text in islice(written, _MOST_CONSTANTS):
        found.append({"name": name, "value": text, "whole": text.isdigit() and _is_count(model, name, text)})
    return found


def _short_value(item: Declaration) -> str:
    value: Any = getattr(item.statement, "value", None)
    literal = value.operand if isinstance(value, syntax.Unary) else value
    few = isinstance(literal, syntax.Numbers) and literal.values.size < _LONGEST_VALUE
    text = " ".join(print_expression(value).split()) if few or isinstance(literal, syntax.Number) else ""
    return text if len(text) <= _LONGEST_VALUE else ""


def _is_count(model: Model, name: str, digits: str) -> bool:
    """Whether the model refuses a fraction for it."""
    try:
        model.set({name: int(digits) + 0.5})
    except PlatesError:
        return True
    return False


def settings_of(params: Mapping[str, Any]) -> dict[str, str]:
    """Estimates as `--set` takes them, or none if they are too many for a command."""
    if sum(map(np.size, params.values())) > _MOST_ESTIMATES:
        return {}
    return {name: str(np.asarray(value).tolist()) for name, value in params.items()}
