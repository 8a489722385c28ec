"""The approximating distribution, as a function of its numbers and of noise (Kingma and Welling, 2014).

Written guides are drawn first. The other sampled unknowns share an automatic guide, which is Gaussian in their free
coordinates (Kucukelbir and others, 2017). Everything here runs on plain arrays and on recorded ones.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from plates.builtins.families.family import Family
from plates.builtins.numerics import LOG_TWO_PI
from plates.builtins.supports import POSITIVE
from plates.density.density import Density
from plates.density.held import Held, State, data_with_gaps
from plates.density.layout import Layout, cell_by_cell
from plates.errors import LimitError, QueryError
from plates.evaluation.environment import Environment
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.exact.ancestral import draw_forward
from plates.graph.compile import compile_graph
from plates.language.checking.guides import guide_program
from plates.language.program import Declaration
from plates.record.algebra import cholesky
from plates.record.node import Operand
from plates.runtime.arrays import Array, Generator

_FULL_RANK = 60  # free numbers, up to which they are all correlated unless the model says otherwise
_MOST_FULL_RANK = 1_000
_WIDEST_ELEMENT = 25  # whose own numbers are correlated
_FIRST_SPREAD = 0.1


class Gaussian:
    """Its free numbers fall into *blocks* of (elements, width), within each row of which they may be correlated.

    Its own numbers are, for each row of each block: the means, the log scales, and the cells below a unit diagonal.
    """

    def __init__(self, layout: Layout, by_element: bool) -> None:
        style, self.size = layout.problem.bound.program.automatic_guide, layout.size
        if style == "full_rank" and layout.size > _MOST_FULL_RANK:
            raise LimitError(
                f"a full-rank guide is for at most {_MOST_FULL_RANK:,} numbers, not {layout.size:,}: "
                "remove 'guide full_rank'"
            )
        whole = not by_element and (style == "full_rank" or (not style and layout.size <= _FULL_RANK))
        groups: dict[object, list[Array]] = {}
        for name, piece in layout.pieces.items():
            places = np.arange(layout.size)[layout.slices[name]]
            rows = 1 if whole else len(places) if piece.partial else len(piece.data)
            key = whole or (name if piece.partial else layout.problem.declarations[name].plates)
            groups.setdefault(key, []).extend([places.reshape(rows, -1)] * bool(len(places)))
        self.blocks = [np.hstack(own) for own in groups.values() if own]
        widest = 1 if style == "mean_field" else _MOST_FULL_RANK if whole else _WIDEST_ELEMENT
        widths = [block.shape[1] for block in self.blocks]
        self._correlated = [1 < width <= widest for width in widths]
        self.widths = [
            2 * n + own * n * (n - 1) // 2 for n, own in zip(widths, self._correlated, strict=True)
        ]
        self.form = "full-rank" if whole else "block-diagonal" if any(self._correlated) else "mean-field"

    def start(self, rows: int | None = None) -> Array:
        """At the origin, and narrow. Its one block may have other `rows`."""
        blocks = zip(self.blocks, self.widths, strict=True)
        parts = [np.zeros((rows or len(own), width)) for own, width in blocks]
        for part, block in zip(parts, self.blocks, strict=True):
            part[:, block.shape[1] : 2 * block.shape[1]] = np.log(_FIRST_SPREAD)
        return np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])

    def draw(self, numbers: Operand, noise: Operand) -> tuple[Operand, Operand]:
        """From (1, its numbers) and (draws, size): free numbers, and the log density of each draw."""
        if not self.size:
            return np.zeros((1, 0)), 0.0
        parts, log, start = [], -(noise * noise + LOG_TWO_PI).sum(axis=1) / 2, 0
        for block, width, correlated in zip(self.blocks, self.widths, self._correlated, strict=True):
            (rows, side), stop = block.shape, start + len(block) * width
            own, white, start = numbers[:, start:stop].reshape(rows, width), noise[:, block], stop
            if correlated:
                places = np.zeros((side, side), int)
                places[np.tril_indices(side, -1)] = np.arange(2 * side, width)
                white = white + (own[:, places] * np.tri(side, k=-1) * white[:, :, None, :]).sum(axis=-1)
            parts.append((own[:, :side] + np.exp(own[:, side : 2 * side]) * white).reshape(len(noise), -1))
            log = log - own[:, side : 2 * side].sum()
        order = np.argsort(np.concatenate([block.ravel() for block in self.blocks]))
        return np.concatenate(parts, axis=1)[:, order], log


def _location_scale_family(guide: Declaration) -> Family | None:
    """Its one family, if a draw is a standard one that a location and a scale have moved."""
    families = {node.family for node in guide.distributions}
    family = families.pop() if len(families) == 1 else None
    return family if family and [own.role for own in family.parameters] == ["location", "scale"] else None


class Guide:
    """Of the `sampled` unknowns. The `fixed` names are held by the caller: params, and data that varies.

    A written guide that is not `shifted` is *scored*: it is drawn outside the record, and its gradient comes
    from the score function.
    """

    def __init__(
        self, problem: Problem, sampled: Sequence[str], fixed: Collection[str], by_element: bool = False
    ) -> None:
        self.problem, program = problem, problem.bound.program
        self.written = {name: own for name, own in program.guides.items() if name in sampled}
        self.shifted = {
            name: family for name, own in self.written.items() if (family := _location_scale_family(own))
        }
        self.scored = [name for name in self.written if name not in self.shifted]
        for name, guide in self.written.items():
            for read in through_lets(program, guide.parent_names):
                if program.declarations[read].random and not (read in self.written or problem.complete(read)):
                    raise QueryError(
                        f"the guide of {name} reads {read}, which lacks data somewhere: fill its blanks, "
                        f"give {read} a guide too (it is then declared without `observed`), "
                        f"or remove the guide of {name} to get an automatic one"
                    )
        automatic = [name for name in sampled if name not in self.written]
        self.layout = Layout(problem, automatic, [*fixed, *self.written])
        self.gaussian = Gaussian(self.layout, by_element)
        self._data = {name: data_with_gaps(problem, name) for name in self.written}
        if self.written:
            guides = replace(problem.bound, program=guide_program(program))
            self._problem = Problem(guides, compile_graph(guides.program))
            given = [*fixed, *self.written]
            self._density = Density(self._problem, given=given, declarations=list(self.written.values()))

    @property
    def form(self) -> str:
        """Empty if there is nothing to approximate."""
        parts = [f"the guide of {', '.join(self.written)}"] * bool(self.written)
        parts += [f"a {self.gaussian.form} Gaussian guide"] * bool(self.layout.size)
        return "by " + " and ".join(parts) if parts else ""

    def noise(self, count: int, rng: Generator) -> list[Array]:
        """For the automatic guide, and then for each written one that is not scored."""
        found = [rng.standard_normal((count, self.layout.size))]
        for name, family in self.shifted.items():
            shape = (count, *self._data[name].shape)
            found.append(
                rng.standard_normal(shape)
                if family.gaussian
                else family.sample(rng, shape, np.zeros(1), np.ones(1))
            )
        return found

    def draw(
        self, held: Held, numbers: Operand, noise: Sequence[Operand], rng: Generator | None = None
    ) -> tuple[State, Operand, list[Operand]]:
        """All values; the automatic guide's log density; and each written guide's, for each element.

        Without an `rng`, the values of the scored ones must be held already.
        """
        held, noises, count = dict(held), iter(noise[1:]), len(noise[0])
        for name in self.written:
            if family := self.shifted.get(name):
                drawn, data = self._shifted(name, family, held, next(noises)), self._data[name]
                held[name] = (
                    drawn if np.isnan(data).all() else np.where(np.isnan(data), drawn, np.nan_to_num(data))
                )
            elif rng:
                held[name] = draw_forward(self._problem, [name], held, count, rng).held[name]
        free, log = self.gaussian.draw(numbers, noise[0])
        held, jacobians = self.layout.constrain(free, held)
        logs = self._density.by_instance(held) if self.written else []
        unknown = (np.isnan(data).reshape(len(data), -1).any(axis=1) for data in self._data.values())
        logs = [
            own if gaps.all() else np.where(gaps, own, 0.0) for own, gaps in zip(logs, unknown, strict=True)
        ]
        return held, log - sum(own.sum(axis=1) for own in jacobians), logs

    def arguments(self, name: str, held: Held) -> list[Operand]:
        """The location and the scale of a guide that is `shifted`, for each element."""
        environment = Environment(self._problem.bound, held, strict=False, formulas=True)
        rank = self.written[name].distributions[0].family.rank
        return [
            *cell_by_cell(environment, name, lambda _, own: own[:1]),
            *cell_by_cell(environment, name, lambda _, own: own[1:], rank),
        ]

    def _shifted(self, name: str, family: Family, held: Held, noise: Operand) -> Operand:
        location, scale = self.arguments(name, held)
        free = location + (
            (cholesky(scale) * noise[..., None, :]).sum(axis=-1) if family.rank else scale * noise
        )
        return np.exp(free) if family.support is POSITIVE else free
