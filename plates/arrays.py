"""Type names for arrays."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
Namespace: TypeAlias = Any  # `numpy` or `jax.numpy`
