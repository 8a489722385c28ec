"""Checks `guide` statements. A guide is its variable's declaration again, with another distribution."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from plates.language.checking.dependencies import dependencies
from plates.language.checking.distributions import DeclaredDistribution
from plates.language.diagnostics import Diagnostic, Fault, listing, suggestion
from plates.language.expressions.context import Context
from plates.language.expressions.scope import Scope
from plates.language.graphs import find_cycle, postorder
from plates.language.program import Declaration, Program
from plates.language.syntax import Declare, Guide
from plates.language.words import AUTOMATIC_GUIDES


def check_guides(
    statements: Iterable[Guide], scope: Scope, found: list[Diagnostic]
) -> dict[str, Declaration]:
    """Each after those that it reads."""
    guides: dict[str, Declaration] = {}
    written: dict[str | None, Guide] = {}
    for statement in statements:
        try:
            subject = statement.name if statement.distribution else None
            if written.setdefault(subject, statement) is not statement:
                twice = f"{subject} has two guides" if subject else "the automatic guide is chosen twice"
                raise Fault(statement, twice, "remove one of them")
            if subject:
                guides[subject] = _checked(statement, scope)
            elif statement.name not in AUTOMATIC_GUIDES or statement.indices:
                hint = f"write 'guide {statement.name} ~ …', or choose an automatic one: {listing(AUTOMATIC_GUIDES)}"
                raise Fault(statement, "this guide has no distribution", hint)
        except Fault as fault:
            found.append(fault.diagnostic)
    reads = {name: _sources(guide, scope.declarations) for name, guide in guides.items()}
    for name, sources in reads.items():
        for source in sources:
            if scope.declarations[source].role == "latent" and source not in written:
                hint = f"give {source} a guide too, or declare it observed"
                message = f"the guide of {name} reads {source}, which is neither data nor guided"
                found.append(Fault(written[name], message, hint).diagnostic)
    if cycle := find_cycle(reads):
        message = f"the guide of {cycle[0]} reads its own variable: {' ← '.join(cycle)}"
        found.append(
            Fault(written[cycle[0]], message, "let it read only data and other variables").diagnostic
        )
    return {name: guides[name] for name in postorder(guides, reads)}


def _checked(statement: Guide, scope: Scope) -> Declaration:
    name, variable = statement.name, scope.declarations.get(statement.name)
    if variable is None:
        hint = suggestion(name, scope.declarations) or "declare it, or remove this guide"
        raise Fault(statement, f"'{name}' is not declared", hint)
    if variable.role != "latent":
        hint = "remove this guide" + ", or the word `observed`: a latent may have data too" * variable.random
        raise Fault(statement, f"only a latent variable has a guide, and {name} is not one", hint)
    if statement.indices != variable.plates:
        element = f"{name}[{', '.join(variable.plates)}]" if variable.plates else name
        raise Fault(statement, "a guide carries the indices of its variable", f"write 'guide {element} ~ …'")
    assert statement.distribution is not None
    law = DeclaredDistribution(
        Context(scope, variable.plates),
        Declare("latent", name, statement.indices, span=statement.span),
        None if variable.assumed else variable.type,
    )
    distribution = law.check(statement.distribution).expression
    guide = replace(
        variable, distribution=distribution, parents=dependencies(scope, distribution), statement=statement
    )
    if law.table or guide.improper:
        raise Fault(statement, f"the guide of {name} cannot be drawn from", "give it a family with arguments")
    return guide


def _sources(guide: Declaration, declarations: Mapping[str, Declaration]) -> list[str]:
    """All that it reads, directly or through `let`s."""
    lets = {name: item.parent_names if item.role == "let" else [] for name, item in declarations.items()}
    return postorder(guide.parent_names, lets)


def guide_program(program: Program) -> Program:
    """The guides as a model of their own, in which the other random variables are inputs."""
    declarations = {
        name: replace(item, role="input", distribution=None, parents=()) if item.random else item
        for name, item in program.declarations.items()
        if item.role != "factor"
    } | dict(program.guides)
    order = postorder(declarations, {name: item.parent_names for name, item in declarations.items()})
    return replace(program, declarations=declarations, order=tuple(order), guides={})
