"""All the new rows in one approximation: by a guide, or for a model too large to solve again for each row."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from plates.answers.posterior import Posterior
from plates.data.streaming.independence import row_plate
from plates.evaluation.elements.frame import frame_at
from plates.evaluation.elements.slicing import take_rows
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.methods.components import has_many_modes, is_beyond_elimination, numbers_in
from plates.methods.method import Options
from plates.methods.registry import solve
from plates.methods.targets.target import Target


def at_once(
    old: Problem, new: Problem, target: Target, options: Options, given: Callable[[], str]
) -> Posterior | None:
    """None if the rows are to be taken one by one. A variable's guide is the model's own way to encode a row."""
    informative = numbers_in(new, new.observed) > numbers_in(old, old.observed)
    program, index = new.bound.program, row_plate(new.bound.program) if target.frame.count else None
    one_mode = options.method == "auto" and has_many_modes(new)
    if not (one_mode or options.method == "variational" or (program.guides and (index or informative))):
        return None
    if index:
        new, target = _without_old_rows(new, target, index)
    if options.method == "auto" and informative and _is_encoded(new, target.text):
        options = replace(options, method="variational")
    if not index and options.method != "variational" and not (one_mode and is_beyond_elimination(new)):
        return None
    if informative and not index:
        new = replace(new, earlier=old)
    (found,) = solve(
        new, options, given, lambda method: method.posteriors([(target,)]), "always" if one_mode else "never"
    )
    if informative and not index:
        found.basis = found.basis.noting(
            "the new rows were solved together, so they inform each other a little"
        )
    return found


def _is_encoded(problem: Problem, name: str) -> bool:
    """Whether it is a guided variable or a `let` of such, and the guides have all the data that they read."""
    program = problem.bound.program
    guides = program.guides

    def lacking(names: Iterable[str]) -> set[str]:
        read = through_lets(program, names)
        return {own for own in read if program.declarations[own].random and not problem.complete(own)}

    needed = lacking([name])
    read = lacking(own for guide in guides.values() for own in guide.parent_names)
    return bool(needed) and needed | read <= guides.keys()


def _without_old_rows(problem: Problem, target: Target, index: str) -> tuple[Problem, Target]:
    frame, plates = target.frame, target.frame.domain.plates
    rows, places = np.unique(np.broadcast_to(frame.coordinate(index), frame.count), return_inverse=True)
    bound = take_rows(problem.bound, index, rows)
    at = bound.domain(plates).locate([places, *map(frame.coordinate, plates[1:])])[0]
    return Problem(bound, problem.graph), replace(target, frame=frame_at(bound, plates, at))
