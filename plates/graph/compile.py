"""From a checked program to its factor graph. Plates stay symbolic: a node stands for all its elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from plates.language.program import Declaration, Dependency, Program

if TYPE_CHECKING:
    import networkx as nx

_SHARED: WeakKeyDictionary[Program, nx.Graph] = WeakKeyDictionary()


class FactorNode(NamedTuple):
    """The key of a declaration's factor. It is no string, so it cannot collide with a variable's name."""

    name: str

    def __str__(self) -> str:
        return f"factor({self.name})"


def compile_graph(program: Program) -> nx.Graph:
    """The bipartite graph of variables and factors.

    Every node has `kind`, `plates` and `declaration`. A variable also has `role`, and a factor has `child`:
    the variable that it defines, or None for a potential. An edge has `child` (the factor defines this
    variable), `dependencies` (each way in which the factor reads it) and their summaries `switch` and `lags`.
    The graph's own `rank` gives each declaration's place when parents come first.
    """
    import networkx as nx

    graph = nx.Graph(rank={name: place for place, name in enumerate(program.order)})
    for name, declaration in program.declarations.items():
        if declaration.role != "factor":
            graph.add_node(
                name,
                kind="variable",
                plates=declaration.plates,
                role=declaration.role,
                declaration=declaration,
            )
    for declaration in program.declarations.values():
        if (
            declaration.distribution is not None
            or declaration.role in ("let", "factor")
            or declaration.parents
        ):
            _add_factor(graph, declaration)
    return graph


def shared_graph(program: Program) -> nx.Graph:
    """The program's graph, compiled once for all who only read it."""
    if program not in _SHARED:
        _SHARED[program] = compile_graph(program)
    return _SHARED[program]


def _add_factor(graph: nx.Graph, declaration: Declaration) -> None:
    factor = FactorNode(declaration.name)
    child = None if declaration.role == "factor" else declaration.name
    graph.add_node(factor, kind="factor", plates=declaration.plates, declaration=declaration, child=child)
    scope: dict[str, list[Dependency]] = {} if child is None else {child: []}
    for parent in declaration.parents:
        scope.setdefault(parent.name, []).append(parent)
    for name, dependencies in scope.items():
        graph.add_edge(
            factor,
            name,
            child=name == child,
            dependencies=tuple(dependencies),
            switch=any(dependency.switch for dependency in dependencies),
            lags=tuple(sorted({lag for dependency in dependencies for lag in dependency.lags})),
        )


def directed(graph: nx.Graph) -> nx.DiGraph:
    """A view with an arrow to each factor from what it reads, and from it to the variable that it defines."""
    import networkx as nx

    def is_arrow(tail: str | FactorNode, head: str | FactorNode) -> bool:
        edge = graph.get_edge_data(tail, head)
        return bool(edge["child" if isinstance(tail, FactorNode) else "dependencies"])

    return nx.subgraph_view(graph.to_directed(as_view=True), filter_edge=is_arrow)


def nodes_of(graph: nx.Graph, names: Iterable[str]) -> list[str | FactorNode]:
    """Each declaration's variable and factor, as far as it has them."""
    return [node for name in names for node in (name, FactorNode(name)) if node in graph]


def name_of(node: str | FactorNode) -> str:
    return node if isinstance(node, str) else node.name


def parents(graph: nx.Graph, name: str) -> Iterator[str]:
    """What the declaration reads: for a potential, its scope. A chain's variable is its own parent."""
    factor = FactorNode(name)
    if factor in graph:
        yield from (variable for variable, edge in graph.adj[factor].items() if edge["dependencies"])


def readers(graph: nx.Graph, name: str) -> Iterator[str]:
    """The declarations that read this one, potentials included."""
    if name in graph:
        yield from (factor.name for factor, edge in graph.adj[name].items() if edge["dependencies"])


def potentials(graph: nx.Graph) -> list[str]:
    """The names of the `factor` statements."""
    return [
        node.name
        for node, facts in graph.nodes.items()
        if facts["kind"] == "factor" and facts["child"] is None
    ]
