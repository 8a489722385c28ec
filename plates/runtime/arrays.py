"""Type names for arrays, and the limit on their size."""

from typing import TYPE_CHECKING, Any, TypeAlias

from plates import limits
from plates.errors import LimitError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
Generator: TypeAlias = "np.random.Generator"
Shape: TypeAlias = tuple[int, ...]


def within_limit(count: int, what: str) -> int:
    if count > limits.array_cells:
        raise LimitError(
            f"{what} has {count:,} elements, past the limit of {limits.array_cells:,} (plates.limits.array_cells)"
        )
    return count
