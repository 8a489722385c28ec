"""One call of `fit`, and its search by climbing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from plates.answers.fit import Fit
from plates.data.bound import Bound
from plates.evaluation.problem import Problem
from plates.fitting.chunk import Reading
from plates.fitting.result.outcome import outcome
from plates.fitting.search import Search
from plates.fitting.settings import Settings
from plates.graph.compile import shared_graph
from plates.methods.targets.binning import with_bins
from plates.runtime.frozen import frozen
from plates.runtime.workers import workers


@frozen
class Job:
    """`model_with` makes the fitted model from values for its params and sizes."""

    bound: Bound
    settings: Settings
    scheduler: Any
    model_with: Callable[[Mapping[str, Any]], Any]

    @property
    def fitted_data(self) -> Bound:
        return self.bound.cases or self.bound

    @property
    def problem(self) -> Problem:
        return Problem(self.bound, shared_graph(self.bound.program))

    @property
    def fitted_problem(self) -> Problem:
        return replace(self, bound=self.fitted_data).problem

    def with_bins(self) -> Job:
        data = with_bins(self.fitted_problem).bound
        return replace(self, bound=replace(self.bound, cases=data) if self.bound.cases else data)

    @contextmanager
    def opened(self, reading: Reading) -> Iterator[Search]:
        """A search that has not begun, with its threads or its cluster."""
        if self.scheduler is None and self.bound.stream is None:
            search = Search(self.fitted_data, self.settings, reading=reading)
            with search.in_memory.threaded():
                yield search
            return
        from plates.fitting.streamed import search_in_pieces

        with workers(self.scheduler) as team:
            yield search_in_pieces(self.bound, self.settings, team, reading)

    def finish(self, search: Search) -> Fit:
        search.run()
        # A cluster may be gone by the time that standard errors are asked for.
        return outcome(search, self.model_with, self.opened if self.scheduler is None else None)

    def searched(self, reading: Reading = "closed") -> Fit:
        with self.opened(reading) as search:
            return self.finish(search)
