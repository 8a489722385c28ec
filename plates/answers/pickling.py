"""Answers work out their tables and labels only when asked, so pickling one must ask first."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any


def settled(work: Callable[[], Any]) -> Callable[[], Any]:
    """The same function, holding its result and not the model that it came from."""
    return partial(copy, work())
