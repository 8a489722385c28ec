"""Loops that numpy cannot express: interpreted while that is cheaper than loading numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

# Interpreting this many inner operations takes about as long as loading numba and a cached kernel.
_BREAK_EVEN = 1_500_000


_WORTH_FIXING = 10_000_000  # operations in one call


def fixed(size: int, operations: float) -> tuple[int, ...]:
    """A small size as a tuple of that length, which a kernel reads as `len(fixed) or <the size at run time>`.

    A tuple's length is part of its type, so the kernel is compiled for this size with its inner loops
    unrolled. That pays only for much work; otherwise the tuple is empty.
    """
    return (0,) * size if size <= 16 and operations >= _WORTH_FIXING else ()


class Kernel:
    """A self-contained function of arrays and numbers, called as `kernel(operations, *arguments)`."""

    _interpreted = 0.0  # shared, as all kernels share the cost of importing numba

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Callable[..., Any] | None = None

    def pays(self, operations: float) -> bool:
        """Whether to run compiled, now that going without would cost this many more operations."""
        Kernel._interpreted += operations
        return self._compiled is not None or Kernel._interpreted >= _BREAK_EVEN

    def __call__(self, operations: float, *arguments: Any) -> Any:
        if self._compiled is None:
            if not self.pays(operations):
                return self._function(*arguments)
            import numba

            # Reordering sums lets loops vectorise; infinities and NaN keep their meaning.
            compile_ = partial(numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
            try:
                self._compiled = compile_(self._function, cache=True)
            except RuntimeError:  # numba found no folder that it may write its cache to
                self._compiled = compile_(self._function)
        return self._compiled(*arguments)
