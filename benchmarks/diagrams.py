"""The time to draw the gallery, beside the time to start Python and import numpy; and how it grows with size.

Every random model is also read back from its SVG and checked for overlaps and misplaced nodes.
"""

import statistics
import subprocess
import sys
from functools import partial

from benchmarks.harness import Disagreement, Report, side_by_side
from docs.make_gallery import EXAMPLES, GALLERY
from plates.diagram.render import render
from plates.runtime.files import read_text
from tests.diagram.pictures import Picture, bound_of
from tests.diagram.random_models import random_model

RANDOM_MODELS, QUICK_RANDOM_MODELS = 200, 20
GROWTH = [(10, 3), (20, 3), (40, 3), (100, 0), (300, 0), (1000, 0)]  # nodes and plates


def import_numpy() -> None:
    subprocess.run([sys.executable, "-c", "import numpy"], check=True)


def run(quick: bool) -> Report:
    report = Report("Diagrams", peer='`python -c "import numpy"`')
    for name in list(GALLERY)[:: 4 if quick else 1]:
        bound = bound_of(read_text(EXAMPLES / f"{name}.plate"))
        ours, theirs = side_by_side(partial(render, bound, "svg"), import_numpy, rounds=3, budget=3)
        report.add("Gallery model to SVG", name, ours, theirs, target=1 / 3)
    for nodes, plates in GROWTH[:: 3 if quick else 1]:
        bound = bound_of(random_model(0, nodes, plates))
        ours, theirs = side_by_side(partial(render, bound, "svg"), import_numpy, rounds=2)
        report.add("Random model to SVG", f"{nodes} nodes, {plates} plates", ours, theirs)
    report.notes.append(check_random_models(QUICK_RANDOM_MODELS if quick else RANDOM_MODELS))
    return report


def check_random_models(count: int) -> str:
    seconds, split = [], 0
    for seed in range(count):
        bound = bound_of(random_model(seed))
        [measure] = side_by_side(partial(render, bound, "svg"), rounds=1)
        if faults := Picture(measure.value.content).faults(bound.program):
            raise Disagreement(f"random model {seed}: {faults[0]}")
        seconds.append(measure.seconds)
        split += bool(measure.value.notes)
    return (
        f"All {count} random models of up to 15 nodes and 4 plates passed the geometric check, {split} with a "
        f"split plate. The median took {statistics.median(seconds):.2f} s and the slowest {max(seconds):.2f} s."
    )
