"""Unconstrained coordinates for the params: logarithms, logits and Cholesky factors."""

from __future__ import annotations

import numpy as np

from plates.builtins.numerics import diagonal
from plates.fitting.params.space import Space
from plates.record.algebra import cholesky
from plates.runtime.arrays import Array

TINY = 1e-300
_LONGEST_MOVE = 3.0  # of a logarithm in one step, so that no probability is driven to zero by a guess


def unconstrained(space: Space, theta: Array) -> Array:
    logged = ~(space.kinds["real"] | space.kinds["cov"])
    point = np.where(logged, np.log(np.maximum(theta, TINY)), theta)
    unit = space.kinds["unit"]
    point[unit] -= np.log(np.maximum(1 - theta[unit], 1e-17))
    for block in space.of_kind("cov"):
        root, steps = cholesky(block.of(theta)), np.arange(block.shape[-1])
        root[..., steps, steps] = np.log(diagonal(root))
        block.of(point)[:] = root
    return point


def constrained(space: Space, point: Array) -> Array:
    theta = np.where(space.kinds["real"], point, np.exp(np.minimum(point, 700)))
    unit = space.kinds["unit"]
    theta[unit] /= 1 + theta[unit]
    for block in space.of_kind("simplex"):
        block.of(theta)[:] /= block.of(theta).sum(axis=-1, keepdims=True)
    for block in space.of_kind("cov"):
        root = np.where(np.eye(block.shape[-1], dtype=bool), block.of(theta), np.tril(block.of(point)))
        block.of(theta)[:] = root @ root.mT
    return theta


def moved(space: Space, theta: Array, step: Array) -> Array:
    """After a step in these coordinates. Cells that are exactly zero or one stay so."""
    target = constrained(space, unconstrained(space, theta) + step)
    ends = (theta == 0) & ~(space.kinds["real"] | space.kinds["cov"]) | (theta == 1) & space.kinds["unit"]
    return np.where(ends, theta, target)


def restrained(space: Space, step: Array) -> Array:
    """The step with no logarithm moving far."""
    logged = ~(space.kinds["real"] | space.kinds["cov"])
    for block in space.of_kind("cov"):
        block.of(logged)[:] = np.eye(block.shape[-1], dtype=bool)
    return np.where(logged, np.clip(step, -_LONGEST_MOVE, _LONGEST_MOVE), step)


def pulled_back(space: Space, theta: Array, gradient: Array, information: Array) -> tuple[Array, Array]:
    """A gradient, and an estimate of the curvature along each cell, in these coordinates."""
    slope = np.where(space.kinds["real"], 1.0, np.where(space.kinds["unit"], theta * (1 - theta), theta))
    pulled, curvature = gradient * slope, information * slope * slope
    for block in space.of_kind("simplex"):
        shares = block.of(theta)
        block.of(pulled)[:] -= shares * block.of(pulled).sum(axis=-1, keepdims=True)
        block.of(curvature)[:] += shares * block.of(curvature).sum(axis=-1, keepdims=True)
    for block in space.of_kind("cov"):
        matrix, own = block.of(theta), np.eye(block.shape[-1], dtype=bool)
        root = cholesky(matrix)
        by_root = np.tril((block.of(gradient) + block.of(gradient).mT) @ root)
        block.of(pulled)[:] = np.where(own, by_root * root, by_root)
        rows = 2 * diagonal(block.of(curvature))[..., None]  # about the number of observations
        sharpness = diagonal(np.linalg.inv(matrix))[..., None]
        block.of(curvature)[:] = np.where(own, 2 * rows, np.tril(rows * sharpness + 0 * matrix))
    return np.nan_to_num(pulled, posinf=0, neginf=0), np.nan_to_num(curvature, posinf=0)
