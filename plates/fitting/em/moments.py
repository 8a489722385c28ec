"""Statistics for Gaussian distributions: the moments of the features that their residuals are made of."""

from __future__ import annotations

import hashlib
import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from plates.builtins.numerics import LOG_TWO_PI
from plates.fitting.em.tallies import Tallies
from plates.record.algebra import inverse
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Design:
    """How params make the residual and the noise of each unit: a block of cells in one state and group.

    A residual's cell is Σₜ weights · θ[cells] · features[slots], where feature 0 is the number one. Its
    covariance is `base` times θ[atoms] to the `power`; if `matrix`, that atom is the first cell of a matrix.
    """

    name: str
    blocks: int  # units run through these fastest
    weights: Array  # (units, width, terms)
    cells: Array  # (units, width, terms), -1 for none
    slots: Array  # (width, terms)
    base: Array  # (units, width, width)
    atoms: Array  # (units,), -1 for none
    power: float
    matrix: bool
    latent: Array  # (features,): which depend on Gaussian unknowns
    standard: Array  # (features,): which are such unknowns, with a standard normal prior
    observed: bool  # whether the outcome has data

    @cached_property
    def key(self) -> bytes:
        """Equal for the designs of chunks whose moments can be added."""
        arrays = (self.weights, self.cells, self.slots, self.base, self.atoms, self.latent)
        outline = repr((self.name, self.power, [array.shape for array in arrays])).encode()
        return hashlib.blake2b(b"".join([outline, *(a.tobytes() for a in arrays)]), digest_size=16).digest()

    @property
    def width(self) -> int:
        return len(self.slots)

    @cached_property
    def known_spread(self) -> bool:
        return bool((self.atoms < 0).all())

    @property
    def fixed(self) -> bool:
        """Whether it holds no param."""
        return self.known_spread and bool((self.cells < 0).all())

    @cached_property
    def _terms(self) -> tuple[Array, Array, Array, Array]:
        """The coefficients without the terms that hold a param; and those terms' places, cells and weights."""
        shape, held = (len(self.atoms), self.width, len(self.latent)), self.cells >= 0
        places = np.arange(shape[0] * shape[1]).reshape(-1, self.width, 1) * shape[2] + self.slots
        constant = np.bincount(places.ravel(), np.where(held, 0.0, self.weights).ravel(), math.prod(shape))
        return constant.reshape(shape), places[held], self.cells[held], self.weights[held]

    @cached_property
    def spread_cells(self) -> Array:
        """(units, width, width) if `matrix`."""
        return self.atoms[:, None, None] + np.arange(self.width**2).reshape(self.width, self.width)

    def coefficients(self, theta: Array) -> Array:
        """Of the features in each residual: (units, width, features)."""
        return np.asarray(self._terms[0] + self.shift(theta))

    def shift(self, step: Array) -> Array:
        """How a step of the params changes the `coefficients`."""
        constant, places, cells, weights = self._terms
        return np.bincount(places, weights * step[cells], constant.size).reshape(constant.shape)

    def precision(self, theta: Array) -> Array:
        if self.known_spread:
            return self.sharpness
        if not self.matrix:
            return np.asarray(
                self.sharpness
                * (np.where(self.atoms < 0, 1.0, theta[self.atoms]) ** -self.power)[:, None, None]
            )
        matrices = theta[self.spread_cells]
        return np.asarray((inverse(matrices) if self.power > 0 else matrices) / self.base[:, :1, :1])

    def density(self, theta: Array) -> tuple[Array, Array]:
        """Coefficients of residuals with unit variance, and what -2 log density adds to their squares."""
        precision = self.precision(theta)
        root = np.sqrt(precision) if self.width == 1 else np.linalg.cholesky(precision)
        logs = np.log(root.diagonal(0, 1, 2)).sum(axis=-1)
        return root.mT @ self.coefficients(theta), self.width * LOG_TWO_PI - 2 * logs

    @cached_property
    def sharpness(self) -> Array:
        return inverse(self.base)

    @cached_property
    def entries(self) -> tuple[Array, Array, Array, Array]:
        """The terms that hold a param in some unit: their rows and slots, and each unit's cells and weights."""
        rows, terms = np.nonzero((self.cells >= 0).any(axis=0))
        return rows, self.slots[rows, terms], self.cells[:, rows, terms], self.weights[:, rows, terms]

    @cached_property
    def expandable(self) -> bool:
        """Whether every standard latent feature has a param of its own in every residual."""
        _, slots, cells, _ = self.entries
        loadings = cells[:, self.standard[slots]]
        complete = loadings.size == len(cells) * self.width * self.standard.sum()
        return bool(
            loadings.size and complete and loadings.min() >= 0 and len(np.unique(loadings)) == loadings.size
        )


@frozen(eq=False)
class Moments:
    """For each unit, the total weight and the features' mean and scatter about that mean."""

    design: Design
    weight: Array
    mean: Array
    scatter: Array

    def __add__(self, other: Moments) -> Moments:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = np.divide(other.weight, weight, out=np.zeros_like(weight), where=weight > 0)
        between = (self.weight * share)[:, None, None] * gap[:, :, None] * gap[:, None, :]
        return Moments(
            self.design, weight, self.mean + share[:, None] * gap, self.scatter + other.scatter + between
        )

    def __mul__(self, times: float) -> Moments:
        return replace(self, weight=self.weight * times, scatter=self.scatter * times)

    def slope(self, coefficients: Array, precision: Array) -> Array:
        """The gradient over each unit's `entries`. It goes through the residuals' means, so offsets cost few digits."""
        rows, slots, _, weights = self.design.entries
        totals = (self.weight[:, None] * self.mean)[:, None]
        cross = coefficients @ self.scatter + (coefficients @ self.mean[..., None]) * totals
        return np.asarray(-(precision @ cross)[:, rows, slots] * weights)

    def normal_equations(self, theta: Array) -> tuple[Array, Array]:
        """The gradient and the negated Hessian over each unit's `entries`."""
        design = self.design
        (rows, slots, _, weights), precision = design.entries, design.precision(theta)
        raw = self.scatter + self.mean[..., None] * (self.weight[:, None] * self.mean)[:, None]
        hessian = precision[:, rows[:, None], rows] * raw[:, slots[:, None], slots]
        return self.slope(design.coefficients(theta), precision), hessian * weights[..., None] * weights[
            :, None
        ]

    def add_spread(self, tallies: Tallies, theta: Array) -> None:
        """Add the statistics of the noise's params, for the residuals that `theta` leaves."""
        design = self.design
        coefficients = design.coefficients(theta)
        centre = coefficients @ self.mean[..., None]
        squares = (
            coefficients @ self.scatter @ coefficients.mT + self.weight[:, None, None] * centre * centre.mT
        )
        logs = self.weight * (-design.power / 2 * (1 if design.matrix else design.width))
        np.add.at(tallies.logs, 2 * design.atoms, logs)
        if design.matrix:
            np.add.at(
                tallies.rate(-design.power), design.spread_cells, squares / (2 * design.base[:, :1, :1])
            )
        else:
            total = np.maximum((squares * design.sharpness).sum(axis=(1, 2)), 0)
            np.add.at(tallies.rate(-design.power), design.atoms, total / 2)

    def expanded(self) -> Moments:
        """With the standard latent features given their prior's moments again.

        Maximising these is parameter-expanded EM: the latents' mean and covariance are estimated too,
        and then folded into the coefficients.
        """
        design, own = self.design, np.flatnonzero(self.design.standard)
        weight = self.weight.reshape(-1, design.blocks, 1, 1)
        mean = self.mean.reshape(*weight.shape[:2], -1, 1).copy()
        scatter = self.scatter.reshape(*weight.shape[:2], *self.scatter.shape[1:])
        total = weight.sum(axis=1, keepdims=True)
        centre = (weight * mean[:, :, own]).sum(axis=1, keepdims=True) / total
        _, slots, cells, _ = design.entries
        if not (cells[:, slots == 0] >= 0).any():  # no intercept could take up the mean
            centre = np.zeros_like(centre)
        mean[:, :, own] -= centre
        spread = scatter[:, :, own[:, None], own] + weight * mean[:, :, own] * mean[:, :, own].mT
        change = np.tile(np.eye(mean.shape[2]), (len(weight), 1, 1, 1))
        change[:, :, own[:, None], own] = inverse(
            np.linalg.cholesky(spread.sum(axis=1, keepdims=True) / total)
        )
        scatter = (change @ scatter @ change.mT).reshape(self.scatter.shape)
        return replace(self, mean=(change @ mean).reshape(self.mean.shape), scatter=scatter)
