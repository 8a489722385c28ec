"""From a call such as `Truncated(Normal(0, sd=1), low=0)` to its family, and its arguments in the family's order."""

from __future__ import annotations

from collections.abc import Mapping

from plates.builtins.families import FAMILIES, Family
from plates.builtins.families.flat import Flat
from plates.builtins.families.restricted import (
    ENDS,
    FLAGS,
    RESTRICTIONS,
    Censored,
    CensoredByFlag,
    Restricted,
    Truncated,
)
from plates.builtins.supports import REAL, SUPPORTS
from plates.language.diagnostics import Fault, counted, listing, suggestion
from plates.language.printer import describe
from plates.language.program import Type
from plates.language.syntax import Call, Expression, ListOf, Numbers

Arguments = list[tuple[str, Expression]]  # each under the keyword that was used

_OTHER_NAMES = {
    "Gaussian": "Normal",
    "MultivariateNormal": "MvNormal",
    "N": "Normal",
    "Cat": "Categorical",
    "TruncatedNormal": "Truncated",
}
_FORMS = {
    "Truncated": "write Truncated(D, low=a, high=b), with either bound or both",
    "Censored": "write Censored(D, low=a, high=b) for limits, or Censored(D, right=c) for a flag on each value",
}


def resolve_family(node: Call, declared: Type | None) -> tuple[Family, Arguments]:
    if node.name in RESTRICTIONS:
        return _restricted(node, declared)
    family = FAMILIES.get("Categorical" if node.name == "Multinoulli" else node.name)
    if family is None:
        near = suggestion(_OTHER_NAMES.get(node.name, node.name), [*FAMILIES, *RESTRICTIONS, "table"])
        hint = near or "for a figure, p(…) stands for any distribution"
        raise Fault(node, f"there is no distribution '{node.name}'", hint)
    if isinstance(family, Flat):
        if declared and declared.discrete:
            hint = "for equal chances, write DiscreteUniform(low, high) or list them"
            raise Fault(node, "Flat() is for continuous types", hint)
        family = Flat(SUPPORTS[declared.kind] if declared else REAL)
    family = family.for_keywords(dict(node.keywords))
    slots = {name: n for n, own in enumerate(family.parameters) for name in (own.name, *own.alternatives)}
    bound = _bound(node, [own.name for own in family.parameters], slots, signature(family))
    if missing := [own.name for slot, own in enumerate(family.parameters) if slot not in bound]:
        raise Fault(node, f"{family.name} lacks {listing(missing)}", signature(family))
    return family, [bound[slot] for slot in sorted(bound)]


def signature(family: Family) -> str:
    if isinstance(family, Restricted):
        return _FORMS[family.word].replace("(D,", f"({family.base.name}(…),")
    others = [f"{other}=" for parameter in family.parameters for other in parameter.alternatives]
    text = f"write {family.name}({', '.join(parameter.name for parameter in family.parameters)})"
    return f"{text}, or name the last with {' or '.join(others)}" if others else text


def _bound(
    node: Call, names: list[str], slots: Mapping[str, int], hint: str
) -> dict[int, tuple[str, Expression]]:
    """By slot. `names` are those that may go unnamed."""
    if len(node.arguments) > len(names):
        raise Fault(
            node, f"{node.name} takes {counted(len(names), 'argument')}, not {len(node.arguments)}", hint
        )
    bound = {slot: (names[slot], argument) for slot, argument in enumerate(node.arguments)}
    for keyword, argument in node.keywords:
        if keyword not in slots:
            raise Fault(argument, f"{node.name} has no argument '{keyword}'", hint)
        if slots[keyword] in bound:
            message = f"{node.name} is given both {bound[slots[keyword]][0]} and {keyword}"
            raise Fault(argument, message, "keep one of them")
        bound[slots[keyword]] = keyword, argument
    return bound


def _restricted(node: Call, declared: Type | None) -> tuple[Family, Arguments]:
    word, hint = node.name, _FORMS[node.name]
    sides = (*ENDS, *(FLAGS if word == "Censored" else ()))
    bound = _bound(node, ["a distribution", *ENDS], {side: n for n, side in enumerate(sides, 1)}, hint)
    inner = bound.pop(0, ("", node))[1]
    own = dict(bound[slot] for slot in sorted(bound))
    if inner is node or not own:
        raise Fault(node, f"{word} needs a distribution and a bound", hint)
    if own.keys() & ENDS and own.keys() & FLAGS:
        raise Fault(node, "Censored takes limits or flags, not both", hint)
    inner = Call("Categorical", (inner,), span=inner.span) if isinstance(inner, Numbers | ListOf) else inner
    if not isinstance(inner, Call):
        raise Fault(inner, f"{describe(inner)} is not a distribution", hint)
    base, arguments = resolve_family(inner, declared and Type("real") if inner.name == "Flat" else declared)
    if base.rank:
        raise Fault(inner, f"{word} is for distributions of one number, and {base.name} draws an array")
    if isinstance(base, Censored | CensoredByFlag):
        raise Fault(inner, f"a censored distribution cannot be inside {word}", "put Censored outermost")
    if word == "Censored" and not base.proper:
        raise Fault(
            inner, "Flat() gives no probability to what lies beyond a bound, so it cannot be censored"
        )
    if base.kind == "index" and declared and declared.states != tuple(range(len(declared.states))):
        raise Fault(node, f"{word} needs states that are 0, 1, … in order, since its bounds are numbers")
    made = Truncated if word == "Truncated" else Censored if own.keys() & ENDS else CensoredByFlag
    family = made(base, list(own))
    added = zip(family.parameters[len(arguments) :], own.values(), strict=True)
    return family, [*arguments, *((parameter.name, written) for parameter, written in added)]
