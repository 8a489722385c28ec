"""Posteriors as annotations of a diagram's nodes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from plates.answers.display.blocks import Detail
from plates.answers.display.excerpt import Excerpt
from plates.answers.display.numbers import number, summary
from plates.answers.laws import Finite
from plates.answers.posterior import Posterior
from plates.diagram.figure.figure import Annotation

_ELEMENTS = 100  # of one variable, which only the unrolled view has nodes for
_BARS = 8  # a count with more states than this is summarised


def annotate(posteriors: Mapping[str, Posterior]) -> dict[str, Annotation]:
    """Bars for the states, or the mean ± the deviation. A vector gets none."""
    found: dict[str, Annotation] = {}
    for name, posterior in posteriors.items():
        excerpt, shape = Excerpt(posterior, Detail(_ELEMENTS)), posterior.elements.shape
        if excerpt.cell_shape or not excerpt.count:
            continue
        places = zip(*np.unravel_index(excerpt.elements, shape), strict=True) if shape else [()]
        nodes = [f"{name}[{', '.join(map(str, place))}]" if place else name for place in places]
        if len(shape) < len(posterior.elements.labels()):  # ragged, so the positions are flat
            nodes = excerpt.names
        found.update(zip(nodes, _of_each(excerpt), strict=True))
    return found


def _of_each(excerpt: Excerpt) -> list[Annotation]:
    if isinstance(excerpt.law, Finite) and not (excerpt.law.formula and excerpt.probs.shape[1] > _BARS):
        states = excerpt.law.state_names
        return [Annotation(bars=tuple(zip(states, probs, strict=True))) for probs in excerpt.probs.tolist()]
    return [
        Annotation(" ± ".join(summary(mean, sd, (), 0, 2)) if sd else f"= {number(mean, 4)}")
        for mean, sd, *_ in excerpt.summaries.tolist()
    ]
