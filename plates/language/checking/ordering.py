"""Puts parents first and refuses cycles. Looking back along a plate is not a cycle."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from plates.language.checking.dependencies import lag, references
from plates.language.diagnostics import Diagnostic, Fault
from plates.language.expressions.scope import Scope
from plates.language.graphs import acyclic_order, find_cycle, strong_components
from plates.language.program import Declaration, Reference


class _Read(NamedTuple):
    child: str
    reference: Reference
    lags: dict[str, int]  # plate -> k, where the plate's subscript is its own index minus k


def order_declarations(scope: Scope, found: list[Diagnostic]) -> tuple[str, ...]:
    edges = {name: item.parent_names for name, item in scope.declarations.items()}
    return tuple(acyclic_order(edges) or _order_chains(strong_components(edges)[::-1], scope, found))


def _order_chains(components: list[list[str]], scope: Scope, found: list[Diagnostic]) -> list[str]:
    """In each strongly connected group, find a plate along which nothing looks ahead.

    Drop the reads that look back along it, and order what is left in the same way."""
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
            (part, [read for name in part for read in level[name]])
            for part in reversed(strong_components(edges))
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
    names = find_cycle({name: [read.reference.name] for name, read in following.items()})
    shown = " ← ".join(names if len(names) <= 10 else [*names[:5], "…", *names[-3:]])
    hint = "a variable may depend only on earlier elements of itself, as in z[t-1]"
    plated = any(following[name].reference.indices for name in names)
    hint = hint if plated else "remove one dependency, or write mutual influence as a 'factor'"
    return Fault(following[names[0]].reference, f"'{names[0]}' depends on itself: {shown}", hint)


def refuse_looking_ahead(declaration: Declaration, scope: Scope) -> None:
    """Elements are drawn in the plates' order, so a distribution cannot read a later one."""
    if declaration.distribution is None or not any(
        k < 0 for parent in declaration.parents for _, k in parent.lags
    ):
        return
    for read in _reads(declaration, scope):
        if next((steps for steps in read.lags.values() if steps), 0) < 0:
            message = f"the distribution of '{declaration.name}' looks ahead along its plate"
            raise Fault(read.reference, message, "look back, as in z[t-1], or write the link as a 'factor'")
