"""Exact answers for finite models without plates. Variables and their states are numbers."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np

from plates import limits
from plates.errors import LimitError, QueryError
from plates.exact.network import forward_sample
from plates.exact.network.ancestral import TableSampler
from plates.exact.network.marginals import MarginalsQuery, point_mass
from plates.exact.network.query import Evidence, NetworkQuery, impossible
from plates.exact.network.rows import BLANK, RowsQuery, impossible_row
from plates.exact.network.structure import Potential, ReducedNetwork, ScaledTable
from plates.exact.tables.ordering import Scope
from plates.exact.tables.passes import state_type
from plates.runtime.arrays import Array
from plates.runtime.cache import Cache

_CACHED = 128  # plans kept for each network
_CACHED_VARIABLES = 200_000  # fewer are kept of a large network, as a plan grows with it
_FEWEST_CACHED = 8
_DRAWS_AT_ONCE = 2**17
_PREPARING = 30  # cells that could be multiplied while one of a table is made ready for drawing
LEAST_ENTRY = 1e-100

T = TypeVar("T")


class Network:
    """A product of conditional tables and factors.

    `evidence` maps variables to states, and `extra` holds further factors for one question, such as
    soft evidence. All but `log_sum` raise `ImpossibleEvidence` when together they have probability zero.
    """

    def __init__(self, names: Sequence[str], sizes: Sequence[int], potentials: Sequence[Potential]) -> None:
        self.names, self.sizes, self.potentials = names, sizes, potentials
        self._cache: Cache[Any] = Cache(_CACHED, _CACHED_VARIABLES)
        self._sample: forward_sample.ForwardSample | None = None
        self._checked_cells = 0.0  # the work of queries that had to check their evidence to be possible

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.names, self.sizes, self.potentials)

    @cached_property
    def _structure(self) -> ReducedNetwork:
        return ReducedNetwork(self.names, self.sizes, self.potentials)

    @cached_property
    def _samplers(self) -> dict[int, TableSampler]:
        return {child: TableSampler(table.plain) for child, table in self._structure.conditional.items()}

    @cached_property
    def _drawing_cells(self) -> int:
        """What a forward sample costs, with the preparing of its tables."""
        return forward_sample.DRAWS * len(self.sizes) + _PREPARING * sum(
            p.values.size for p in self.potentials
        )

    def _cached(self, question: tuple[Any, ...], make: Callable[[], T]) -> T:
        key = question, limits.memory, limits.work
        found: T | None = self._cache.get(key)
        if found is None:
            found = make()
            self._cache.put(key, found, min(len(self.sizes), _CACHED_VARIABLES // _FEWEST_CACHED))
        return found

    def _tables(self, extra: Sequence[Potential]) -> tuple[list[ScaledTable], tuple[Scope, ...]]:
        if not extra:
            return [], ()
        tables = [ScaledTable(potential._replace(child=None), self.sizes) for potential in extra]
        return tables, tuple([table.scope for table in tables])

    def keeping(
        self, targets: Sequence[int], evidence: Evidence, extra: Sequence[Potential]
    ) -> tuple[Evidence, Sequence[Potential]]:
        """The evidence and factors, with observed targets as factors so that they keep their axes."""
        if evidence.keys().isdisjoint(targets):
            return evidence, extra
        masses = [Potential((v,), point_mass(self.sizes[v], evidence[v])) for v in targets if v in evidence]
        return {v: state for v, state in evidence.items() if v not in targets}, [*extra, *masses]

    def axes(self, targets: Sequence[int]) -> Scope:
        """The targets with more than one state. None may be asked for twice."""
        if len(set(targets)) < len(targets):
            repeated = next(variable for variable in targets if targets.count(variable) > 1)
            raise QueryError(f"{self.names[repeated]} is asked for twice; name each variable once")
        return tuple([variable for variable in targets if self.sizes[variable] > 1])

    def joint(self, targets: Sequence[int], evidence: Evidence, extra: Sequence[Potential] = ()) -> Array:
        """The posterior, with an axis for each target."""
        observed, extra = self.keeping(targets, evidence, extra)
        tables, scopes = self._tables(extra)

        def make() -> tuple[list[ScaledTable], list[ScaledTable], set[int], dict[bool, NetworkQuery]]:
            needed, doubtful = self._structure.requisite(targets, observed, scopes)
            return needed, doubtful, {v for table in doubtful for v in table.scope if v in observed}, {}

        needed, doubtful, watched, queries = self._cached(
            ("joint", tuple(targets), frozenset(observed), scopes), make
        )
        checking = bool(doubtful) and not (self._sample and self._sample.contains(watched, observed))
        if checking not in queries:
            queries[checking] = NetworkQuery(
                self._structure, needed + doubtful * checking, observed, scopes, self.axes(targets)
            )
        posterior = queries[checking].posterior(observed, tables)
        if checking and not self._sample and not self._structure.factors:
            self._checked_cells += queries[checking].plan.work
            if self._checked_cells > self._drawing_cells:
                self._sample = forward_sample.ForwardSample(
                    self.sample(forward_sample.DRAWS, {}, (), np.random.default_rng(0))
                )
        if posterior is None:
            raise impossible(self.names, evidence)
        if posterior.ndim < len(targets):
            return posterior.reshape([self.sizes[variable] for variable in targets])
        return posterior

    def marginals(
        self, evidence: Evidence, extra: Sequence[Potential] = (), beside: Scope = ()
    ) -> list[Array]:
        """The posterior of each variable, jointly with the one that `beside` may hold, whose axis is last."""
        evidence, extra = self.keeping(beside, evidence, extra)
        tables, scopes = self._tables(extra)
        observed = frozenset(evidence)
        marginals = self._cached(
            ("marginals", observed, scopes, beside),
            lambda: MarginalsQuery(self._structure, observed, scopes, beside),
        )
        return marginals(evidence, tables)

    def _total(
        self, also: Sequence[int], evidence: Evidence, scopes: Sequence[Scope], **options: Any
    ) -> NetworkQuery:
        """The query that eliminates every variable which matters to the evidence, the factors or `also`."""

        def make() -> NetworkQuery:
            tables = self._structure.unbarren([*also, *sorted(evidence)], scopes)
            return NetworkQuery(self._structure, tables, evidence, scopes, (), **options)

        return self._cached(("total", frozenset(evidence), scopes, *options.items()), make)

    def log_sum(self, evidence: Evidence, extra: Sequence[Potential] = ()) -> float:
        """The logarithm of the sum, over the unobserved variables, of the product of all tables."""
        tables, scopes = self._tables(extra)
        return self._total((), evidence, scopes).forward(evidence, tables)[1]

    def table_weights(self, evidence: Evidence, extra: Sequence[Potential]) -> tuple[float, dict[int, Array]]:
        """The `log_sum`, and the posterior weight of each entry of the conditional tables that take part in it."""
        tables, scopes = self._tables(extra)
        log, weights = self._total((), evidence, scopes, retain=True, runs=2).table_weights(evidence, tables)
        shapes = {own.child: own.values.shape for own in self.potentials}
        return log, {child: own.reshape(shapes[child]) for child, own in weights.items()}

    @cached_property
    def without_zeros(self) -> "Network":
        """With no conditional probability below `LEAST_ENTRY`, so that each has a weight to give its derivative."""
        raised = [
            own._replace(
                values=np.maximum(np.exp(own.values) if own.log else own.values, LEAST_ENTRY), log=False
            )
            if own.child is not None
            else own
            for own in self.potentials
        ]
        return Network(self.names, self.sizes, raised)

    def best(
        self, targets: Sequence[int] | None, evidence: Evidence, extra: Sequence[Potential] = ()
    ) -> tuple[dict[int, int], float]:
        """The most probable states of the targets with the rest summed out, and the logarithm of that sum.

        None stands for every unobserved variable. An observed target has its observed state.
        """
        if targets is None:
            targets = [variable for variable in range(len(self.sizes)) if variable not in evidence]
        tables, scopes = self._tables(extra)
        free = frozenset(v for v in targets if v not in evidence and self.sizes[v] > 1)
        query = self._total(
            sorted(free), evidence, scopes, maximise=free, singly=True, retain=True, logs=True, runs=2
        )
        states, log_best = query.best(evidence, tables)
        if log_best == -np.inf:
            raise impossible(self.names, evidence)
        return {v: states[v] if v in free else evidence.get(v, 0) for v in targets}, log_best

    def sample(
        self, n: int, evidence: Evidence, extra: Sequence[Potential], rng: np.random.Generator
    ) -> list[Array]:
        """A column of `n` independent posterior draws for each variable."""
        structure = self._structure
        if n > limits.array_cells or n * len(self.sizes) > 8 * limits.array_cells:  # a draw is about a byte
            raise LimitError(
                f"{n:,} draws of {len(self.sizes):,} variables are past plates.limits.array_cells; "
                "draw fewer at once"
            )
        columns = {v: np.zeros(n, np.int8) for v, size in enumerate(self.sizes) if size == 1}
        columns.update({v: np.full(n, state, state_type(self.sizes[v])) for v, state in evidence.items()})
        done = None
        if evidence or extra or structure.factors:
            tables, scopes = self._tables(extra)
            done, log_total = self._total((), evidence, scopes, singly=True, retain=True).forward(
                evidence, tables
            )
            if log_total == -np.inf:
                raise impossible(self.names, evidence)
        chunks = []
        for start in range(0, max(n, 1), _DRAWS_AT_ONCE):
            count = min(_DRAWS_AT_ONCE, n - start)
            drawn = {variable: column[:count] for variable, column in columns.items()}
            if done is not None:
                drawn.update(done.choose({}, (count,), rng))
            for variable in structure.parents_first:
                if variable not in drawn:
                    parents = [drawn[parent] for parent in structure.conditional[variable].scope[:-1]]
                    drawn[variable] = self._samplers[variable](parents, count, rng)
            chunks.append(drawn)
        if len(chunks) == 1:
            return [chunks[0][variable] for variable in range(len(self.sizes))]
        return [
            np.concatenate([chunk.pop(variable) for chunk in chunks]) for variable in range(len(self.sizes))
        ]

    def joint_rows(
        self,
        targets: int | Sequence[int],
        rows: Mapping[int, Array],
        evidence: Evidence,
        extra: Sequence[Potential] = (),
        count: int | None = None,
    ) -> Array:
        """The posterior (rows, *target sizes) for each row of states, in which -1 is a blank.

        A target's own column is ignored. `count` is needed only if there are no columns.
        """
        targets = (targets,) if isinstance(targets, int) else tuple(targets)
        count = len(next(iter(rows.values()))) if count is None else count
        shape = (count, *[self.sizes[variable] for variable in targets])
        if not count:
            return np.empty(shape)
        if prod(shape) > limits.array_cells:
            raise LimitError(
                f"the predictions would have {prod(shape):,} cells, past plates.limits.array_cells; "
                "predict fewer rows or fewer variables at once"
            )
        columns = {v: column for v, column in rows.items() if v not in targets and self.sizes[v] > 1}
        for variable in evidence.keys() & columns.keys():
            column = columns.pop(variable)
            if (contradicts := (column != BLANK) & (column != evidence[variable])).any():
                raise impossible_row(contradicts)
        observed, extra = self.keeping(targets, evidence, extra)
        tables, scopes = self._tables(extra)
        blanks = {variable: np.count_nonzero(column == BLANK) for variable, column in columns.items()}
        full = frozenset([variable for variable in columns if not blanks[variable]])
        partial = tuple([variable for variable in columns if 0 < blanks[variable] < count])
        query = self._cached(
            ("rows", targets, frozenset(observed), scopes, full, partial, count.bit_length()),
            lambda: RowsQuery(self._structure, self.axes(targets), observed, scopes, full, partial, count),
        )
        return query.posteriors(columns, observed, tables, count).reshape(shape)

    def intervened(self, settings: Evidence) -> "Network":
        """The network in which these variables are set, whatever their parents."""

        def make() -> Network:
            for potential in self.potentials:
                if potential.child is None and (touched := settings.keys() & potential.scope):
                    name = self.names[min(touched)]
                    raise QueryError(f"do({name} = …) has no meaning, because a factor touches {name}")
            kept = [potential for potential in self.potentials if potential.child not in settings]
            masses = [Potential((v,), point_mass(self.sizes[v], state), v) for v, state in settings.items()]
            return Network(self.names, self.sizes, kept + masses)

        return self._cached(("do", frozenset(settings.items())), make)
