"""The fast path for finite unknowns that each belong to one *site*, such as a word, and pick among shares.

Nothing is kept for a site but the rows of a small table that it reads. The states of the last finite variable lie
along a row, as its *lanes*. Each possible combination of the other variables' states is a *line* of the site.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from plates.builtins.families.discrete import Bernoulli, Categorical
from plates.builtins.pairings import CHANCE
from plates.compiler.kernel import ALWAYS
from plates.compiler.machine import LANES, aligned_zeros, padded
from plates.density.held import chunks
from plates.evaluation.branches import branches, log_density, outcome
from plates.evaluation.elements import picks
from plates.evaluation.values import Value
from plates.exact.elimination import require_possible
from plates.exact.factors.factor import Ref, Variable, spread
from plates.exact.lowering.conjugate import as_bernoulli, paired_argument
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Scaled, unknowns
from plates.language.program import Declaration
from plates.methods.variational.ascent.finite.unknowns import FiniteUnknowns
from plates.methods.variational.ascent.kernels import count_states
from plates.methods.variational.ascent.marginals import Intensities, Marginal, Mode, Shares
from plates.methods.variational.ascent.summands import unsuited
from plates.record.node import varies
from plates.runtime.arrays import Array, Generator
from plates.runtime.frozen import frozen
from plates.runtime.numbering import numbered

_MOST_TERMS = 6
_LEAST_LOG = -100.0  # of a share's weight, so that the product of all terms stays a normal number
_CHUNK_CELLS = 2**20


@frozen(eq=False)
class _Reading:
    """A declaration at some sites. Sites of one kind read the same `table`, which is (*states or 1, kinds).

    It holds places among all shares if it has integers, and otherwise logarithms.
    """

    sites: Array
    kinds: Array
    table: Array


class Switches(FiniteUnknowns):
    """Raises `NoExactRoute` if the declarations that read finite unknowns do not suit."""

    def __init__(
        self, lowering: Lowering, declarations: Sequence[Declaration], marginals: Mapping[str, Marginal]
    ) -> None:
        self._choose_among([own for own in lowering.variables.values() if own.finite])
        alike = all(own.count == self._sites and own.known is None for own in self._variables)
        if len(declarations) > _MOST_TERMS or not alike:
            raise unsuited(self._inner.name, "the finite unknowns do not share one plate")
        self._place_shares(marginals)
        self._lay_out([self._term(lowering, declaration) for declaration in declarations])

    def _choose_among(self, variables: list[Variable]) -> None:
        *outer, self._inner = self._variables = variables
        self._sites, self._outer = self._inner.count, tuple(own.size for own in outer)
        self.lanes, self.width = self._inner.size, padded(self._inner.size)

    def _place_shares(self, marginals: Mapping[str, Marginal]) -> None:
        """All shares lie end to end, in `_size` places."""
        self._shares = [own for own in marginals.values() if isinstance(own, Shares | Intensities)]
        ends = np.cumsum([0, *(own.count * own.width for own in self._shares)]).tolist()
        self._spans = {own.variable: slice(*ends[n : n + 2]) for n, own in enumerate(self._shares)}
        self._size = ends[-1]

    # Reading the model.

    def _term(self, lowering: Lowering, declaration: Declaration) -> tuple[Array, Array]:
        """The kind of each site, and a table of (kinds, *states or 1). A site with no instance is of the last kind."""
        frame = lowering.frame(declaration)
        plain = not any(name in declaration.parent_names for name in (own.name for own in self._shares))
        size = max(_CHUNK_CELLS // self._inner.size // math.prod(self._outer), 1024) if plain else frame.count
        parts = (frame.narrow(range(own.start, own.stop)) for own in chunks(frame.count, size))
        read = partial(self._reading, declaration)
        readings = [own for part in parts for _, own in lowering.over(part, read, declaration.name)]
        kinds, tables = np.full(self._sites, -1), list[Array]()
        for own in readings:
            kinds[own.sites] = own.kinds + sum(len(table) for table in tables)
            tables.append(np.moveaxis(own.table, -1, 0))
        if np.count_nonzero(kinds >= 0) < frame.count or len({table.dtype for table in tables}) != 1:
            raise unsuited(declaration.name, "it has several elements for one of the finite unknowns")
        shape = np.broadcast_shapes(*(table.shape[1:] for table in tables))
        nothing = np.full((1, *shape), self._size if tables[0].dtype.kind == "i" else 0.0)
        table = np.concatenate([*(np.broadcast_to(own, (len(own), *shape)) for own in tables), nothing])
        return kinds % len(table), table

    def _reading(self, declaration: Declaration, evaluator: SymbolicEvaluator) -> _Reading:
        name = declaration.name
        if not declaration.distributions or declaration.type.shape:
            raise unsuited(name, "it is no single draw")
        x = evaluator.read(name, evaluator.frame.at)
        found = list(map(as_bernoulli, branches(evaluator, declaration)))
        arrays, owners = list[Array](), list[Variable]()
        if all(type(own) is Value for branch in found for own in (x, *branch.arguments.values())):
            arrays.append(sum((log_density(evaluator, branch, x) for branch in found), np.zeros(1)))
        else:
            for branch in found:
                shares = branch.arguments.get("p")
                if branch.family not in (Categorical(), Bernoulli()) or not isinstance(shares, Scaled):
                    raise unsuited(name, "it is no draw from shares")
                paired_argument(evaluator, branch)
                if len(own := unknowns(shares)) > 1 or (shares.atoms.array < 0).any():
                    raise unsuited(name, "it mixes shares of several kinds")
                owners += own
                mask = np.ones(1, bool) if branch.mask is None else branch.mask
                arrays += [shares.atoms.array - 2 * shares.variables[own[0]], outcome(branch, x)[0], mask]
        refs = list(reversed(evaluator.axes))
        one_site = refs and all(picks.same(own.pick, refs[0].pick) for own in refs)
        if any(map(varies, arrays)) or not one_site:
            raise unsuited(name, "it reads finite unknowns of several elements, or a param")
        arrays = [evaluator.shaped(array) for array in arrays]
        kinds, examples = _kinds(arrays, evaluator.frame.count)
        arrays = [self._in_order(picks.take(array, examples, -1), refs) for array in arrays]
        table = self._places(owners, arrays) if owners else arrays[0]
        sites = picks.as_array(refs[0].pick, evaluator.frame.count)
        return _Reading(sites, kinds, np.broadcast_to(table, (*table.shape[:-1], len(examples))))

    def _in_order(self, array: Array, refs: Sequence[Ref]) -> Array:
        return spread(array, tuple(self._variables.index(ref.variable) for ref in refs), len(self._variables))

    def _places(self, owners: Sequence[Variable], arrays: Sequence[Array]) -> Array:
        """From each branch's atoms, outcomes and mask."""
        places = np.asarray(self._size)
        for variable, codes, x, mask in zip(owners, arrays[::3], arrays[1::3], arrays[2::3], strict=True):
            x = x.astype(np.intp)
            own = codes ^ (1 - x) if variable.prior is CHANCE else (codes >> 1) * variable.size + x
            places = np.where(mask, own + self._spans[variable].start, places)
        return places

    def _lay_out(self, terms: Sequence[tuple[Array, Array]]) -> None:
        """A row has places among the `_values`: the shares, then a one and a zero, then the fixed weights."""
        sites, self._line_states = map(np.concatenate, zip(*self._possible_lines(terms), strict=True))
        self._starts = np.searchsorted(sites, np.arange(self._sites + 1)).astype(np.int64)
        require_possible(0 if np.diff(self._starts).all() else -np.inf)
        states = np.unravel_index(self._line_states, self._outer) if self._outer else ()
        rows, places, fixed, self._offset = [], list[Array](), [np.array([1.0, 0.0])], 0.0
        for kinds, table in terms:
            outer = (state * (n > 1) for state, n in zip(states, table.shape[1:], strict=False))
            own = (kinds[sites], *outer)
            used, row = numbered(np.ravel_multi_index(own, table.shape[:-1]))
            table = table.reshape(-1, table.shape[-1])[used]
            if table.dtype.kind == "f":
                one_line_each = len(sites) == self._sites
                peaks = np.max(table, axis=1) if one_line_each else np.full(len(table), table.max())
                self._offset += float(peaks[row[self._starts[:-1]]].sum())
                first = self._size + sum(map(len, fixed))
                fixed.append(np.exp(table - peaks[:, None]).ravel())
                table = first + np.arange(table.size).reshape(table.shape)
            rows.append(row + sum(map(len, places)))
            places.append(np.full((len(table), self.width), self._size + 1))
            places[-1][:, : self.lanes] = table
        self._rows, self._place_table = np.column_stack(rows).astype(np.int32), np.concatenate(places)
        self.term_rows = np.cumsum([0, *map(len, places)])
        self._values = np.concatenate([np.zeros(self._size), *fixed])
        self._work = aligned_zeros((2 * self.width // LANES * int(np.diff(self._starts).max()), LANES))

    def _possible_lines(self, terms: Sequence[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
        """Sites, and combinations of outer states that no fixed table rules out."""
        lines = math.prod(self._outer)
        fixed = [(kinds, table) for kinds, table in terms if table.dtype.kind == "f"]
        allowed = [(kinds, np.asarray((table > -np.inf).any(axis=-1))) for kinds, table in fixed]
        for part in chunks(self._sites, max(_CHUNK_CELLS // lines, 1)):
            possible = np.ones((part.stop - part.start, *self._outer), bool)
            for kinds, own in allowed:
                possible &= own[kinds[part]]
            sites, states = np.divmod(np.flatnonzero(possible), lines)
            yield sites + part.start, states

    # Passes over the sites.

    def count(self, table: Array, rng: Generator | None = None) -> tuple[Array, float]:
        """The expected counts of each row and lane, or those of one draw, and the log of the total weight."""
        uniforms = rng.random(self._sites) if rng else np.zeros(0)
        counts, self._chosen = aligned_zeros(table.shape), np.zeros(len(uniforms), np.int64)
        by_run = (own.reshape(len(table), -1, LANES) for own in (counts, table))
        arrays = *by_run, self._starts, self._rows, self._work, uniforms, self._chosen
        return counts, count_states(ALWAYS, *arrays, len(self._rows.T), table.shape[1] // LANES, LANES)

    def update(self, mode: Mode) -> None:
        for own in self._shares:
            np.exp(np.maximum(own.moments, _LEAST_LOG).ravel(), out=self._values[self._spans[own.variable]])
        self.table = self._values.take(
            self._place_table, out=aligned_zeros(self._place_table.shape), mode="clip"
        )
        counts, log = self.count(self.table, None if isinstance(mode, str) else mode)
        self.value = log + self._offset
        self.take(counts)

    def take(self, counts: Array) -> None:
        """As what the next messages are made of."""
        self.counts = counts
        self._totals = np.bincount(self._place_table.ravel(), counts.ravel(), self._size)

    def message(self, marginal: Marginal) -> Array | float:
        span = self._spans.get(marginal.variable)
        return 0.0 if span is None else self._totals[span].reshape(marginal.count, -1)

    @property
    def drawn(self) -> dict[str, Array]:  # type: ignore[override]
        lines, lanes = np.divmod(self._chosen, self.width)
        outer = np.unravel_index(self._line_states[lines], self._outer) if self._outer else ()
        return {
            own.name: np.asarray(own.states)[states]
            for own, states in zip(self._variables, (*outer, lanes), strict=True)
        }

    def draws(self, count: int, rng: Generator) -> dict[str, Array]:
        found = [self.drawn for _ in (self.count(self.table, rng) for _ in range(count))]
        return {name: np.stack([own[name] for own in found]) for name in found[0]}

    def chances_in_parts(self, name: str) -> Iterator[Array]:
        number = [own.name for own in self._variables].index(name)
        for part in chunks(self._sites, max(_CHUNK_CELLS * self._sites // self._rows.size // self.width, 1)):
            starts = self._starts[part.start : part.stop + 1]
            lines = slice(starts[0], starts[-1])
            weights = self.table[self._rows[lines], : self.lanes].prod(axis=1)
            if number == len(self._outer):
                found = np.add.reduceat(weights, starts[:-1] - starts[0])
            else:
                found = np.zeros((len(starts) - 1, self._outer[number]))
                states = np.unravel_index(self._line_states[lines], self._outer)[number]
                np.add.at(found, (np.arange(len(found)).repeat(np.diff(starts)), states), weights.sum(axis=1))
            yield found / found.sum(axis=1, keepdims=True)


def _kinds(arrays: Sequence[Array], count: int) -> tuple[Array, Array]:
    """The kind of each instance, where those of one kind agree in all the arrays; and one instance of each kind."""
    kinds = np.zeros(count, np.intp)
    for array in (array.reshape(-1, count) for array in arrays if array.shape[-1] > 1):
        if len(array) > 1 or array.dtype.kind == "f":  # columns are told apart by a random sum of their cells
            array = np.random.default_rng(0).normal(size=(1, len(array))) @ np.maximum(array, -1e4)
        distinct, own = numbered(array[0] if array.dtype.kind == "f" else array[0].astype(np.intp))
        kinds = numbered(kinds * len(distinct) + own)[1]
    examples = np.zeros(kinds.max() + 1, np.intp)
    examples[kinds] = np.arange(count)
    return kinds, examples
