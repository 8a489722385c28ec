"""A censored variable without data is a hidden draw, clipped: no method then has to hold a value that has an atom."""

from __future__ import annotations

from dataclasses import replace

from plates.builtins.families.restricted import Censored
from plates.evaluation.mentions import mentioned
from plates.evaluation.problem import Problem, has_blank_cells
from plates.graph.compile import shared_graph
from plates.language.program import Declaration, Dependency, Distribution, PlateIndex, Program, Reference
from plates.language.syntax import Call, Expression
from plates.language.trees import with_leaves
from plates.runtime.caching import kept


@kept
def _censored(program: Program) -> list[Declaration]:
    declarations = program.declarations.values()
    return [d for d in declarations if d.random and any(n.family.has_atoms for n in d.distributions)]


def with_hidden_draws(problem: Problem) -> Problem:
    """Any data that such a variable has fixes the hidden draw there, and counts through a twin that nothing reads."""
    program = problem.bound.program
    if not (censored := [item for item in _censored(program) if not problem.complete(item.name)]):
        return problem
    read = {p.name for item in (*program.declarations.values(), *problem.conditions) for p in item.parents}
    declarations, order = dict(program.declarations), list(program.order)
    values, intervened = dict(problem.bound.values), dict(problem.intervened)
    for item in censored:
        name, data = item.name, values.get(item.name)
        if name not in read or name in intervened or (data and has_blank_cells(data.array)):
            continue
        hidden, clipped = _split(item)
        added = [hidden]
        if data:
            added.append(replace(item, name=f"{name} (as observed)", role="observed", implicit=True))
            values[hidden.name] = values[added[1].name] = values.pop(name)
            intervened[hidden.name] = data.positions
        declarations |= {own.name: own for own in (*added, clipped)}
        order[order.index(name) : order.index(name) + 1] = [
            hidden.name,
            name,
            *(own.name for own in added[1:]),
        ]
    if len(order) == len(program.order):
        return problem
    program = replace(program, declarations=declarations, order=tuple(order))
    bound = replace(problem.bound, program=program, values=values)
    return replace(problem, bound=bound, graph=shared_graph(program), intervened=intervened)


def _split(item: Declaration) -> tuple[Declaration, Declaration]:
    assert item.distribution is not None
    draw = Reference(f"{item.name} (uncensored)", tuple(map(PlateIndex, item.plates)))

    def uncensored(node: Expression) -> Expression:
        if not (isinstance(node, Distribution) and isinstance(node.family, Censored)):
            return node
        base = node.family.base
        return replace(node, family=base, arguments=node.arguments[: len(base.parameters)])

    def clipped(node: Expression) -> Expression:
        value: Expression = draw
        if isinstance(node, Distribution) and isinstance(node.family, Censored):
            sides = node.family.keywords
            for side, (_, end) in zip(sides, node.arguments[-len(sides) :], strict=True):
                value = Call("max" if side == "low" else "min", (value, end), span=node.span)
        return value

    def parents(root: Expression) -> tuple[Dependency, ...]:
        return tuple(parent for parent in item.parents if parent.name in mentioned(root))

    law, value = with_leaves(item.distribution, uncensored), with_leaves(item.distribution, clipped)
    return (
        replace(item, name=draw.name, role="latent", distribution=law, parents=parents(law), implicit=True),
        replace(
            item, role="let", distribution=None, value=value, parents=(Dependency(draw.name), *parents(value))
        ),
    )
