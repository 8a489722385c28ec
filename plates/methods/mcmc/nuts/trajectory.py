"""Transitions of the No-U-Turn sampler (Hoffman and Gelman 2014; multinomial form, Betancourt 2017).

These are plain loops over vectors of `size` numbers that lie end to end, so that they can be compiled. The metric
is `scales`, then `rank` directions, then how far each is stretched. Momenta are in its coordinates, and so standard.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plates.compiler.kernel import lanes
from plates.compiler.machine import LANES
from plates.compiler.translate import lane_zeros
from plates.runtime.arrays import Array, Indices

DEEPEST = 10  # doublings of a trajectory
# A workspace holds two ends and two candidates, each a position with a momentum or slope, and some subtrees.
_END, _CANDIDATE, _TREE = 3, 2, 3
_BEFORE_TREES = 2 * _END + 2 * _CANDIDATE
WORKSPACE = _BEFORE_TREES + _TREE * (DEEPEST + 2)  # vectors
LOG, ACCEPTANCE, STEPS, DIVERGED, REPORTED = range(5)  # of each transition
_DIVERGENT = 1000.0  # error in the energy
_MODULUS = 2147483647  # of Park and Miller's generator, which serves the choices within one trajectory

Gradient = Callable[[Array], None]  # on a memory that begins with the slope, the log and the position


def copy(target: Array, source: Array, size: int) -> None:
    for i in lanes(size):
        target[i] = source[i]


def dot(first: Array, second: Array, size: int) -> float:
    sums = lane_zeros()
    for i in lanes(size):
        sums = sums + first[i] * second[i]
    return np.sum(sums)


def add(target: Array, weight: float, source: Array, size: int) -> None:
    for i in lanes(size):
        target[i] += weight * source[i]


def stretch(vector: Array, metric: Array, rank: int, size: int) -> None:
    for k in range(1, rank + 1):
        direction = metric[k * size :]
        add(vector, metric[(rank + 1) * size + k - 1] * dot(direction, vector, size), direction, size)


def pull(force: Array, slope: Array, metric: Array, rank: int, size: int) -> None:
    """A slope in the metric's coordinates."""
    for i in lanes(size):
        force[i] = metric[i] * slope[i]
    stretch(force, metric, rank, size)


def evaluate(gradient: Gradient, memory: Array, position: Array, size: int) -> float:
    copy(memory[size + LANES :], position, size)
    gradient(memory)
    return memory[size]


def leapfrog(
    gradient: Gradient,
    memory: Array,
    end: Array,
    step: float,
    metric: Array,
    rank: int,
    size: int,
) -> float:
    """Move an end, which is a position, a momentum and a force. Returns the log density there."""
    momentum, force = end[size:], end[2 * size :]
    for i in lanes(size):
        momentum[i] += step / 2 * force[i]
        force[i] = momentum[i]
    stretch(force, metric, rank, size)
    for i in lanes(size):
        end[i] += step * metric[i] * force[i]
    log = evaluate(gradient, memory, end, size)
    pull(force, memory, metric, rank, size)
    add(momentum, step / 2, force, size)
    return log


def joined(tree: Array, size: int) -> int:
    """Join a subtree to the next, and say whether they go on without a U-turn, also across the seam.

    A subtree is its total momentum, its first and its last.
    """
    first, last, later, later_first, later_last = (
        tree[size:],
        tree[2 * size :],
        tree[3 * size :],
        tree[4 * size :],
        tree[5 * size :],
    )
    a, b, c, d, e, f = lane_zeros(), lane_zeros(), lane_zeros(), lane_zeros(), lane_zeros(), lane_zeros()
    for i in lanes(size):
        whole, before, after = tree[i] + later[i], tree[i] + later_first[i], later[i] + last[i]
        a, b = a + whole * first[i], b + whole * later_last[i]
        c, d = c + before * first[i], d + before * later_first[i]
        e, f = e + after * last[i], f + after * later_last[i]
        tree[i] = whole
        last[i] = later_last[i]
    return (
        1
        if min(min(np.sum(a), np.sum(b)), min(min(np.sum(c), np.sum(d)), min(np.sum(e), np.sum(f)))) > 0
        else 0
    )


def plant(tree: Array, momentum: Array, size: int) -> None:
    for part in range(_TREE):
        copy(tree[part * size :], momentum, size)


def transition(
    gradient: Gradient,
    memory: Array,
    work: Array,
    noise: Array,
    seed: int,
    step: float,
    depth: int,
    metric: Array,
    rank: int,
    size: int,
    report: Array,
) -> None:
    """From the position and slope at the start of `work`, whose log is in the `report`, to the next."""
    candidate, ends = work[_CANDIDATE * size :], work[2 * _CANDIDATE * size :]
    trees = work[_BEFORE_TREES * size :]
    copy(ends, work, size)
    copy(ends[size:], noise, size)
    pull(ends[2 * size :], work[size:], metric, rank, size)
    copy(ends[_END * size :], ends, _END * size)
    plant(trees, noise, size)
    start = report[LOG] - dot(noise, noise, size) / 2
    weight, accepted, steps, going = 1.0, 0.0, 0, 1
    report[DIVERGED] = 0.0
    for level in range(depth):
        seed = seed * 48271 % _MODULUS
        side = 1 if 2 * seed > _MODULUS else 0
        end, new_weight, new_log, top = ends[side * _END * size :], 0.0, 0.0, 0
        copy(trees[size:], ends[((1 - side) * _END + 1) * size :], size)
        copy(trees[2 * size :], end[size:], size)
        for leaf in range(1 << level):
            log = leapfrog(gradient, memory, end, step * (2 * side - 1), metric, rank, size)
            gain, steps = log - dot(end[size:], end[size:], size) / 2 - start, steps + 1
            if not abs(gain) < np.inf or gain < -_DIVERGENT:
                report[DIVERGED], going = (
                    (0.0 if log == -np.inf else 1.0),
                    0,
                )  # a hard edge only turns it back
                break
            own = np.exp(min(gain, 600.0))
            accepted, new_weight, seed = accepted + min(own, 1.0), new_weight + own, seed * 48271 % _MODULUS
            if seed * new_weight <= own * _MODULUS:
                copy(candidate, end, size)
                copy(candidate[size:], memory, size)
                new_log = log
            top, pairs = top + 1, leaf
            plant(trees[top * _TREE * size :], end[size:], size)
            while going == 1 and pairs % 2 == 1:
                top, pairs = top - 1, pairs // 2
                going = joined(trees[top * _TREE * size :], size)
            if going == 0:
                break
        if going == 0:
            break
        seed = seed * 48271 % _MODULUS
        if seed * weight <= new_weight * _MODULUS:
            copy(work, candidate, _CANDIDATE * size)
            report[LOG] = new_log
        weight += new_weight
        if joined(trees, size) == 0:
            break
    report[ACCEPTANCE], report[STEPS] = accepted / steps, steps


def run(
    gradient: Gradient,
    memory: Array,
    work: Array,
    noise: Array,
    seeds: Indices,
    count: int,
    tuning: Array,
    depth: int,
    metric: Array,
    rank: int,
    size: int,
    draws: Array,
    reports: Array,
) -> None:
    """So many transitions, each leaving its position and slope in `draws`.

    `tuning` is the log of the step size, the acceptance that it aims at (0 to leave it), and its updates so far.
    """
    log = evaluate(gradient, memory, work, size)
    copy(work[size:], memory, size)
    for n in range(count):
        report = reports[n * REPORTED :]
        report[LOG] = log
        transition(
            gradient,
            memory,
            work,
            noise[n * size :],
            seeds[n],
            np.exp(tuning[0]),
            depth,
            metric,
            rank,
            size,
            report,
        )
        log = report[LOG]
        copy(draws[n * _CANDIDATE * size :], work, _CANDIDATE * size)
        if tuning[1] > 0:  # Robbins and Monro's rule, with a longer stride where steps are far too small
            tuning[2] += 1
            tuning[0] += (report[ACCEPTANCE] - tuning[1]) * 2 / np.sqrt(tuning[2] + 1)
            tuning[0] += 0.5 / np.sqrt(tuning[2]) if report[ACCEPTANCE] > 1 - (1 - tuning[1]) / 50 else 0.0
