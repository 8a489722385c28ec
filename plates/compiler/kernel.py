"""Loops that numpy cannot express: interpreted until that has cost about as much as compiling them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Size: TypeAlias = int  # an argument for each value of which a kernel is compiled anew

_BREAK_EVEN = 100_000  # inner operations
ALWAYS = _BREAK_EVEN  # as the operations of a call that must be compiled


def lanes(size: int) -> list[slice]:
    """The cells of a vector, as many at a time as can be."""
    return [slice(size)] if size else []


class Kernel:
    """A function in the language of `shaped`, called as `kernel(operations, *arguments)` with contiguous arrays.

    Whether a call is compiled depends on earlier ones, and a sampler would magnify any difference. Both ways give the
    same bits if the function takes `exp` and `log` from `libm` and uses no `np.sum`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._compiled = function, dict[object, Callable[..., Any]]()
        self._sizes = [kind == "Size" for kind in function.__annotations__.values()]
        self._interpreted: Counter[object] = Counter()

    def __call__(self, operations: float, *arguments: Any) -> Any:
        key = tuple(
            (value.dtype, value.ndim) if isinstance(value, np.ndarray) else size and value
            for value, size in zip(arguments, self._sizes, strict=False)
        )
        if key not in self._compiled:
            self._interpreted[key] += int(operations)
            if self._interpreted[key] < _BREAK_EVEN:
                return self._function(*arguments)
            from plates.compiler.shaped import CompiledKernel

            self._compiled.setdefault(key, CompiledKernel(self._function, arguments))
        return self._compiled[key](*arguments)
