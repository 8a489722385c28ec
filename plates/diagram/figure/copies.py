"""The factor graph with some plates expanded: the copies that are drawn, and what each reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import networkx as nx

from plates import limits
from plates.data.bound import Bound
from plates.diagram.figure.subscripts import Subscript, Subscripts
from plates.diagram.figure.windows import FAR, Window, longest, stand_in_sizes
from plates.errors import LimitError
from plates.graph.compile import FactorNode, parents
from plates.language.program import PlateIndex, SizeOf


class Copy(NamedTuple):
    """A declaration at a position in each of its expanded plates.

    A position just outside a window stands for all those beyond it: that copy is drawn as `dots`.
    """

    name: str
    at: tuple[tuple[str, int], ...] = ()
    dots: str | None = None  # the plate along which copies are left out


class Expansion:
    """`reads` maps each drawn copy to the copies it reads, and each of these to whether it is a switch."""

    def __init__(
        self, bound: Bound, graph: nx.Graph, windows: Mapping[str, Window], names: list[str]
    ) -> None:
        self._bound, self._graph, self._windows = bound, graph, windows
        self._sizes = stand_in_sizes(bound, windows)
        self._copies = {name: self._shown_copies(name) for name in names}
        self.reads: dict[Copy, dict[Copy, bool]] = {}
        for name, copies in self._copies.items():
            self.reads |= {copy: self._reads_of(copy) for copy in copies}
            self._continue_beyond_windows(name)
            self._add_unseen_parents(name)
        for read in [read for reads in self.reads.values() for read in reads]:
            self.reads.setdefault(read, {})

    def _plates(self, name: str) -> list[str]:
        return [plate for plate in self._bound.program.declarations[name].plates if plate in self._windows]

    def _length(self, plate: str, outer: Mapping[str, int]) -> int:
        declared = self._bound.program.plates[plate]
        if isinstance(declared.size, int):
            return FAR if self._windows[plate].slices else declared.size
        size = SizeOf(declared.size, tuple(map(PlateIndex, declared.within)))
        length = Subscripts(self._bound, self._sizes, outer).value(size)
        return longest(self._bound, plate) if length is None else int(length)

    def _shown(self, plate: str, outer: Mapping[str, int]) -> range:
        shown = self._windows[plate].shown
        return range(shown.start, min(shown.stop, self._length(plate, outer)))

    def _drawn(self, plate: str, outer: Mapping[str, int]) -> list[int]:
        ends = (end for end in self._windows[plate].ends if end < self._length(plate, outer))
        return sorted([*self._shown(plate, outer), *ends])

    def _shown_copies(self, name: str) -> list[Copy]:
        places: list[dict[str, int]] = [{}]
        for plate in self._plates(name):
            places = [
                {**outer, plate: position} for outer in places for position in self._drawn(plate, outer)
            ]
            if len(places) > limits.diagram_grid_nodes:
                raise LimitError(
                    f"{name} would be drawn more than {limits.diagram_grid_nodes} times "
                    "(plates.limits.diagram_grid_nodes): it is in too many expanded plates"
                )
        return [Copy(name, tuple(place.items())) for place in places]

    def _is_switch(self, reader: str, name: str) -> bool:
        return bool(self._graph.edges[FactorNode(reader), name]["switch"])

    def _references(
        self, name: str, indices: Mapping[str, int]
    ) -> Iterator[tuple[str, dict[str, Subscript]]]:
        """Each drawn declaration that is read at these indices, with its subscripts in expanded plates."""
        declarations = self._bound.program.declarations
        drawn = [parent for parent in parents(self._graph, name) if parent in self._copies]
        definition = declarations[name].distribution or declarations[name].value
        if definition is None or not any(map(self._plates, (name, *drawn))):
            yield from ((parent, {}) for parent in drawn)
            return
        for parent, subscripts in Subscripts(self._bound, self._sizes, indices).reads(definition):
            if parent in drawn:
                named = zip(declarations[parent].plates, subscripts, strict=True)
                yield parent, {plate: subscript for plate, subscript in named if plate in self._windows}

    def _reads_of(self, copy: Copy) -> dict[Copy, bool]:
        return {
            read: self._is_switch(copy.name, parent)
            for parent, subscripts in self._references(copy.name, dict(copy.at))
            for read in self._matching(parent, subscripts)
            if read != copy and self._worth_showing(read, copy)
        }

    def _candidates(self, plate: str, picked: Subscript) -> list[int]:
        """Of a stretch of a chain, as in `x[t-3:t]`, the dots may be a part."""
        if isinstance(picked, int):
            return [picked]
        window = self._windows[plate]
        dots = (window.shown.start - 1, window.shown.stop) if window.chain and picked.stop < FAR else ()
        return [position for position in (*window.shown, *window.ends, *dots) if position in picked]

    def _matching(self, name: str, subscripts: Mapping[str, Subscript]) -> Iterator[Copy]:
        """The shown copies that the subscripts may pick, or the dots that stand for the one they do pick."""
        options = [self._candidates(plate, picked) for plate, picked in subscripts.items()]
        for positions in product(*options):
            at: dict[str, int] = {}
            beyond = []
            for plate, position in zip(subscripts, positions, strict=True):
                if not 0 <= position < self._length(plate, at):
                    break
                shown = self._shown(plate, at)
                drawn = position in shown or position in self._windows[plate].ends
                at[plate] = position if drawn else min(max(position, shown.start - 1), shown.stop)
                beyond += [] if drawn else [plate]
            else:
                if len(beyond) < 2:
                    yield self._dots(name, at, beyond[0]) if beyond else Copy(name, tuple(at.items()))

    def _dots(self, name: str, at: Mapping[str, int], plate: str) -> Copy:
        """Copies that run the same way inside this plate share one set of dots."""
        plates, axis = list(at), self._windows[plate].axis
        inner = [p for p in plates[plates.index(plate) + 1 :] if self._windows[p].axis == axis]
        return Copy(name, tuple({**at, **{p: self._windows[p].middle for p in inner}}.items()), plate)

    def _worth_showing(self, read: Copy, reader: Copy) -> bool:
        """From a chain's dots, an edge goes to the nearest slice, or to the middle one for a long lag."""
        if read.dots is None or read.dots not in dict(reader.at) or not self._windows[read.dots].slices:
            return True
        position, step = dict(reader.at)[read.dots], self._windows[read.dots].step
        lags = self._graph.edges[FactorNode(reader.name), read.name]["lags"]
        long_lag = not lags or any(abs(lag) > 2 for _, lag in lags)
        nearest = abs(step(position) - step(dict(read.at)[read.dots])) == 1
        potential = reader.name not in self._graph
        return potential or nearest or (long_lag and position == self._windows[read.dots].middle)

    def _continue_beyond_windows(self, name: str) -> None:
        """Dots after each run of copies shown, with the edges by which a chain goes on into them."""
        for copy, plate in product(self._copies[name], self._plates(name)):
            at, window = dict(copy.at), self._windows[plate]
            last, first = at[plate], window.slices and at[plate] == 0
            if not first and (last != window.shown[-1] or window.shown.stop >= self._length(plate, at)):
                continue
            reads: dict[Copy, bool] = {}
            for parent, subscripts in self._references(name, {**at, plate: last + 1}):
                picked = subscripts.get(plate)
                if isinstance(picked, range) and picked.stop < FAR and last in picked:
                    picked = subscripts[plate] = last
                if window.chain and picked in (last, last + 1):
                    reads |= dict.fromkeys(self._matching(parent, subscripts), self._is_switch(name, parent))
            shown = {read: switch for read, switch in reads.items() if read.dots is None}
            dots = self._dots(name, {**at, plate: window.shown.start - 1 if first else last + 1}, plate)
            if name not in self._graph:  # a potential has no dots: its variables join their own
                if shown:
                    self.reads[dots] = reads
            elif shown or not window.slices or window.ends:
                self.reads.setdefault(dots, {}).update(shown)

    def _add_unseen_parents(self, name: str) -> None:
        """What no shown copy reads, such as a chain's first distribution, points into the dots."""
        copies = self._copies[name]
        seen = {read.name for copy in copies for read in self.reads[copy]}
        chains = [plate for plate in self._plates(name) if self._windows[plate].slices]
        for parent in parents(self._graph, name):
            if parent in seen or parent not in self._copies or not chains:
                continue
            middle, plate = copies[len(copies) // 2], chains[-1]
            at_start = any(read == parent for read, _ in self._references(name, {plate: 0}))
            shown = self._windows[plate].shown
            beyond = shown.start - 1 if at_start else shown.stop
            dots = self._dots(name, {**dict(middle.at), plate: beyond}, plate)
            source = self._copies[parent][len(self._copies[parent]) // 2]
            if plate in dict(source.at):
                source = self._dots(parent, {**dict(source.at), plate: beyond}, plate)
            reader = dots if name in self._graph else middle
            if source != reader:
                self.reads.setdefault(reader, {})[source] = self._is_switch(name, parent)
