"""A bound model and all that queries derive from it once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

from plates.data.binding.new_rows import CaseReader
from plates.data.bound import Bound
from plates.errors import QueryError
from plates.evaluation.problem import Problem
from plates.graph.compile import shared_graph
from plates.language.checking.questions import check_query
from plates.language.parsing.parser import parse_query
from plates.language.program import Evidence, Program, Question
from plates.language.syntax import Name, Query
from plates.methods.exact.network_tables import NetworkTables, network_tables
from plates.methods.targets.evidence import describe_given, given_items, pose, without_data
from plates.runtime.caching import kept

if TYPE_CHECKING:
    import networkx as nx

_REMEMBERED_PROBLEMS = 16


@kept
def _questions(program: Program) -> Callable[[str], Question]:
    """Checked queries depend on no data, so all the models of one program share them."""

    def question(text: str) -> Question:
        return check_query(
            program, Query("P", (Name(text),)) if text in program.declarations else parse_query(text)
        )

    return lru_cache(maxsize=1024)(question)


class CompiledModel:
    """A model with its data. It remembers its checked queries, its tables and its latest problems."""

    def __init__(self, bound: Bound) -> None:
        self.bound, self.program = bound, bound.program
        self.question = _questions(bound.program)
        self._source: tuple[CompiledModel, Mapping[str, int]] | None = None

    @cached_property
    def _posed(self) -> Callable[[tuple[Evidence, ...]], Problem]:
        return lru_cache(_REMEMBERED_PROBLEMS)(partial(pose, self.bound, self.graph))

    @cached_property
    def _unconditioned(self) -> Problem:
        return pose(self.bound, self.graph, ())

    @cached_property
    def graph(self) -> nx.Graph:
        return shared_graph(self.program)

    @cached_property
    def prior(self) -> CompiledModel:
        """The same model with nothing observed."""
        bound = without_data(self.bound)
        return self if bound is self.bound else CompiledModel(bound)

    @cached_property
    def tables(self) -> NetworkTables | None:
        """The model as plain tables, if it has no plates and only finite variables."""
        if self.program.plates:
            return None
        if self._source:
            model, positions = self._source
            return model.tables and model.tables.with_states(self.bound, positions)
        return network_tables(self.bound, lambda: Problem(without_data(self.bound), self.graph))

    @cached_property
    def case_reader(self) -> CaseReader:
        return CaseReader(self.program)

    def with_bound(self, bound: Bound) -> CompiledModel:
        """The same model with more rows."""
        return CompiledModel(bound)

    def with_states(self, bound: Bound, positions: Mapping[str, int]) -> CompiledModel:
        """The same model with more variables observed. It shares the tables, and so their plans."""
        model, (source, earlier) = CompiledModel(bound), self._source or (self, {})
        model._source = source, {**earlier, **positions}
        return model

    def all_cases(self) -> CompiledModel:
        """A model without plates, repeated for each row of its data if it has several."""
        return self if self.bound.cases is None else CompiledModel(self.bound.cases)

    def evidence(self, given: Mapping[str, Any] | None) -> tuple[Evidence, ...]:
        if not given:
            return ()
        return check_query(self.program, Query("P", (), given_items(self.bound, given))).given

    def problem(self, given: Sequence[Evidence] = ()) -> Problem:
        """The same object for the same evidence, so that approximations can keep their work with it."""
        self.require_one_case()
        return self._posed(tuple(given)) if given else self._unconditioned

    def require_one_case(self) -> None:
        if self.bound.cases is not None:
            raise QueryError(
                "the data has several rows, but a model without plates describes one case: "
                "use predict to answer for each row, or fit to learn from them"
            )

    def describe(self, given: Sequence[Evidence]) -> Callable[[], str]:
        return lambda: describe_given(self.bound, [item.text for item in given])
