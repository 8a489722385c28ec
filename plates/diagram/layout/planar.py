"""A planar graph with no crossings: a drawing of its embedding, relaxed by forces that never cross an edge.

See Bertault (2000), "A force-directed algorithm that preserves edge-crossing properties". Places are complex,
of shape (nodes,), in units of the ideal edge length.
"""

from __future__ import annotations

from collections.abc import Sequence

import networkx as nx
import numpy as np

from plates.diagram.figure.figure import Figure
from plates.diagram.geometry import is_straight, sample
from plates.diagram.layout.bodies import placed_at
from plates.diagram.scene import NodeBody, Scene
from plates.runtime.arrays import Array

_ROUNDS = 240
_ROOM = 0.7  # within which nodes and edges push a node away
_DROP = 0.7  # how far below its source an arrow should end
_CLEARANCE = 7.0


def has_crossings(scene: Scene) -> bool:
    lines = [sample(c.route, np.inf if is_straight(c.route) else 20) for c in scene.connectors]
    if not lines:
        return False
    start, end = np.concatenate([p[:-1] for p in lines]), np.concatenate([p[1:] for p in lines])
    owner = np.repeat(np.arange(len(lines)), [len(points) - 1 for points in lines])
    heading = (end - start).conj()[:, None]
    straddles = ((start - start[:, None]) * heading).imag * ((end - start[:, None]) * heading).imag < -1e-6
    return bool((straddles & straddles.T & (owner != owner[:, None])).any())


def place_without_crossings(figure: Figure, bodies: Sequence[NodeBody]) -> Scene:
    ends = np.array(figure.graph.edges).T
    incident = (np.arange(len(bodies))[:, None, None] == ends).any(axis=1)  # (nodes, edges)
    places = _relaxed(figure, ends, incident)
    halves = np.array([body.footprint.size / 2 for body in placed_at(figure, bodies, places.tolist())])
    places = places.real * np.sqrt(halves.real.mean() / halves.imag.mean()) + 1j * places.imag
    # Then grow it until every node clears the other nodes and edges.
    halves += _CLEARANCE * (1 + 1j)
    apart, both = places[:, None] - places, halves[:, None] + halves
    nodes = np.maximum(np.abs(apart.real) / both.real, np.abs(apart.imag) / both.imag)
    away, _ = _from_edges(places, ends)
    reach = np.abs(away.real * halves.real[:, None] + 1j * away.imag * halves.imag[:, None])
    edges = np.abs(away[~incident]) ** 2 / reach[~incident]
    scale = 1 / min(nodes[~np.eye(len(places), dtype=bool)].min(), edges.min())
    return Scene(placed_at(figure, bodies, (places * scale).tolist()), ())


def _relaxed(figure: Figure, ends: Array, incident: Array) -> Array:
    """Stress majorisation, with steps of less than half the distance between a node and any other edge."""
    start = nx.planar_layout(figure.graph, scale=len(figure.nodes) / 3)
    places = np.array([complex(*start[node]) for node in figure.graph])
    ideal = nx.floyd_warshall_numpy(figure.graph)
    ideal[np.isinf(ideal)] = ideal[np.isfinite(ideal)].max()
    others = ideal > 0
    weights = others / np.maximum(ideal, 1) ** 4
    weights /= weights.sum(axis=1, keepdims=True)
    arrows = np.array([(e.source, e.target) for e in figure.edges if e.kind != "line"], int).reshape(-1, 2).T
    for turn in range(_ROUNDS):
        apart = places[:, None] - places
        distance = np.abs(apart) + ~others
        step = (weights * apart * (ideal / distance - 1)).sum(axis=1)
        away, share = _from_edges(places, ends)
        gap = np.where(incident, np.inf, np.abs(away))
        push = away * np.maximum(_ROOM / gap - 1, 0) / np.maximum(gap, 0.1) / 2
        step += push.sum(axis=1)
        np.subtract.at(step, ends, np.array([(push * (1 - share)).sum(axis=0), (push * share).sum(axis=0)]))
        room = np.minimum(gap.min(axis=1), np.where(incident, gap.min(axis=0), np.inf).min(axis=1))
        if turn == _ROUNDS // 4:
            places *= (rotation := _upright(places, arrows))
            step *= rotation
        elif turn > _ROUNDS // 4:  # arrows turn to point down
            shortfall = np.clip(_DROP - (places[arrows[1]] - places[arrows[0]]).imag, 0, _DROP)
            np.add.at(step, arrows, 0.3j * np.array([-shortfall, shortfall]))
        step *= 1 - 0.8 * turn / _ROUNDS
        places += step * np.minimum(1, 0.45 * room / (np.abs(step) + 1e-9))
    return places


def _upright(places: Array, arrows: Array) -> complex:
    """The rotation that makes arrows point down on the whole, or with no arrows lays the drawing flat."""
    flow = np.exp(1j * np.angle(places[arrows[1]] - places[arrows[0]])).sum()
    longest = np.angle(((places - places.mean()) ** 2).sum()) / 2
    return complex(np.exp(1j * (np.pi / 2 - np.angle(flow) if flow else -longest)))


def _from_edges(places: Array, ends: Array) -> tuple[Array, Array]:
    """(nodes, edges): the way to each node from the nearest point of each edge, and how far along that lies."""
    start, step = places[ends[0]], places[ends[1]] - places[ends[0]]
    share = np.clip(((places[:, None] - start) / step).real, 0, 1)
    return places[:, None] - start - share * step, share
