"""Mutual information of one variable with each of the others (Cover and Thomas, 2006, chapter 2).

It is the mean, over the target's states, of how far another variable's posterior then moves.
"""

from __future__ import annotations

import numpy as np

from plates.answers.distributions.laws import Finite
from plates.answers.networks import Information
from plates.answers.results import Basis
from plates.errors import QueryError
from plates.language.program import Question
from plates.methods.exact.method import Exact
from plates.methods.exact.network import NetworkMethod
from plates.methods.targets.target import target_of, together, variable_target
from plates.queries.request import Request
from plates.queries.tables import element_names
from plates.runtime.arrays import Array

_ROUNDING = 1e-26  # bits: the square of a few rounding errors, which is all that independence leaves


def information(request: Request, question: Question) -> Information:
    request.require_exact(question)
    method = request.network()
    if method and (target := method.tables.number(question.targets[0].expression)) is not None:
        return Information(_of_network(method, target), question.text, method.basis)
    return Information(_of_problem(request, question), question.text, Basis("exact", request.described))


def _of_network(method: NetworkMethod, target: int) -> dict[str, float]:
    """From the target's joint posterior with each variable, all in one forward and reverse pass."""
    network, evidence = method.network, method.evidence
    joints = network.marginals(evidence, method.extra, network.axes([target]))
    joint = np.concatenate(joints).reshape(-1, network.sizes[target]).T
    shares = _shares(joint, joints[target].sum(axis=0).reshape(-1, 1))
    bits = np.add.reduceat(shares, np.cumsum([0, *network.sizes[:-1]])).tolist()
    known = {target, *evidence, *method.settings}
    return {name: bits[number] for number, name in enumerate(network.names) if number not in known}


def _of_problem(request: Request, question: Question) -> dict[str, float]:
    """From the target's joint posterior with each element of each variable, all in one elimination."""
    problem, bound = request.problem, request.problem.bound
    exact, target = Exact(problem, request.options, request.described), target_of(bound, question.targets[0])
    single = target.type.discrete and not target.type.shape and not target.elements.shape
    if not single or not isinstance(exact.laws([(target,)])[0], Finite):
        raise QueryError(f"information needs one finite variable before the bar, which {target.text} is not")
    others = {}
    for name, item in problem.declarations.items():
        if item.random and item.type.discrete and not (item.type.shape or item.implicit):
            wanted = np.ones(bound.domain_of(name).count, bool)
            wanted[bound.values[name].positions if name in bound.values else []] = False
            wanted[target.frame.at if item is target.declaration else []] = False
            at = np.flatnonzero(wanted)
            other = variable_target(bound, name, at if item.plates else None)
            if len(at) and (item.type.has_states or isinstance(exact.laws([(other,)])[0], Finite)):
                others[name] = at, together((target, other))
    found: dict[str, float] = {}
    for (name, (at, _)), law in zip(others.items(), exact.laws([g for _, g in others.values()]), strict=True):
        assert isinstance(law, Finite)
        bits = _shares(law.probs, law.probs.sum(axis=-1, keepdims=True)).sum(axis=-1)
        elements = element_names(bound, name)
        found |= {elements[element]: own for element, own in zip(at, bits.tolist(), strict=True)}
    return found


@np.errstate(divide="ignore", invalid="ignore")
def _shares(joint: Array, chances: Array) -> Array:
    """The bits that each state of the other variable adds, from `joint` (…, target's states, other's states).

    The terms p log(p / q) - p + q are never negative, so that a small sum is not lost to cancellation."""
    other = joint.sum(axis=-2, keepdims=True)
    apart = chances * other
    gap = joint - apart
    logs = np.where(abs(gap) < apart / 2, np.log1p(gap / apart), np.log(joint / chances) - np.log(other))
    bits = (np.where(joint > 0, joint * logs, 0) - gap).sum(axis=-2) / np.log(2)
    return np.where(bits > _ROUNDING * other[..., 0, :], bits, 0)
