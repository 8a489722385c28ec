"""Parity checks in a field, which no local change can keep to.

Ordered statistics give a valid word (Fossorier and Lin, 1995), and the syndrome trellis exact marginals (Wolf, 1978).
"""

from __future__ import annotations

import numpy as np

from plates.errors import NoExactRoute
from plates.exact.fields.field import Field
from plates.record.log_scale import logsumexp
from plates.runtime.arrays import Array

Checks = list[tuple[list[int], int]]  # the atoms of each, and whether their sum is odd
_MOST_CELLS = 2**26  # of a whole trellis


def parity_checks(field: Field) -> Checks:
    """The tables that are parity checks on the first two states of their atoms."""
    checks: Checks = []
    for atoms, logs in field.cliques:
        binary, odd = logs[(slice(2),) * len(atoms)], logs[(0,) * len(atoms)] == -np.inf
        allowed = np.indices(binary.shape[:-1]).sum(axis=0)[..., None] % 2 == odd
        expected = np.where(allowed, logs.max(axis=tuple(range(len(atoms)))), -np.inf)
        if (binary == expected).all() and (logs > -np.inf).sum() == len(odd) << len(atoms) - 1:
            checks += zip(atoms.T.tolist(), np.resize(odd * 1, atoms.shape[1]).tolist(), strict=True)
    return checks if field.sizes.min(initial=2) > 1 else []


def nearest_word(checks: Checks, odds: Array) -> Array | None:
    """Each atom follows its log `odds`, but for the least sure, which are solved for. None if no word is valid."""
    word, places = (odds > 0) * 1, (1 + np.argsort(np.argsort(-abs(odds)))).tolist()
    pivots: dict[int, int] = {}  # a row is a set of places, with bit 0 set if its check fails
    for atoms, odd in checks:
        row = sum(1 << places[atom] for atom in atoms) + int(word[atoms].sum() + odd) % 2
        while row > 1 and (pivot := pivots.get(row.bit_length() - 1)):
            row ^= pivot
        pivots[row.bit_length() - 1] = row
    flips = 1
    for place in sorted(pivots.keys() - {-1, 0}):
        flips |= (pivots[place] & flips).bit_count() % 2 << place
    return None if 0 in pivots else word ^ [flips >> place & 1 for place in places]


def trellis_marginals(field: Field) -> Array:
    """Logarithms laid out like `unary`. The state has an axis for each check that is begun but not finished."""
    checks = parity_checks(field)
    if not checks or len(checks) < sum(cliques.atoms.shape[1] for cliques in field.cliques):
        raise NoExactRoute("a trellis needs every table to be a parity check")
    member = np.array([np.isin(np.arange(len(field.sizes)), atoms) for atoms, _ in checks]).T
    order, cells = min((_narrow_order(member, seed) for seed in range(16)), key=lambda found: found[1])
    if cells > _MOST_CELLS:
        raise NoExactRoute("the trellis is too wide")
    odd, found = (
        np.array([odd for _, odd in checks]),
        np.where(member.any(1).repeat(field.sizes), -np.inf, field.unary),
    )

    def step(table: Array, axes: list[int], atom: int, left: Array, ends: Array) -> list[Array]:
        """The table after each state of an atom. A check's sum starts at `ends` and must finish at `odd - ends`."""
        own = np.flatnonzero(member[atom]).tolist()
        for check in (check for check in own if check not in axes):
            table = np.add.outer([-np.inf, 0] if ends[check] else [0, -np.inf], table)
            axes.insert(0, check)
        left[own] -= 1
        kept = tuple(slice(None) if left[check] else (odd - ends)[check] for check in axes)
        both = table, np.flip(table, tuple(map(axes.index, own)))
        axes[:] = [check for check in axes if left[check]]
        return [side[kept] + field.unary[field.firsts[atom] + state] for state, side in enumerate(both)]

    table, axes, left, before = np.zeros(()), list[int](), member.sum(axis=0), []
    for atom in order:
        before.append((table, axes.copy()))
        table = np.logaddexp(*step(table, axes, atom, left, 0 * odd))
    table, left = np.zeros(()), member.sum(axis=0)
    for atom in reversed(order):
        both, (earlier, theirs) = step(table, axes, atom, left, odd), before.pop()
        table, earlier = np.logaddexp(*both), earlier.transpose([theirs.index(check) for check in axes])
        found[field.firsts[atom] :][:2] = [logsumexp(np.ravel(side + earlier), 0) for side in both]
    return found


def _narrow_order(member: Array, seed: int) -> tuple[list[int], float]:
    """Greedily, the atom that begins fewest checks and comes nearest to finishing others; and the trellis's cells."""
    whole, left, order, cells = member.sum(axis=0), member.sum(axis=0), [], 0.0
    noise = np.where(member.any(axis=1), np.random.default_rng(seed).random(len(member)) / 4, np.inf)
    while noise.min() < np.inf and cells <= _MOST_CELLS:
        order.append(atom := int(np.argmin(noise + member @ ((left == whole) - 1 / np.maximum(left, 1)))))
        noise[atom], left = np.inf, left - member[atom]
        cells += 2.0 ** np.count_nonzero(left % whole)
    return order, cells
