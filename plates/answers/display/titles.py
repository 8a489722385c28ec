"""A posterior's name and formula, as its tables and plots are headed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from plates.answers.display.numbers import value_text
from plates.builtins.families import FAMILIES

if TYPE_CHECKING:
    from plates.answers.posterior import Posterior


def title_of(posterior: Posterior, digits: int | None = None) -> str:
    """Such as "theta ~ Beta(9, 5)"; only the name if there is no formula, or one for each element."""
    family = None if posterior.elements.shape else posterior.family
    if family is None or family == "Point":
        return posterior.name
    if family == "Mixture":
        assert posterior.law.formula is not None
        names = dict.fromkeys(part.family.name for part in posterior.law.formula.components)
        return f"{posterior.name} ~ a mixture of {' and '.join(names)}"
    return f"{posterior.name} ~ {call_text(family, posterior.params, digits)}"


def call_text(family: str, arguments: Mapping[str, Any], digits: int | None) -> str:
    texts = {name: value_text(value, digits) for name, value in arguments.items()}
    named = (
        text if family in FAMILIES and FAMILIES[family].conventional else f"{name}={text}"
        for name, text in texts.items()
    )
    return f"{family}({', '.join(named)})"
