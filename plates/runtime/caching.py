"""Work that is done once for an object, and let go with it."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Work = TypeVar("Work", bound=Callable[..., Any])


def kept(work: Work) -> Work:
    """As `cached_property`, for a function of an object that never changes and of further hashable arguments."""

    @wraps(work)
    def remembering(owner: Any, *arguments: Any) -> Any:
        results, key = vars(owner).setdefault("_kept", {}), (remembering, *arguments)
        if key not in results:
            results.setdefault(key, work(owner, *arguments))  # threads that race get one and the same
        return results[key]

    return cast("Work", remembering)
