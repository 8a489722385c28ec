"""Loops that numpy cannot express: interpreted while that is cheaper than loading numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

# Interpreting this many inner operations takes about as long as loading numba and a cached kernel.
_BREAK_EVEN = 1_500_000


class Kernel:
    """A self-contained function of arrays and numbers, called as `kernel(operations, *arguments)`."""

    _interpreted = 0.0  # shared, as all kernels share the cost of importing numba

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, operations: float, *arguments: Any) -> Any:
        if self._compiled is None:
            Kernel._interpreted += operations
            if Kernel._interpreted < _BREAK_EVEN:
                return self._function(*arguments)
            import numba

            # Reordering sums lets loops vectorise; infinities and NaN keep their meaning.
            compile_ = partial(numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
            try:
                self._compiled = compile_(self._function, cache=True)
            except RuntimeError:  # numba found no folder that it may write its cache to
                self._compiled = compile_(self._function)
        return self._compiled(*arguments)
