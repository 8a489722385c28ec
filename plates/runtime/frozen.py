"""Frozen dataclasses that are quick to define and to build.

`dataclass(frozen=True)` compiles six methods for each class, which came to an eighth of a short run. Here only
`__init__` is compiled, and it is mypy that forbids assignment.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

Class = TypeVar("Class", bound=type)


@overload
def frozen(cls: Class, /) -> Class: ...
@overload
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[Class], Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """Instances are equal and hash alike if their fields do, or with `eq=False` only to themselves."""

    def define(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works one out
        dataclass(cls, eq=False, repr=False, kw_only=kw_only)
        for method in [__repr__, *(_comparisons(cls) if eq else ())]:
            if not vars(cls).get(method.__name__):
                setattr(cls, method.__name__, method)
        return cls

    return define(cls) if cls else define


def __repr__(self: Any) -> str:
    shown = (f"{own.name}={getattr(self, own.name)!r}" for own in fields(self) if own.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _comparisons(cls: Any) -> list[Callable[..., Any]]:
    names = [own.name for own in fields(cls) if own.compare]
    compared = attrgetter(*names) if names else lambda _: ()

    def __eq__(self: Any, other: Any) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return self is other or compared(self) == compared(other)

    def __hash__(self: Any) -> int:
        return hash(compared(self))

    return [__eq__, __hash__]
