"""Whole `plates` processes, against a process that only imports numpy."""

import compileall
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import plates
from benchmarks.harness import Disagreement, Report, side_by_side

EXAMPLES = Path(__file__).parent.parent / "examples"
# The work, its arguments, what it must print, and the most times as long as the import that it may take.
CASES = [
    ("--help", ["--help"], "Commands", 2),
    ("query on the coin", ["query", EXAMPLES / "coin.plate", "P(theta)"], "Beta(9, 5)", 6),
    ("query on a network", ["query", EXAMPLES / "sprinkler.plate", "P(rain | grass = wet)"], "exact", None),
    ("check", ["check", EXAMPLES / "lda.plate"], "ok", None),
    ("render", ["render", EXAMPLES / "lda.plate", "-o", "-"], "<svg", None),
]


def process(*arguments: str | Path) -> Callable[[], str]:
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace")


def run(quick: bool) -> Report:
    report = Report("Start-up", peer='python -c "import numpy"')
    compileall.compile_dir(Path(plates.__file__).parent, quiet=1)  # as pip does when it installs
    for work, arguments, printed, most in CASES[: 2 if quick else None]:
        ours, theirs = side_by_side(
            process("-m", "plates", *arguments), process("-c", "import numpy"), budget=3 if quick else 10
        )
        if printed not in ours.value:
            raise Disagreement(f"{work} did not print {printed}")
        case = f"{ours.seconds / theirs.seconds:.1f} times as long"
        report.add(f"plates {work}", case, ours, theirs, target=most and round(1 / most, 3))
    return report
