"""Random values at the data's scale, for params that have no closed form: dimensional analysis of the model's text.

A location should look like its variable's data, the terms of a sum like each other, and the argument of a function
such as `exp` like a standard normal number. So in `A * exp(-k * t)`, k is about 1 / t and A about the outcome.
Each expression is stood for by a small sample of the numbers that it takes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.builtins.functions import FUNCTIONS, Function
from plates.builtins.supports import ORDERED, POSITIVE, REAL
from plates.data.bound import Bound
from plates.evaluation.mentions import sources, sources_in_role, through_lets
from plates.fitting.space import Space, subscripted
from plates.language import syntax
from plates.language.program import Declaration, Distribution, PlateIndex
from plates.language.syntax import Expression
from plates.language.trees import children, walk
from plates.runtime.arrays import Array, Generator
from plates.runtime.caching import kept

_SAMPLE = 64
_DEEPEST = 20  # `let`s inside one another
_ONES = np.ones(_SAMPLE)
_GRID = np.concatenate([-np.geomspace(1e40, 1e-40, 2_000), np.geomspace(1e-40, 1e40, 2_000)])


@kept
def _quantiles(bound: Bound, name: str) -> Array:
    cells = bound.values[name].array.ravel()
    cells = np.sort(cells[:: len(cells) // 10_007 + 1] * 1.0)
    cells = cells[np.isfinite(cells)]
    return cells[np.linspace(0, len(cells) - 1, _SAMPLE).round().astype(int)] if len(cells) else _ONES


def _size(sample: Array, centred: bool = False) -> float:
    """Its spread if an intercept takes up its mean. Never zero."""
    sizes = (sample.std() * centred, np.sqrt(np.mean(sample**2)))
    return float(next((size for size in sizes if 1e-13 * sizes[1] < size < np.inf), 1.0))


def _beyond(data: Array, above: bool) -> float:
    """An end that leaves all the data inside, and has the sign of the nearest."""
    low, high = np.nanmin(data), np.nanmax(data)
    nearest = high if above else low
    return float(nearest + (1 if above else -1) * min(high - low or 1, abs(nearest) or np.inf) / 10)


def _preimage(function: Function, wanted: Array) -> Array | None:
    """Arguments that give about these values, if the function rises and reaches nearly all of them."""
    if function.power is not None:
        return np.asarray(abs(wanted) ** (1 / function.power))
    values = function.apply(_GRID, 0)
    grid, values = _GRID[np.isfinite(values)], values[np.isfinite(values)]
    inside = (wanted > values[0]) & (wanted < values[-1])
    if inside.mean() < 0.8 or (np.diff(values) < 0).any():
        return None
    found = np.interp(np.where(inside, wanted, np.median(wanted[inside])), values, grid)
    return np.where(wanted == function.apply(np.zeros(1), 0), 0, found)  # not its rounding


class ScaledDraw:
    """`theta` with its `cells` drawn. If `level`, the coefficients of what is known are zero."""

    def __init__(
        self, bound: Bound, space: Space, theta: Array, cells: Array, rng: Generator, level: bool
    ) -> None:
        self._bound, self._space, self._rng, self._level = bound, space, rng, level
        self._declarations = bound.program.declarations
        self._unset = {block.name for block in space.among(cells)}
        self._hidden = {
            name
            for name, item in self._declarations.items()
            if item.random and not item.type.discrete and name not in bound.values
        }
        self._lets: dict[str, Array] = {}
        self._depth = self._calls = 0  # of `let`s now open, and of non-linear functions of params so far
        self.theta = theta.copy()
        self.intercepts = np.zeros(space.size, bool)  # cells that are terms of a sum
        self.loadings = np.zeros(space.size, bool)  # those that multiply a hidden number, if `level`
        self.curved = False  # whether the params enter otherwise than through one linear predictor
        for item in sorted(self._declarations.values(), key=lambda item: item.name not in bound.values):
            if item.role == "factor" and item.value is not None:
                self._numbers(item.value, None)
            for node in item.distributions if item.random else ():
                self._arguments(item, node)

    def _arguments(self, item: Declaration, node: Distribution) -> None:
        data = self._data(item.name)
        if node.family.gaussian and node.family.support is POSITIVE:
            data = np.log(np.where(data > 0, data, 1.0))
        slots = list(zip(node.family.parameters, node.arguments, strict=True))
        if limits := [self._limit(argument) for slot, (_, argument) in slots if slot.role == "limit"]:
            data = self._rng.choice(np.concatenate(limits), _SAMPLE)
        for slot, (keyword, argument) in slots:
            if slot.role == "scale":
                self._numbers(argument, _ONES * _size(data, True) ** (2 / slot.variance_power(keyword)))
            elif slot.role == "skew":
                self.curved = True
                self._numbers(argument, self._scattered(2.0, np.sign(np.mean((data - data.mean()) ** 3))))
            elif slot.role == "end" and keyword != "loc" and item.name in self._bound.values:
                self._numbers(
                    argument, _ONES * _beyond(self._bound.values[item.name].array, keyword == "high")
                )
            elif slot.support is ORDERED:
                self._numbers(argument, None)
            elif slot.support is REAL:
                calls = self._calls
                self._numbers(argument, data)
                self.curved |= self._calls > calls
            else:  # a mean, a rate or a shape: the text does not say which
                self._numbers(
                    argument, _ONES * _size(data) ** (0 if self._level else self._rng.integers(-1, 2))
                )

    def _limit(self, node: Expression) -> Array:
        """What a draw is compared with stands in for its data."""
        return self._sum([node], [1], self._rng.standard_normal(_SAMPLE))

    def _data(self, name: str) -> Array:
        """A hidden variable whose law has params looks like the data that reads it, or in `exp` like its log.

        With a fixed location, it has only that data's spread.
        """
        program, item = self._bound.program, self._declarations[name]
        found = [name]
        if item.random and not item.type.discrete and self._space.cells_of(item.parent_names).any():
            found += [
                other.name
                for other in self._declarations.values()
                if other.random and name in through_lets(program, other.parent_names)
            ]
        known = next(filter(self._bound.values.__contains__, found), None)
        if known is None:
            return _ONES
        sample = self._rng.permutation(_quantiles(self._bound, known))
        calls = (
            node for node in walk(self._declarations[known].distribution) if isinstance(node, syntax.Call)
        )
        logged = known != name and name in sources(program, [node for node in calls if node.name == "exp"])
        sample = np.log(np.maximum(sample, _size(sample) / 10)) if logged else sample
        located = all(
            node.family.slot("location") == 0 and node.family.kind == "real" for node in item.distributions
        )
        centred = known != name and located and not sources_in_role(program, [name], "location")
        return sample - sample.mean() if centred else sample

    def _is_open(self, node: Expression) -> bool:
        return not self._unset.isdisjoint(sources(self._bound.program, [node]))

    def _is_bare(self, node: Expression) -> bool:
        return bool((bare := subscripted(node)) and bare[0].name in self._unset)

    def _is_positive(self, node: Expression) -> bool:
        """Whether it is a positive param, or one by another name as a variance is."""
        match node:
            case syntax.Operation((base, syntax.Number()), ("^",)):
                node = base
        bare = subscripted(node)
        return bool(bare and (block := self._space.blocks.get(bare[0].name)) and block.kind == "positive")

    def _numbers(self, node: Expression, wanted: Array | None, centred: bool = False) -> Array:
        """A sample of its values, once its params are set to make it like the `wanted` one."""
        if bare := subscripted(node):
            return self._named(bare[0].name, wanted, centred)
        match node:
            case syntax.Number(value):
                return _ONES * value
            case PlateIndex(name):
                size = self._bound.program.plates[name].size
                length = np.max(self._bound.sizes[size] if isinstance(size, str) else size)
                return self._rng.permutation(np.linspace(0, length, _SAMPLE))
            case syntax.Unary("-", operand):
                return -self._numbers(operand, None if wanted is None else -wanted, centred)
            case syntax.Operation(operands, ("+" | "-", *_) as symbols):
                return self._sum(operands, [1, *(1 if s == "+" else -1 for s in symbols)], wanted)
            case syntax.Operation(operands, ("*" | "/" | "@", *_) as symbols):
                return self._product(
                    operands, [1, *(-1 if s == "/" else 1 for s in symbols)], wanted, centred
                )
            case syntax.Operation((base, exponent), ("^",)):
                self.curved |= self._is_open(node) and not self._is_positive(node)
                power = self._numbers(exponent, self._rng.lognormal(0, 0.5, _SAMPLE))
                root = None if wanted is None else abs(wanted) ** (1 / power)
                return np.asarray(abs(self._numbers(base, root)) ** power)
            case syntax.Call(name, (argument,)) if (
                isinstance(row := FUNCTIONS[name], Function) and not row.linear
            ):
                self._calls += self._is_open(argument)
                inner = _preimage(row, wanted) if row.cellwise and wanted is not None else None
                found = self._numbers(
                    argument, self._rng.standard_normal(_SAMPLE) if inner is None else inner
                )
                return np.asarray(row.apply(found, 0)) if row.cellwise else _ONES
        parts = children(node)[isinstance(node, syntax.Conditional) :]
        samples = [self._numbers(part, wanted, centred) for part in parts]
        return self._rng.choice(np.concatenate(samples), _SAMPLE) if samples else _ONES

    def _named(self, name: str, wanted: Array | None, centred: bool) -> Array:
        item = self._declarations[name]
        if block := self._space.blocks.get(name):
            cells = block.of(self.theta)
            if name in self._unset:
                self._unset.remove(name)
                drawn = self._rng.choice(self._scattered(1.0) if wanted is None else wanted, cells.shape)
                drawn = np.nan_to_num(drawn, nan=1, posinf=1, neginf=1)
                if block.kind == "real":
                    cells[:] = drawn
                elif block.kind in ("positive", "cov"):
                    cells *= np.where(drawn == 0, 1.0, abs(drawn)) if block.kind != "cov" else _size(drawn)
                elif block.kind == "ordered" and wanted is not None and np.ptp(wanted):
                    cells[:] = wanted.mean() + wanted.std() * cells / max(cells.std(), 1)
                elif block.kind == "unit":
                    cells[:] = self._rng.uniform(0.2, 0.8, cells.shape)
            return self._rng.choice(cells.ravel(), _SAMPLE) if cells.size else _ONES
        if item.value is None or name in self._bound.values:
            return self._data(name)
        if name not in self._lets and self._depth < _DEEPEST:
            self._lets[name], self._depth = _ONES, self._depth + 1  # for a recursive one
            self._lets[name], self._depth = self._numbers(item.value, wanted, centred), self._depth - 1
        return self._lets.get(name, _ONES)

    def _scattered(self, size: float, sign: float = 1) -> Array:
        """Mostly of this sign."""
        signs = np.where(self._rng.random(_SAMPLE) < 0.75, sign, -sign)
        return signs * size * self._rng.lognormal(0, 1, _SAMPLE)

    def _sum(self, terms: Sequence[Expression], signs: Sequence[int], wanted: Array | None) -> Array:
        """Known terms first and intercepts last, unless another term reads them too."""

        def turn(term: Expression) -> int:
            if not (self._is_bare(term) and (bare := subscripted(term))):
                return 2 * self._is_open(term)
            others = sources(self._bound.program, [other for other in terms if other is not term])
            return 1 if bare[0].name in others else 3

        total, centred = np.zeros(_SAMPLE), any(map(self._is_bare, terms))
        for term, sign in sorted(zip(terms, signs, strict=True), key=lambda pair: turn(pair[0])):
            rest = wanted - total if wanted is not None else -total if total.any() else None
            if self._is_bare(term) and (bare := subscripted(term)):
                self.intercepts |= self._space.cells_of([bare[0].name]) & self._space.kinds["real"]
                if wanted is None and sign > 0 and self._rng.random() < 0.7:  # `K + x` seldom crosses zero
                    rest = self._scattered(_size(total) / 2, np.sign(total.mean()) or 1)
            elif centred and rest is not None:
                rest = rest - rest.mean()
            total = total + sign * self._numbers(term, None if rest is None else sign * rest, centred)
        return total

    def _product(
        self, factors: Sequence[Expression], powers: Sequence[int], wanted: Array | None, centred: bool
    ) -> Array:
        """The last factor to be set, one made of params alone if there is any, makes up the size that is wanted."""

        def turn(factor: Expression) -> tuple[bool, bool, bool]:
            read = sources(self._bound.program, [factor])
            return self._is_open(factor), self._is_bare(factor), self._space.blocks.keys() >= {*read}

        order = sorted(zip(factors, powers, strict=True), key=lambda pair: turn(pair[0]))
        opened = [power for factor, power in order if self._is_open(factor)]
        renamed = self._is_bare(order[-1][0]) and all(isinstance(f, syntax.Number) for f, _ in order[:-1])
        self.curved |= len(opened) > 1 or (-1 in opened and not renamed)  # 1 / k is only k by another name
        total = _ONES
        for factor, power in order[:-1]:
            total = total * self._numbers(factor, None) ** power
        (last, power), share = order[-1], None
        if wanted is not None and (power > 0 or self._is_bare(last)):
            size = _size(wanted, centred) / _size(total, centred)
            share = self._scattered(size**power, np.sign(wanted.mean() * total.mean()) or 1)
            if self._level and power > 0 and not self._is_positive(last):
                # Loadings of zero would be a saddle.
                loads = not self._hidden.isdisjoint(sources(self._bound.program, factors))
                share = loads * size * self._rng.uniform(0.3, 0.7, _SAMPLE)
                if loads and (bare := subscripted(last)):
                    self.loadings |= self._space.cells_of([bare[0].name])
        return np.asarray(total * self._numbers(last, share) ** power)
