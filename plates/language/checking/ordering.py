"""Puts parents first and refuses cycles. Looking back along a plate is not a cycle."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from plates.language.checking.dependencies import lag, references
from plates.language.diagnostics import Diagnostic, Fault
from plates.language.expressions.scope import Scope
from plates.language.program import Declaration, Reference


class _Read(NamedTuple):
    child: str
    reference: Reference
    lags: dict[
        str, int
    ]  # for each of the parent's plates that is subscripted by its own index less a constant


def postorder(
    roots: Iterable[str], edges: Mapping[str, Sequence[str]], seen: set[str] | None = None
) -> list[str]:
    """Depth first: each name after those it leads to, cycles aside. Names with no entry are passed over."""
    seen = set() if seen is None else seen
    order: list[str] = []
    stack: list[tuple[str, Iterator[str]]] = [("", iter(roots))]
    while stack:
        for name in stack[-1][1]:
            if name not in seen and name in edges:
                seen.add(name)
                stack.append((name, iter(edges[name])))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def _components(edges: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """The strongly connected components, parents first (Kosaraju's algorithm)."""
    reverse: dict[str, list[str]] = {name: [] for name in edges}
    for name, parents in edges.items():
        for parent in parents:
            if parent in reverse:
                reverse[parent].append(name)
    seen: set[str] = set()
    starts = reversed(postorder(reversed(reverse), reverse))
    return [component for name in starts if (component := postorder([name], edges, seen))]


def order_declarations(scope: Scope, found: list[Diagnostic]) -> tuple[str, ...]:
    edges = {name: [parent.name for parent in item.parents] for name, item in scope.declarations.items()}
    order = postorder(edges, edges)
    place = {name: number for number, name in enumerate(order)}
    if all(place.get(parent, -1) < place[name] for name in order for parent in edges[name]):
        return tuple(order)
    return tuple(_untangle(_components(edges)[::-1], scope, found))


def _untangle(components: list[list[str]], scope: Scope, found: list[Diagnostic]) -> list[str]:
    """In each loop, find a plate along which nothing looks ahead, and drop the reads that look back."""
    order: list[str] = []
    stack = [
        (names, [r for name in names for r in _reads(scope.declarations[name], scope)])
        for names in components
    ]
    while stack:
        names, reads = stack.pop()
        members = set(names)
        reads = [read for read in reads if read.reference.name in members]
        if not reads:
            order += names
            continue
        plates = [plate for plate in reads[0].lags if all(read.lags.get(plate, -1) >= 0 for read in reads)]
        plate = next((plate for plate in plates if any(read.lags[plate] for read in reads)), None)
        if plate is None:
            found.append(_cycle(reads).diagnostic)
            order += names
            continue
        level: dict[str, list[_Read]] = {name: [] for name in names}
        for read in reads:
            if not read.lags[plate]:
                level[read.child].append(read)
        edges = {name: [read.reference.name for read in own] for name, own in level.items()}
        stack += [
            (part, [read for name in part for read in level[name]]) for part in reversed(_components(edges))
        ]
    return order


def _reads(declaration: Declaration, scope: Scope) -> Iterator[_Read]:
    for node in references(scope, declaration.distribution, declaration.value):
        pairs = zip(scope.declarations[node.name].plates, node.indices, strict=False)
        steps = [(plate, lag(index, scope)) for plate, index in pairs]
        yield _Read(
            declaration.name, node, {plate: step[1] for plate, step in steps if step and step[0] == plate}
        )


def _cycle(reads: list[_Read]) -> Fault:
    """Follow reads, those that do not look back first, until a name comes round again."""
    following: dict[str, _Read] = {}
    for read in sorted(reads, key=lambda read: any(steps > 0 for steps in read.lags.values())):
        following.setdefault(read.child, read)
    path: dict[str, _Read] = {}
    name = reads[0].child
    while name not in path:
        path[name] = following[name]
        name = path[name].reference.name
    names = list(path)
    names = [*names[names.index(name) :], name]
    shown = " ← ".join(names if len(names) <= 10 else [*names[:5], "…", *names[-3:]])
    hint = "a variable may depend only on earlier elements of itself, as in z[t-1]"
    plated = any(read.reference.indices for read in path.values())
    hint = hint if plated else "remove one dependency, or write mutual influence as a 'factor'"
    return Fault(path[name].reference, f"'{name}' depends on itself: {shown}", hint)


def refuse_looking_ahead(declaration: Declaration, scope: Scope) -> None:
    """A distribution is a step of a story told in the plates' order."""
    if declaration.distribution is None or not any(
        k < 0 for parent in declaration.parents for _, k in parent.lags
    ):
        return
    for read in _reads(declaration, scope):
        if next((steps for steps in read.lags.values() if steps), 0) < 0:
            message = f"the distribution of '{declaration.name}' looks ahead along its plate"
            raise Fault(read.reference, message, "look back, as in z[t-1], or write the link as a 'factor'")
