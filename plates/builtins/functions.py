"""The functions of the language. The checker, the evaluator, elimination and `fit` all read these rows.

An implementation is plain numpy. It is also recorded and differentiated, so it needs no derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from plates.builtins.numerics import keep
from plates.record.algebra import inverse
from plates.record.cellwise import gammaln, log_normal_cdf, sigmoid, softplus
from plates.record.log_scale import log_softmax, logsumexp
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

Axes: TypeAlias = tuple[Any, ...]  # their lengths, or for the checker their sizes' names


@frozen
class Function:
    """`apply(array, rank)` acts on the last `rank` axes of an array; `axes` gives those of its result."""

    name: str
    apply: Callable[[Array, int], Any]
    axes: Callable[[Axes], Axes] = lambda axes: axes
    kind: str = "real"  # of its result; "same" if that is one of its argument's cells
    cellwise: bool = False
    linear: bool = False
    whole: bool = False  # it gives integers for integers
    power: float | None = None  # if it raises its argument to one
    moves: bool = False  # each cell of its result is a cell of its argument, or zero
    square: bool = False  # it takes a square matrix or, if it only moves cells, a vector
    reduces: bool = False  # over the first axis
    empty: bool = True  # it is defined for an axis of length zero


@frozen
class Constructor:
    """Makes an array from sizes, each of which it uses for `repeats` axes."""

    name: str
    make: Callable[[tuple[int, ...]], Array]
    kind: str = "real"
    repeats: int = 1


def cellwise(name: str, function: Callable[[Array], Any], **facts: Any) -> Function:
    return Function(name, lambda array, rank: function(array), cellwise=True, **facts)


def reduction(name: str, function: Callable[..., Any], **facts: Any) -> Function:
    """`function(array, axis)`. One whose result is of the "same" kind can also compare several arguments."""
    return Function(
        name, lambda x, rank: function(x, -rank) if rank else x, lambda axes: axes[1:], reduces=True, **facts
    )


def _diag(array: Array, rank: int) -> Any:
    if rank == 1:
        return np.where(np.eye(array.shape[-1], dtype=bool), array[..., None], 0.0)
    return np.diagonal(array, axis1=-2, axis2=-1)


def _lgamma(x: Array) -> Any:
    """The log of |Γ(x)|; below zero, by Euler's reflection."""
    log = gammaln(np.abs(x * 1.0))
    return keep(x >= 0, log, np.log(np.pi / np.abs(x * np.sin(np.pi * (x - np.floor(x))))) - log)


FUNCTIONS: dict[str, Function | Constructor] = {
    row.name: row
    for row in (
        cellwise("exp", np.exp, kind="positive"),
        cellwise("log", np.log),
        cellwise("sqrt", np.sqrt, power=0.5),
        cellwise("abs", np.abs, whole=True),
        cellwise("sigmoid", sigmoid, kind="unit"),
        cellwise("logit", lambda p: np.log(p) - np.log1p(-p)),
        cellwise("tanh", np.tanh),
        cellwise("log1p", np.log1p),
        cellwise("expm1", np.expm1),
        cellwise("softplus", lambda x: softplus(x * 1.0), kind="positive"),
        cellwise("relu", lambda x: np.maximum(x, 0), whole=True),
        cellwise("lgamma", _lgamma),
        cellwise("normal_cdf", lambda x: np.exp(log_normal_cdf(x * 1.0)), kind="unit"),
        cellwise("sin", np.sin),
        cellwise("cos", np.cos),
        cellwise("floor", np.floor, kind="int"),
        reduction("logsumexp", logsumexp, empty=False),
        reduction("sum", np.sum, linear=True, whole=True),
        reduction("prod", lambda x, axis: np.prod(x * 1.0, axis), whole=True),
        reduction("mean", np.mean, linear=True, empty=False),
        reduction("min", np.min, kind="same", empty=False),
        reduction("max", np.max, kind="same", empty=False),
        Constructor("zeros", np.zeros),
        Constructor("ones", np.ones),
        Constructor("eye", lambda shape: np.eye(shape[0]), kind="cov", repeats=2),
        Function("softmax", lambda x, rank: np.exp(log_softmax(x)), kind="simplex"),
        Function(
            "diag",
            _diag,
            lambda axes: axes * 2 if len(axes) == 1 else axes[:1],
            linear=True,
            whole=True,
            moves=True,
            square=True,
        ),
        Function(
            "transpose",
            lambda x, rank: x.mT if rank > 1 else x,
            lambda axes: axes[:-2] + axes[-2:][::-1],
            linear=True,
            whole=True,
            moves=True,
        ),
        Function("inverse", lambda x, rank: inverse(x * 1.0), square=True),
        Function("cumsum", lambda x, rank: np.cumsum(x, -rank) if rank else x, linear=True, whole=True),
    )
}
# Functions that are written in the language itself: their arguments, and their body.
ABBREVIATIONS = {"outer": (("u", "v"), "transpose([u]) @ [v]")}
FUNCTION_NAMES = (*FUNCTIONS, *ABBREVIATIONS)


def is_cellwise(name: str) -> bool:
    return getattr(FUNCTIONS[name], "cellwise", False)
