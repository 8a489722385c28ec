"""Type names for arrays."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
Namespace: TypeAlias = Any  # `numpy` or `jax.numpy`
Generator: TypeAlias = "np.random.Generator"
Shape: TypeAlias = tuple[int, ...]
