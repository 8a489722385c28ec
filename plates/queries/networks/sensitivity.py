"""`sensitivity(a = yes | evidence)`, from a network's own tables or from those of a model's unrolled plates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from plates import limits
from plates.answers.networks import Sensitivity, TableAxes
from plates.answers.results import Basis
from plates.errors import ImpossibleEvidence, LimitError, QueryError
from plates.evaluation.elements import picks
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.exact.lowering.lowering import Lowering
from plates.exact.network.marginals import point_mass
from plates.exact.network.network import Network
from plates.exact.network.sensitivity import sensitivities
from plates.exact.network.structure import Potential
from plates.language.program import Declaration, Evidence, Program, Question
from plates.language.syntax import Declare, Number, Operation, State
from plates.methods.exact.network import NetworkMethod
from plates.methods.exact.network_tables import conditional_of, potential_of
from plates.methods.targets.evidence import condition_of
from plates.methods.targets.target import states_of, target_of
from plates.queries.request import Request
from plates.queries.tables import element_names


class _Posed(NamedTuple):
    """A network with a question's evidence. The other fields have an item for each variable."""

    network: Network
    event: Sequence[Potential]
    evidence: dict[int, int]
    settings: dict[int, int]
    extra: Sequence[Potential]
    states: Sequence[Sequence[State]]
    owners: Sequence[str]  # the declaration that each variable is an element of


def sensitivity(request: Request, question: Question) -> Sensitivity:
    request.require_exact(question)
    method = request.network()
    posed = (method and _of_network(request, question, method)) or _unrolled(request, question)
    network, owners = posed.network, posed.owners
    chance, slopes = sensitivities(network, posed.event, posed.evidence, posed.settings, posed.extra)
    shared: dict[str, dict[object, list[Potential]]] = {}  # elements with equal tables share one
    for table in network.potentials:
        if table.child is not None:
            owner, plated = owners[table.child], owners[table.child] != network.names[table.child]
            key = plated and (*(owners[number] for number in table.scope), table.values.tobytes())
            shared.setdefault(owner, {}).setdefault(key, []).append(table)
    if not shared:
        raise QueryError("sensitivity is to the tables of variables, and this model has none")
    found, axes = {}, dict[str, TableAxes]()
    for owner, groups in shared.items():
        for first, *others in groups.values():
            element = network.names[first.scope[-1]] + f" and {len(others):,} more" * bool(others)
            name = element if len(groups) > 1 else owner
            own = [slopes[table.child] for table in (first, *others) if table.child in slopes]
            order = _as_written(request.model.program, [owners[number] for number in first.scope])
            found[name] = sum(own, np.zeros(first.values.shape)).transpose(order)
            names = owners if others else network.names
            axes[name] = [(names[first.scope[axis]], posed.states[first.scope[axis]]) for axis in order]
    basis = method.basis if method else Basis("exact", request.described)
    return Sensitivity(found, axes, chance, question.text, basis)


def _as_written(program: Program, scope: Sequence[str]) -> list[int]:
    """A table's axes, with the parents in the order that the model names them."""
    *parents, child = scope
    written = through_lets(program, program.declarations[child].parent_names)
    return [*sorted(range(len(parents)), key=lambda axis: written.index(parents[axis])), len(parents)]


def _event(request: Request, question: Question) -> list[Evidence]:
    for term in question.targets:
        if term.type.shape or target_of(request.model.bound, term).elements.shape:
            raise QueryError(f"sensitivity needs one event, but {term.text} is many: name one element")
    return [Evidence("condition", term, None, term.text) for term in question.targets]


def _of_network(request: Request, question: Question, method: NetworkMethod) -> _Posed | None:
    tables, event = method.tables, NetworkMethod(method.tables)
    for item in _event(request, question):
        match item.subject.expression:
            case Operation((subject, Number(value)), ("==",)) if (
                number := tables.number(subject)
            ) is not None and (code := tables.code_of(number, value)) is not None:
                event.extra += (Potential((number,), point_mass(tables.sizes[number], code)),)
            case _ if not event.take([item], None):
                return None
    return _Posed(
        tables.network,
        event.extra,
        method.evidence,
        method.settings,
        method.extra,
        tables.states,
        tables.names,
    )


def _unrolled(request: Request, question: Question) -> _Posed:
    """Each element of a finite variable becomes a variable, and its data becomes evidence."""
    problem, bound = request.problem, request.problem.bound
    event = [condition_of(bound, item) for item in _event(request, question)]
    lowering = _without_finite_data(problem, event)
    starts, elements, states, owners = {}, list[str](), list[Sequence[State]](), list[str]()
    evidence, settings = dict[int, int](), dict[int, int]()
    for name, variable in lowering.variables.items():
        assert variable.states is not None
        starts[name], values = len(elements), variable.states.tolist()
        owner = cast(Declare, problem.declarations[name].statement).name  # a twin's is its original
        elements += element_names(bound, owner)
        states += [states_of(bound, problem.declarations[name].type) or values] * variable.count
        owners += [owner] * variable.count
        data, set_at = bound.values.get(name), problem.intervened.get(name, ())
        for element, value in zip(data.positions.tolist(), data.array.tolist(), strict=True) if data else ():
            if value not in values:
                raise ImpossibleEvidence(f"the evidence is impossible: {name} is never {value}")
            is_set = name not in lowering.problem.intervened and (set_at is None or element in set_at)
            (settings if is_set else evidence)[starts[name] + element] = values.index(value)
    sizes = list(map(len, states))
    tables, indicators, extra = list[Potential](), list[Potential](), list[Potential]()
    for item in lowering.declarations:
        frame = lowering.frame(item).at
        kind = tables if item.name in starts else indicators if any(item is own for own in event) else extra
        for at, factor in lowering.parts_of(item):
            children = picks.as_array(picks.narrow(frame, at), factor.count).tolist()
            for instance, child in enumerate(children):
                table = potential_of(factor, starts, instance)
                kind.append(
                    conditional_of([table], starts[item.name] + child, sizes) if kind is tables else table
                )
    if lowering.faults:
        raise lowering.faults[0].error
    return _Posed(Network(elements, sizes, tables), indicators, evidence, settings, extra, states, owners)


def _without_finite_data(problem: Problem, event: Sequence[Declaration]) -> Lowering:
    """So that each variable with states has its whole table. Any other data is a likelihood."""
    declarations, bound = problem.declarations, problem.bound
    names = [
        n for n, item in declarations.items() if item.random and item.type.has_states and not item.type.shape
    ]
    blank = replace(bound, values={name: own for name, own in bound.values.items() if name not in names})
    intervened = {name: at for name, at in problem.intervened.items() if name not in names}
    if (count := sum(bound.domain_of(name).count for name in declarations)) > limits.unrolled_nodes:
        raise LimitError(f"sensitivity would unroll {count:,} elements, past plates.limits.unrolled_nodes")
    lowering = Lowering(Problem(blank, problem.graph, (*problem.conditions, *event), intervened), names)
    lowering.thresholds = False
    for name, variable in lowering.variables.items():
        if not variable.finite or declarations[name].type.shape:
            raise QueryError(f"sensitivity needs each unknown to be one finite value, which {name} is not")
    return lowering
