"""Which kind of variational fit a model gets."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from plates.errors import NoExactRoute, NotConverged
from plates.methods.components import LARGE, numbers_in
from plates.methods.variational.approximation import Approximation, Task


def approximate(task: Task) -> Approximation:
    """Closed-form updates if the model has them, and otherwise gradients. Both would shrink a weak product."""
    from plates.methods.variational.ascent.ascent import Ascent

    with suppress(NoExactRoute, NotConverged):
        ascent = Ascent(replace(task, loose=task.may_draw))
        field, large = ascent.field, numbers_in(task.problem, task.problem.observed) > LARGE
        # A scale that is independent of what it scales shrinks, so a small model does better with a guide.
        if field.is_loose or large or ascent.has_components or not field.leftovers.has_latents:
            ascent.run(roughly=field.is_loose)
            if task.may_draw and (ascent.is_weak or field.counts_events):
                from plates.methods.variational.ascent.stochastic_em import refitted

                return refitted(ascent, task)
            if not field.is_loose:
                return ascent
    from plates.methods.variational.gradients.estimator import sampled_unknowns
    from plates.methods.variational.gradients.guided import Guided

    return Guided(task, sampled_unknowns(task))
