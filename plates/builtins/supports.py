"""The sets that arguments must lie in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from plates.builtins.numerics import is_count, is_definite, is_whole
from plates.runtime.arrays import Array

SUM_TOLERANCE = 1e-3 + 1e-12  # probabilities this near to summing to 1 are renormalised

Fault: TypeAlias = "tuple[Array, str]"  # where, and why

_CELLS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "real": (np.isfinite, "a finite number"),
    "positive": (lambda x: (x > 0) & (x < np.inf), "positive and finite"),
    "nonnegative": (lambda x: (x >= 0) & (x < np.inf), "finite and at least 0"),
    "unit": (lambda x: (x >= 0) & (x <= 1), "between 0 and 1"),
    "count": (lambda x: is_count(np, x), "a whole number, at least 0"),
    "int": (lambda x: is_whole(np, x), "a whole number"),
    "simplex": (lambda x: x >= 0, "at least 0"),
    "cov": (np.isfinite, "a finite number"),
}


def require(valid: Array, rule: str, shown: Array | None = None) -> Iterator[Fault]:
    """A fault if `valid` fails anywhere; the first offender among `shown` completes the message."""
    if not valid.all():
        invalid = np.asarray(~valid)
        if shown is not None:
            rule += f", not {np.broadcast_to(shown, invalid.shape)[invalid][0]:.10g}"
        yield invalid, rule


def support_faults(name: str, value: Array, support: str, rank: int) -> Iterator[Fault]:
    """The ways in which an argument leaves its support, with masks over its leading axes."""
    test, wanted = _CELLS[support]
    subject = f"each entry of {name}" if rank else name
    for invalid, reason in require(test(value), f"{subject} must be {wanted}", value):
        yield np.asarray(invalid.any(axis=tuple(range(-min(rank, invalid.ndim), 0)))), reason
    if support == "simplex":
        total = value.sum(axis=-1)
        yield from require(np.abs(total - 1) <= SUM_TOLERANCE, f"{name} must sum to 1", total)
    elif support == "cov":
        if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
            yield np.ones(value.shape[:-2], dtype=bool), f"{name} must be a square matrix"
        else:
            yield from require(is_definite(np, value), f"{name} must be symmetric and positive definite")
