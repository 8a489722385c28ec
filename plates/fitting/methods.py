"""The methods of `fit`, and the order in which "auto" tries them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plates.answers.fit import Fit
from plates.data.bound import Bound
from plates.errors import FitError, NoExactRoute
from plates.fitting.chunk import Reading
from plates.fitting.result.outcome import outcome
from plates.fitting.search import Search, Settings
from plates.runtime.workers import workers


@dataclass(frozen=True)
class Job:
    """`model_with` makes the fitted model from values for its params and sizes."""

    bound: Bound
    settings: Settings
    scheduler: Any
    model_with: Callable[[Mapping[str, Any]], Any]


@contextmanager
def _opened(job: Job, reading: Reading) -> Iterator[Search]:
    """A search that has not begun, with its threads or its cluster."""
    if job.scheduler is None and job.bound.stream is None:
        search = Search(job.bound.cases or job.bound, job.settings, reading=reading)
        with search.in_memory.threaded():
            yield search
        return
    from plates.fitting.streamed import search_in_pieces

    with workers(job.scheduler) as team:
        yield search_in_pieces(job.bound, job.settings, team, reading)


def _searched(reading: Reading, job: Job) -> Fit:
    with _opened(job, reading) as search:
        search.run()
        # A cluster may be gone by the time that standard errors are asked for.
        return outcome(search, job.model_with, partial(_opened, job) if job.scheduler is None else None)


_exactly = partial(_searched, "closed")

# A method that does not apply raises `NoExactRoute`, and "auto" then tries the next.
METHODS: dict[str, Callable[[Job], Fit]] = {
    "em": _exactly,
    "alt-opt": _exactly,
    "gradient": _exactly,
    "laplace": partial(_searched, "laplace"),
}


@np.errstate(all="ignore")
def fit(job: Job) -> Fit:
    name = job.settings.method
    if name not in (names := ["auto", *METHODS]):
        raise FitError(f"fit has no method {name!r}; its methods are {', '.join(names)}")
    for method in dict.fromkeys(METHODS.values()) if name == "auto" else [METHODS[name]]:
        try:
            return method(job)
        except NoExactRoute as error:
            blocking, reason = ", ".join(error.variables[:8]) or "the model", str(error)
    others = "Make it a param" if name == "auto" else "Leave the method to fit, make it a param"
    raise FitError(
        f"fit must sum out what is hidden, which {blocking} blocks ({reason}). "
        f"{others}, or make the params random variables and query them"
    )
