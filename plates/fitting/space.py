"""All of a model's params as one vector of cells, and their supports' unconstrained coordinates in the same shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from plates.builtins.numerics import diagonal
from plates.builtins.supports import NONNEGATIVE, SUPPORTS, Support
from plates.data.bound import Bound
from plates.errors import FitError
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import in_parts, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.values import check_cells
from plates.language.program import Declaration, Program, Reference
from plates.language.syntax import Expression, Index
from plates.record.algebra import cholesky
from plates.record.bounds import BELOW_ONE, TINY
from plates.record.derivatives import differentiate
from plates.record.node import variable
from plates.record.replay import Replay
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

KINDS = ("real", "positive", "unit", "simplex", "cov", "ordered", "corr")
_BY_SUPPORT = ("ordered", "corr")  # kinds that only their supports know anything of


@frozen
class ParamBlock:
    """The cells of one param."""

    name: str
    kind: str
    shape: tuple[int, ...]  # (elements, *the shape of one)
    span: slice
    plates: tuple[int, ...]  # their lengths, or the number of elements if any is ragged

    def of(self, vector: Array) -> Array:
        """A view of its cells."""
        return vector[self.span].reshape(self.shape)

    def arranged(self, vector: Array) -> Array:
        """A view with an axis for each plate."""
        return vector[self.span].reshape(self.plates + self.shape[1:])

    @property
    def freedom(self) -> float:
        """The share of its cells that can vary on their own."""
        support, side = SUPPORTS[self.kind], max(self.shape[-1], 1)
        return support.freedom(side) / int(side**support.rank)

    @property
    def title(self) -> str:
        return (
            f"the table of {self.name.removesuffix('.table')}" if self.name.endswith(".table") else self.name
        )


class Space:
    """`initial` has the values that the model gives, where `given`, and neutral ones elsewhere."""

    def __init__(self, bound: Bound) -> None:
        self.blocks: dict[str, ParamBlock] = {}
        self.size = 0
        uses = _supports_by_use(bound.program)
        params = [item for item in bound.program.declarations.values() if item.role == "param"]
        for item in params:
            kind = uses.get(item.name, "real") if item.type.kind == "real" else item.type.kind
            domain = bound.domain(item.plates)
            shape = (domain.count, *bound.shape(item.name))
            check_cells(self.size + math.prod(shape), "the params")
            span = slice(self.size, self.size + math.prod(shape))
            plates = shape[:1] if domain.shape is None else domain.shape
            self.blocks[item.name], self.size = ParamBlock(item.name, kind, shape, span, plates), span.stop
        self.kinds = {kind: np.zeros(self.size, bool) for kind in KINDS}
        self.neutral, self.given = np.zeros(self.size), np.zeros(self.size, bool)
        for block in self.blocks.values():
            self.kinds[block.kind][block.span] = True
            block.of(self.neutral)[:] = _neutral(block)
        self.logged = self.kinds["positive"] | self.kinds["unit"] | self.kinds["simplex"]  # or in logits
        for block in self.of_kind("cov"):
            block.of(self.logged)[:] = np.eye(block.shape[-1], dtype=bool)
        self.initial = self.neutral.copy()
        for item in params:
            if item.value is not None:
                self._read_value(bound, item)
        self.fixed = self.given & self.at_ends(self.initial)  # the zeros and ones that every start keeps

    def _read_value(self, bound: Bound, declaration: Declaration) -> None:
        block, environment = self.blocks[declaration.name], Environment(bound)
        cells, frame = block.of(self.initial), whole_frame(bound, declaration.plates)
        for at, value in in_parts(frame, lambda part: Evaluator(environment, part).read(block.name, part.at)):
            cells[picks.as_index(at)] = value.padded(cells.ndim - 1)
        support = NONNEGATIVE if block.kind == "positive" else SUPPORTS[block.kind]
        for reason in support.faults(block.name, cells, support.rank):
            raise FitError(f"fit cannot start from the value of param {block.name}: {reason}")
        if block.kind == "ordered" and not (np.diff(cells) > 0).all():
            raise FitError(f"fit cannot start from the value of param {block.name}: its entries must differ")
        if block.kind == "simplex":
            cells /= cells.sum(axis=-1, keepdims=True)
        self.given[block.span] = True

    def of_kind(self, *kinds: str) -> Iterator[ParamBlock]:
        return (b for b in self.blocks.values() if b.kind in kinds and b.span.stop > b.span.start)

    def held(self, theta: Array) -> dict[str, Array]:
        """As an `Environment` holds them."""
        return {name: block.of(theta)[None] for name, block in self.blocks.items()}

    def vector(self, arrays: Mapping[str, Array]) -> Array:
        """The cells of some params, with zeros for the others."""
        found = np.zeros(self.size)
        for name, array in arrays.items():
            found[self.blocks[name].span] = array.ravel()
        return found

    def among(self, cells: Array) -> list[ParamBlock]:
        """The params that have any of these cells."""
        return [block for block in self.blocks.values() if cells[block.span].any()]

    def cells_of(self, names: Iterable[str]) -> Array:
        """Those of the params among these names."""
        cells = np.zeros(self.size, bool)
        for name in filter(self.blocks.__contains__, names):
            cells[self.blocks[name].span] = True
        return cells

    def values(self, cells: Array) -> dict[str, Any]:
        """For each param a number, or an array of its own."""
        arrays = {name: block.arranged(cells) for name, block in self.blocks.items()}
        return {name: array.copy() if array.ndim else float(array) for name, array in arrays.items()}

    def named(self, cells: Array) -> str:
        """Params, or the elements and rows of them that have these cells."""
        names = []
        for block in self.among(cells):
            marks = np.any(block.arranged(cells), axis=tuple(range(-SUPPORTS[block.kind].rank, 0)))
            if marks.all():
                names.append(block.title)
            else:
                names += [f"{block.name}{place}" for place in np.argwhere(marks)[:9].tolist()]
        return ", ".join(names[:8]) + (", …" if len(names) > 8 else "")

    # Unconstrained coordinates. A covariance has its Cholesky factor, with the diagonal in logarithms,
    # so that one coordinate alone takes it to a singular matrix.

    def _mapped(self, vector: Array, change: Callable[[Support, Array], Array]) -> Array:
        found = vector.copy()
        for kind in "positive", "unit":
            if (cells := self.kinds[kind]).any():
                found[cells] = change(SUPPORTS[kind], vector[cells])
        for block in self.of_kind("simplex", *_BY_SUPPORT):
            block.of(found)[:] = change(SUPPORTS[block.kind], block.of(vector))
        return found

    def unconstrained(self, theta: Array) -> Array:
        """Finite even at the end of a range."""
        inside = np.clip(theta, TINY, np.where(self.kinds["unit"], BELOW_ONE, np.inf))
        position = self._mapped(
            np.where(self.logged, inside, theta), lambda support, x: support.unconstrain(x)
        )
        for block in self.of_kind("cov"):
            root = cholesky(block.of(position))
            block.of(position)[:] = np.where(block.of(self.logged), np.log(abs(root)), root)
        return position

    def at_ends(self, theta: Array) -> Array:
        """The probabilities and rates that are exactly zero or one, which no step can change."""
        return np.asarray((theta == 0) & self.logged | (theta == 1) & self.kinds["unit"])

    def stuck(self, theta: Array) -> Array:
        """Those, and the coordinates above a covariance's diagonal, which stand for nothing."""
        found = self.at_ends(theta)
        for block in self.of_kind("cov", "corr"):
            block.of(found)[:] = ~np.tri(block.shape[-1], k=-(block.kind == "corr"), dtype=bool)
        return found

    def moved(self, theta: Array, position: Array) -> Array:
        found = self._mapped(position, lambda support, x: support.constrain(x)[0])
        for block in self.of_kind("cov"):
            root = np.tril(np.where(block.of(self.logged), np.exp(block.of(position)), block.of(position)))
            block.of(found)[:] = root @ root.mT
        return np.where(self.at_ends(theta), theta, found)

    def pulled_back(self, theta: Array, gradient: Array, information: Array) -> tuple[Array, Array]:
        """A gradient, and an estimate of the curvature along each cell, by the coordinates."""
        slope = np.where(self.kinds["real"], 1.0, np.where(self.kinds["unit"], theta * (1 - theta), theta))
        pulled, curvature = np.where(slope == 0, 0.0, gradient * slope), information * slope * slope
        for block in self.of_kind("simplex"):
            shares = block.of(theta)
            block.of(pulled)[:] -= shares * block.of(pulled).sum(axis=-1, keepdims=True)
            block.of(curvature)[:] += shares * block.of(curvature).sum(axis=-1, keepdims=True)
        for block in self.of_kind("cov"):
            matrix, own = block.of(theta), np.eye(block.shape[-1], dtype=bool)
            root, sharpness = cholesky(matrix), diagonal(np.linalg.inv(matrix))[..., None]
            by_root, scales = (block.of(gradient) + block.of(gradient).mT) @ root, diagonal(root)[..., None]
            block.of(pulled)[:] = np.where(own, by_root * scales, np.tril(by_root))
            rows = 2 * diagonal(block.of(curvature))[..., None]  # about the number of observations
            block.of(curvature)[:] = rows * np.where(own, 1 + scales**2 * sharpness, sharpness)
        for block in self.of_kind(*_BY_SUPPORT):
            support = SUPPORTS[block.kind]
            logs = support.unconstrain(block.of(theta))
            block.of(pulled)[:] = _pullback(support, block.shape)(logs[None], block.of(gradient)[None])[0][0]
            block.of(curvature)[:] = block.of(information).mean()
        return np.nan_to_num(pulled, posinf=0, neginf=0), np.nan_to_num(curvature, posinf=0)


@lru_cache(64)
def _pullback(support: Support, shape: tuple[int, ...]) -> Replay:
    """From logs, and a gradient by their values, to that by the logs."""
    logs, flow = variable(shape), variable(shape)
    return Replay([logs, flow], differentiate.gradient(support.constrain(logs)[0], [logs], flow))


def _neutral(block: ParamBlock) -> Array | float:
    if block.kind in ("cov", "corr"):
        return np.eye(block.shape[-1])
    if block.kind == "ordered":
        return np.arange(block.shape[-1]) - (block.shape[-1] - 1) / 2
    return {"real": 0.0, "positive": 1.0, "unit": 0.5, "simplex": 1 / max(block.shape[-1], 1)}[block.kind]


def subscripted(node: Expression) -> tuple[Reference, tuple[Expression, ...]] | None:
    """The declaration that an expression only indexes, with all its subscripts in order."""
    indices: tuple[Expression, ...] = ()
    while isinstance(node, Index):
        indices, node = (*node.indices, *indices), node.base
    return (node, (*node.indices, *indices)) if isinstance(node, Reference) else None


def _supports_by_use(program: Program) -> Mapping[str, str]:
    """A `real` param that stands bare where only, say, a positive number may stand is positive."""
    found: dict[str, str] = {}
    for declaration in program.declarations.values():
        for node in declaration.distributions:
            for slot, (_, argument) in zip(node.family.parameters, node.arguments, strict=True):
                support = slot.support.kind
                if support in KINDS[1:] and (bare := subscripted(argument)):
                    source = program.declarations[bare[0].name]
                    whole = len(bare[1]) == len(source.plates) or not slot.rank
                    if whole and len(source.type.shape) >= slot.rank:
                        found[source.name] = support
    return found
