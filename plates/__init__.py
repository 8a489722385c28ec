"""Probabilistic programming in plate notation: write the story, see the diagram, query the posterior."""

import importlib
from typing import TYPE_CHECKING, Any

from plates import limits
from plates.errors import PlatesError

if TYPE_CHECKING:
    from plates.answers.posterior import Posterior
    from plates.model import Model, compare, learn, load, parse

__all__ = ["Model", "PlatesError", "Posterior", "compare", "learn", "limits", "load", "parse"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """The interface loads at first use, so that `plates --help` need not wait for numpy."""
    if name not in __all__:
        raise AttributeError(f"module 'plates' has no attribute {name!r}")
    found = getattr(
        importlib.import_module("plates.answers.posterior" if name == "Posterior" else "plates.model"), name
    )
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(ipython: Any) -> None:
    """`%load_ext plates` adds the `%%plate` cell magic."""
    from plates.shell.notebook import register

    register(ipython)
