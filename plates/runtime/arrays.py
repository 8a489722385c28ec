"""Type names for arrays, and the limit on their size."""

import math
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from plates import limits
from plates.errors import LimitError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
Indices: TypeAlias = "NDArray[Any]"  # of 64-bit integers, where a compiled kernel must be told
Generator: TypeAlias = "np.random.Generator"
Shape: TypeAlias = tuple[int, ...]
Count = TypeVar("Count", int, float)


# Measured bytes of peak memory for each cell, with the working copies and the summaries of an answer.
ARITHMETIC, ELEMENT, LABELLED, COLUMN = 32, 96, 384, 1024


def within_limit(count: Count, what: str, cell_bytes: int = ELEMENT) -> Count:
    """Refuse, before it is allocated, an array past the stated limit or too large for this machine to work on."""
    if count > limits.array_cells:
        shown = f"{count:,}" if isinstance(count, int) else f"{count:,.0f}"
        raise LimitError(
            f"{what} would have {shown} elements, past the limit of {limits.array_cells:,} "
            "(plates.limits.array_cells)"
        )
    needed = count * cell_bytes
    if needed > limits.memory and needed > _machine_memory() / 2:
        raise LimitError(
            f"{what} would have {count:,.0f} elements and take about {needed / 2**30:.3g} GiB, past the limit "
            "of half this machine's memory; to try all the same, raise --memory or plates.limits.memory"
        )
    return count


def _machine_memory() -> float:
    """The least of the memory installed, a container's limit and the process's own."""
    if sys.platform == "win32":  # which fails an allocation that it cannot back, rather than kill the process
        return math.inf
    import resource

    sizes = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    for path in "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes":
        with suppress(OSError, ValueError), open(path) as file:
            sizes.append(int(file.read()))
    return min(size for size in sizes if size > 0)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """As numpy's, which stops at 32 axes: too few for a model's largest array, with a batch in front."""
    found = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(found) - len(shape)):
            if length != 1:
                if found[axis] not in (1, length):
                    raise ValueError(f"the shapes {shapes} cannot be broadcast together")
                found[axis] = length
    return tuple(found)
