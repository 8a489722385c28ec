"""Published posteriors as whole `plates` processes, against a process that only imports numpy."""

import compileall
import re
import statistics
from pathlib import Path

import plates
from benchmarks.harness import Report, reference_data, side_by_side
from benchmarks.startup import process


def run(quick: bool) -> Report:
    report, multiples = Report("Published posteriors", peer='python -c "import numpy"'), {}
    compileall.compile_dir(Path(plates.__file__).parent, quiet=1)  # as pip does when it installs
    for model in sorted((reference_data() / "posteriors").glob("*/model.plate"))[: 3 if quick else None]:
        text, name = model.read_text(encoding="utf-8"), model.parent.name
        data = (
            [] if re.search(r'^data "', text, re.MULTILINE) else ["--data", next(model.parent.glob("data.*"))]
        )
        ours = process(
            "-m", "plates", "query", model, re.search(r"query (P\(.*\))", text)[1], *data, "--seed", "0"
        )
        measures = side_by_side(ours, process("-c", "import numpy"), budget=3, rounds=3)
        multiples[name] = measures[0].seconds / measures[1].seconds
        report.add("plates query", f"{name}, {multiples[name]:.1f} times as long", *measures)
    slowest = max(multiples, key=multiples.get)
    report.notes.append(
        f"The median takes {statistics.median(multiples.values()):.1f} times as long as the import (target: 8), "
        f"and the slowest, {slowest}, {multiples[slowest]:.1f} times (target: 30)."
    )
    return report
