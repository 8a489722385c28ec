"""Which kind of variational fit a model gets."""

from __future__ import annotations

from contextlib import suppress

from plates.errors import NoExactRoute, NotConverged
from plates.methods.components import LARGE, numbers_in
from plates.methods.variational.approximation import Approximation, Task


def approximate(task: Task) -> Approximation:
    """Closed-form updates if the model has them, and otherwise gradients."""
    from plates.methods.variational.ascent.ascent import Ascent

    with suppress(NoExactRoute, NotConverged):
        ascent, large = Ascent(task), numbers_in(task.problem, task.problem.observed) > LARGE
        # A scale that is independent of what it scales shrinks, so a small model does better with a guide.
        if large or ascent.has_components or not ascent.field.leftovers.has_latents:
            return ascent.run()
    from plates.methods.variational.gradients.estimator import sampled_unknowns
    from plates.methods.variational.gradients.guided import Guided

    return Guided(task, sampled_unknowns(task))
