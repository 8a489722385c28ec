"""Maximum flow by two search trees that are repaired, not regrown (Boykov and Kolmogorov, 2004).

Arcs 2k and 2k + 1 are each other's reverse; `heads` and `room` have one entry for each. A node's `supply` is
its room from the source, or minus its room to the sink. Its `side` is 1 in the source's tree, -1 in the
sink's, and 0 in neither. Its `parent` is the arc that leads from it towards its root.
"""

from __future__ import annotations

from plates.runtime.arrays import Array, Indices

_NONE, _ROOT = -1, -2  # in place of an arc
_FAR = 2**60


def _outwards(arc: int, side: int) -> int:
    """Of an arc that leads away from a tree's root and its reverse, the one that flow would take."""
    return arc if side > 0 else arc + 1 - 2 * (arc % 2)


def _bottleneck(node: int, side: int, heads: Indices, room: Array, supply: Array, parent: Indices) -> float:
    least = 1e308
    while parent[node] >= 0:
        least = min(least, room[_outwards(parent[node], -side)])
        node = heads[parent[node]]
    return min(least, side * supply[node])


def _push(
    flow: float,
    node: int,
    side: int,
    heads: Indices,
    room: Array,
    supply: Array,
    parent: Indices,
    orphans: Indices,
) -> int:
    """Between a node and its root. Returns how many nodes it cuts from their parents, which it lists."""
    count = 0
    while node >= 0:
        arc, above = parent[node], _NONE
        if arc == _ROOT:
            supply[node] -= side * flow
            left = side * supply[node]
        else:
            room[_outwards(arc, side)] += flow
            room[_outwards(arc, -side)] -= flow
            left, above = room[_outwards(arc, -side)], heads[arc]
        if left <= 0:
            parent[node], orphans[count] = _NONE, node
            count += 1
        node = above
    return count


def _depth(start: int, now: int, heads: Indices, parent: Indices, checked: Indices, depths: Indices) -> int:
    """How far a node is from its root, if it has one. The depths along the way are kept for the time `now`."""
    node, depth = start, 0
    while checked[node] < now and parent[node] >= 0:
        node, depth = heads[parent[node]], depth + 1
    if checked[node] < now:
        if parent[node] == _NONE:
            return _FAR
        checked[node], depths[node] = now, 0
    node, depth = start, depth + depths[node]
    while checked[node] < now:
        checked[node], depths[node] = now, depth
        node, depth = heads[parent[node]], depth - 1
    return depths[start]


def _activate(node: int, last: int, waiting: Indices) -> int:
    """Put a node at the end of the queue unless it is in it, and return the end, which points to itself."""
    if waiting[node] >= 0:
        return last
    waiting[last], waiting[node] = node, node
    return node


def maximum_flow(
    nodes: int, arcs: int, heads: Indices, room: Array, supply: Array, sides: Indices, work: Indices
) -> None:
    """Afterwards the nodes whose side is 1 are the least source side of a minimum cut.

    `work` has 6 * (nodes + 1) + arcs cells, all -1.
    """
    span = nodes + 1  # the queue begins with a node that has no arcs
    first, parent, waiting, orphans = work, work[span:], work[2 * span :], work[3 * span :]
    checked, depths, following = work[4 * span :], work[5 * span :], work[6 * span :]
    for arc in range(arcs):
        tail = heads[_outwards(arc, -1)]
        following[arc], first[tail] = first[tail], arc
    last = nodes
    for node in range(nodes):
        if abs(supply[node]) > 0:
            sides[node], parent[node] = 1 if supply[node] > 0 else -1, _ROOT
            last = _activate(node, last, waiting)
    active, now = nodes, 0
    while active >= 0:
        # Grow the active node's tree until it touches the other.
        arc, bridge = first[active], _NONE
        while arc >= 0 and bridge == _NONE:
            side, other = sides[active], heads[arc]
            if abs(side) > 0 and room[_outwards(arc, side)] > 0:
                if sides[other] == 0:
                    sides[other], parent[other] = side, _outwards(arc, -1)
                    last = _activate(other, last, waiting)
                elif sides[other] == -side:
                    bridge = _outwards(arc, side)
            arc = following[arc]
        count = 0
        if bridge == _NONE:
            waiting[active], active = _NONE, _NONE if active == last else waiting[active]
        else:
            tail, head = heads[_outwards(bridge, -1)], heads[bridge]
            flow = min(room[bridge], _bottleneck(tail, 1, heads, room, supply, parent))
            flow = min(flow, _bottleneck(head, -1, heads, room, supply, parent))
            room[bridge] -= flow
            room[_outwards(bridge, -1)] += flow
            count = _push(flow, tail, 1, heads, room, supply, parent, orphans)
            count += _push(flow, head, -1, heads, room, supply, parent, orphans[count:])
            now += 1
        # Each orphan takes the neighbour nearest a root as its parent, or leaves the tree.
        while count > 0:
            count -= 1
            node = orphans[count]
            side, arc, nearest, found = sides[node], first[node], _FAR, _NONE
            while arc >= 0:
                if sides[heads[arc]] == side and room[_outwards(arc, -side)] > 0:
                    depth = _depth(heads[arc], now, heads, parent, checked, depths)
                    if depth < nearest:
                        nearest, found = depth, arc
                arc = following[arc]
            parent[node] = found
            if found == _NONE:
                sides[node], arc = 0, first[node]
            while arc >= 0:
                other = heads[arc]
                if sides[other] == side and room[_outwards(arc, -side)] > 0:
                    last = _activate(other, last, waiting)
                if parent[other] == _outwards(arc, -1):
                    parent[other], orphans[count] = _NONE, other
                    count += 1
                arc = following[arc]
