"""The factors of a mean-field distribution, one for each continuous unknown.

Each is an exponential family. Its `natural` parameters are the sum of the messages to it, and its `moments` are
what those multiply. Both are (atoms, width).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

import numpy as np

from plates.builtins.families.continuous import Normal
from plates.builtins.families.family import Members
from plates.builtins.families.vectors import MvNormal
from plates.builtins.numerics import LOG_TWO_PI, diagonal, log_determinant
from plates.builtins.pairings import CHANCE
from plates.builtins.priors import Precision, Statistics
from plates.compiler.kernel import ALWAYS
from plates.exact.factors.factor import Variable
from plates.methods.variational.ascent.kernels import second_moments, solve_normals
from plates.record.algebra import cholesky, inverse
from plates.record.cellwise import digamma
from plates.record.node import Operand, plain
from plates.runtime.arrays import Array, Generator

_LEAST_WEIGHT = 1e-200
_LONGEST_MOVE = 2.0  # of a logarithm, in a jump

# A marginal stands at its mean, is spread out, stands at its peak, or is drawn from as in Gibbs sampling.
Mode: TypeAlias = "Literal['mean', 'spread', 'peak'] | Generator"


class Marginal(ABC):
    """Arrays are replaced and never written to, so that a copy of `vars` keeps a state."""

    natural: Array
    moments: Array
    value: Array  # (atoms, *the shape of one), where it stands unless it is spread

    def __init__(self, variable: Variable, width: int) -> None:
        self.variable, self.name, self.count, self.width = variable, variable.name, variable.count, width

    @abstractmethod
    def update(self, natural: Array, mode: Mode) -> None: ...

    @abstractmethod
    def stand_at(self, value: Array) -> None:
        """At (atoms, cells)."""

    @abstractmethod
    def start(self) -> None:
        """At a neutral value."""

    def scatter(self, rng: Generator, rows: int) -> None:  # noqa: B027
        """Move at random, so that components differ. Its natural parameters come from so many `rows`."""

    @property
    def has_peak(self) -> bool:
        return True

    @property
    def position(self) -> Array:
        """In coordinates along which it can `jump`."""
        return np.zeros(0)

    def jump(self, step: Array, mode: Mode) -> None:  # noqa: B027
        pass

    @abstractmethod
    def entropy(self) -> float:
        """When it is spread."""

    @abstractmethod
    def members(self) -> Members:
        """The family and arguments of each atom."""

    def draws(self, count: int, rng: Generator) -> Array:
        family, arguments = self.members()
        return np.asarray(plain(family.sample(rng, (count, self.count), *arguments)))


class Conjugates(Marginal):
    """A Dirichlet, Beta, Gamma or Wishart variable, or the inverse of one."""

    def __init__(self, variable: Variable, width: int) -> None:
        super().__init__(variable, width)
        assert variable.prior is not None
        self.prior = variable.prior

    @abstractmethod
    def flat(self, statistics: Statistics) -> Operand:
        """The statistics of a conjugate factor, along one last axis."""

    @abstractmethod
    def statistics(self) -> Statistics: ...

    @abstractmethod
    def log_measure(self) -> float:
        """What the natural parameters add to the log density at `value`, by counting from one and not from zero."""

    def entropy(self) -> float:
        return float(self.prior.log_integral(self.statistics()).sum() - np.vdot(self.natural, self.moments))

    def members(self) -> Members:
        return self.prior.family, self.prior.arguments(self.statistics())


class Shares(Conjugates):
    """The moments are the logarithms of the shares. A chance is two shares."""

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable, 2 if variable.prior is CHANCE else variable.size)

    def flat(self, statistics: Statistics) -> Operand:
        return np.stack(np.broadcast_arrays(*statistics), axis=-1) if self.prior is CHANCE else statistics[0]

    def statistics(self) -> Statistics:
        return tuple(self.natural.T) if self.prior is CHANCE else (self.natural,)

    def update(self, natural: Array, mode: Mode) -> None:
        self.natural = natural
        if mode == "spread":
            self.moments = self.flat(self.prior.expected(self.statistics()))
            return
        self._share(natural if mode == "mean" else natural - 1 if mode == "peak" else mode.gamma(natural))

    def _share(self, weights: Array) -> None:
        shares = np.maximum(weights, _LEAST_WEIGHT)
        shares /= np.einsum("ak->a", shares)[:, None]
        self.value, self.moments = shares[:, 0] if self.prior is CHANCE else shares, np.log(shares)

    def stand_at(self, value: Array) -> None:
        self._share(np.hstack([value, 1 - value]) if self.prior is CHANCE else value)

    def start(self) -> None:
        self._share(np.ones((self.count, self.width)))

    def scatter(self, rng: Generator, rows: int) -> None:
        self._share(self.natural * rng.uniform(0.7, 1.3, self.natural.shape))

    @property
    def position(self) -> Array:
        return self.moments

    def jump(self, step: Array, mode: Mode) -> None:
        self._share(np.exp(self.moments + np.clip(step, -_LONGEST_MOVE, _LONGEST_MOVE)))

    @property
    def has_peak(self) -> bool:
        return bool(self.natural.min(initial=1) > 1 - 1e-9)

    def log_measure(self) -> float:
        return float(self.moments.sum())


class Intensities(Conjugates):
    """Gamma variables that are multiplied together. The moments are the logarithm and minus the value."""

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable, 2)

    def flat(self, statistics: Statistics) -> Operand:
        return np.stack(np.broadcast_arrays(statistics[0], statistics[1][..., 0, 0]), axis=-1)

    def statistics(self) -> Statistics:
        return self.natural[:, 0], self.natural[:, 1, None, None]

    def update(self, natural: Array, mode: Mode) -> None:
        self.natural, (shape, rate) = natural, natural.T
        if mode == "spread":
            self.moments = np.column_stack([digamma(shape) - np.log(rate), -shape / rate])
        else:
            self.stand_at(
                (shape if mode == "mean" else shape - 1 if mode == "peak" else mode.gamma(shape)) / rate
            )

    def stand_at(self, value: Array) -> None:
        self.value = np.maximum(value.ravel(), _LEAST_WEIGHT)
        self.moments = np.column_stack([np.log(self.value), -self.value])

    def start(self) -> None:
        self.stand_at(np.ones(self.count))

    def scatter(self, rng: Generator, rows: int) -> None:
        self.stand_at(self.value * rng.uniform(0.7, 1.3, self.count))

    @property
    def position(self) -> Array:
        return self.moments[:, 0]

    def jump(self, step: Array, mode: Mode) -> None:
        self.stand_at(np.exp(self.position + np.clip(step, -_LONGEST_MOVE, _LONGEST_MOVE)))

    @property
    def has_peak(self) -> bool:
        return bool(self.natural[:, 0].min(initial=1) > 1 - 1e-9)

    def log_measure(self) -> float:
        return float(self.position.sum())


class Scales(Conjugates):
    """The moments are log |Λ| and the cells of -Λ, for the precision Λ."""

    prior: Precision

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable, 1 + variable.size**2)

    def flat(self, statistics: Statistics) -> Operand:
        shape, rate = statistics
        lead = np.broadcast_shapes(shape.shape, rate.shape[:-2])
        cells = np.broadcast_to(rate, lead + rate.shape[-2:]).reshape(*lead, -1)
        return np.concatenate([np.broadcast_to(shape, lead)[..., None], cells], axis=-1)

    def statistics(self) -> Statistics:
        rate = self.natural[:, 1:].reshape(self.count, self.variable.size, -1)
        return self.natural[:, 0], (rate + rate.mT) / 2

    def update(self, natural: Array, mode: Mode) -> None:
        self.natural = natural
        if mode in ("spread", "mean"):
            self.moments = self.flat(self.prior.expected(self.statistics()))
            return
        self.stand_at(self.prior.peak(self.statistics())[0] if mode == "peak" else self.draws(1, mode)[0])

    def start(self) -> None:
        self.stand_at(np.tile(np.eye(self.variable.size), (self.count, 1, 1)))

    def stand_at(self, value: Array) -> None:
        self.value, matrix = value, value.reshape(self.count, self.variable.size, -1)
        precision = matrix if self.prior.power > 0 else inverse(matrix)
        self.moments = self.flat((log_determinant(cholesky(precision)), -precision))

    @property
    def has_peak(self) -> bool:
        return bool(np.isfinite(self.prior.peak(self.statistics())[1]).all())

    def log_measure(self) -> float:
        return float(self.moments[:, 0].sum()) * self.prior.power * (self.variable.size + 1) / 2


class Normals(Marginal):
    """The moments are the cells of x xᵀ, for the vector x that has a one before the element's cells."""

    root: Array  # (elements, size, size): lower triangles, whose transpose times itself is the covariance

    def __init__(self, variable: Variable) -> None:
        super().__init__(variable, (variable.size + 1) ** 2)

    def start(self) -> None:
        self.stand_at(np.zeros((self.count, self.variable.size)))

    def scatter(self, rng: Generator, rows: int) -> None:
        errors = np.einsum("nij,ni->nj", self.root, rng.standard_normal(self.value.shape))
        self.stand_at(self.value + errors * np.sqrt(rows / self.count))

    @property
    def position(self) -> Array:
        return self.value

    def jump(self, step: Array, mode: Mode) -> None:
        self.stand_at(self.value + step, self.root if mode == "spread" else None)

    def stand_at(self, value: Array, root: Array | None = None) -> None:
        size, self.value = self.variable.size, np.ascontiguousarray(value, float)
        moments = np.empty((self.count, size + 1, size + 1))
        second_moments(ALWAYS, moments, self.value, moments[:0] if root is None else root, size)
        self.moments = moments.reshape(self.count, -1)

    def update(self, natural: Array, mode: Mode, ridge: float = 0.0) -> None:
        """The `ridge` is a share of the mean precision of all the elements together."""
        self.natural, size = natural, self.variable.size
        if mode in ("mean", "peak"):
            natural = natural.copy()
            squares = self.squares_in(natural)  # minus half the diagonal of the precision
            squares += ridge * squares.sum(axis=0)
            inertia = (squares == 0) - 2e-10 * squares  # what the data leaves free stays where it is
            squares -= inertia / 2
            natural[:, 1 : size + 1] += inertia * self.value
        value = (
            np.zeros(self.value.shape) if isinstance(mode, str) else mode.standard_normal(self.value.shape)
        )
        self.root = np.zeros((self.count, size, size))
        solve_normals(ALWAYS, value, self.root, natural.reshape(self.count, size + 1, size + 1), size)
        self.stand_at(value, self.root if mode == "spread" else None)

    def squares_in(self, array: Array) -> Array:
        """A view of the columns of moments or natural parameters that stand for each cell's square."""
        step = self.variable.size + 2
        return array[:, step::step]

    def quadratic(self, natural: Array) -> tuple[Array, Array]:
        """The precisions that these natural parameters give, and the slopes of their logarithm at `value`."""
        halves = natural.reshape(self.count, self.variable.size + 1, -1)
        both = halves + halves.mT
        return -both[:, 1:, 1:], both[:, 1:, 0] + np.einsum("nij,nj->ni", both[:, 1:, 1:], self.value)

    def entropy(self) -> float:
        return float(np.log(abs(diagonal(self.root))).sum()) + self.value.size * (LOG_TWO_PI + 1) / 2

    def draws(self, count: int, rng: Generator) -> Array:
        white = rng.standard_normal((self.count, count, self.variable.size))
        return self.value + np.moveaxis(white @ self.root, 1, 0)

    def members(self) -> Members:
        if self.variable.size == 1:
            return Normal(), (self.value[:, 0], abs(self.root[:, 0, 0]))
        return MvNormal(), (self.value, self.root.mT @ self.root)


def marginal_of(variable: Variable) -> Marginal:
    if variable.prior is None:
        return Normals(variable)
    return Scales(variable) if isinstance(variable.prior, Precision) else Shares(variable)
