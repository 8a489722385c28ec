"""An array that is defined from its own earlier cells, recorded as one primitive where that definition is affine."""

from __future__ import annotations

import numpy as np

from plates.record.algebra import recurrence
from plates.record.arranging import gather
from plates.record.derivatives.differentiate import gradient
from plates.record.node import Node, Operand
from plates.record.replay import in_order, rewritten
from plates.runtime.arrays import Array

_MOST_COLOURS = 32


def solve_recursion(x: Node, update: Operand, targets: Array, sources: Array, turns: Array) -> Operand | None:
    """The vector for which `x = update`, or None if `update` is not affine in `x`.

    Cell `targets[i]` of `update` may read cell `sources[i]` of `x`, which has an earlier turn. The weights of
    those links are derivatives: one pass finds them for all cells of a colour, which share no source.
    """
    links = np.unique(targets * x.size + sources)
    targets, sources = np.divmod(links[np.argsort(turns[links // x.size], kind="stable")], x.size)
    ranks = np.argsort(np.argsort(turns, kind="stable"))
    for count in range(1, _MOST_COLOURS + 1):
        colours = ranks % count
        if len(np.unique(colours[targets] * x.size + sources)) == len(targets):
            break
    else:
        return None
    slopes = np.stack([gradient(update, [x], (colours == colour) * 1.0)[0] for colour in range(count)])
    if any(node is x for node in in_order([slopes])):
        return None
    (start,) = rewritten([update], lambda node, *operands: np.zeros(x.size) if node is x else None)
    return recurrence(start, gather(slopes, colours[targets] * x.size + sources), targets, sources)
