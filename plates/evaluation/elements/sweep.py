"""An order in which elements can be computed from their parents, as many at a time as possible."""

from collections.abc import Collection, Iterator

import numpy as np

from plates.data.bound import Bound
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, whole_frame
from plates.language.program import Program


def stages(program: Program, names: Collection[str]) -> list[list[str]]:
    """The names with parents first; those that feed each other along a chain share a stage."""
    ordered = [name for name in program.order if name in names]
    declarations = program.declarations
    if not any(parent.lags for name in ordered for parent in declarations[name].parents):
        return [[name] for name in ordered]
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_nodes_from(ordered)
    graph.add_edges_from(
        (p.name, name) for name in ordered for p in declarations[name].parents if p.name in names
    )
    rank = {name: place for place, name in enumerate(ordered)}
    groups = nx.condensation(graph)
    members = {group: sorted(groups.nodes[group]["members"], key=rank.__getitem__) for group in groups}
    order = nx.lexicographical_topological_sort(groups, key=lambda group: rank[members[group][0]])
    return [members[group] for group in order]


def lagged_plates(program: Program, stage: Collection[str]) -> list[str]:
    """The plates along which a stage reads itself."""
    parents = (parent for name in stage for parent in program.declarations[name].parents)
    return list(dict.fromkeys(plate for p in parents if p.name in stage for plate, _ in p.lags))


def waves(bound: Bound, stage: list[str]) -> Iterator[tuple[str, Frame]]:
    """Each name with some of its elements, such that all they read of the stage came earlier."""
    lagged = lagged_plates(bound.program, stage)
    schedule: list[tuple[int, int, str, Frame, picks.Pick]] = []
    for place, name in enumerate(stage):
        frame = whole_frame(bound, bound.program.declarations[name].plates)
        if not lagged:
            yield name, frame
        elif frame.count:
            times = np.zeros(frame.count, np.intp)
            for plate in set(lagged) & set(frame.domain.plates):
                times += frame.coordinate(plate)
            steps = zip(np.unique(times).tolist(), picks.partition(times), strict=True)
            schedule.extend((time, place, name, frame, at) for time, at in steps)
    for _, _, name, frame, at in sorted(schedule, key=lambda entry: entry[:2]):
        yield name, frame.narrow(at)
