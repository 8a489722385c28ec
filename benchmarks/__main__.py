"""Runs the suites and prints their reports as Markdown."""

import argparse
import importlib
import sys
from pathlib import Path

from benchmarks.harness import Disagreement, Unavailable, hardware


def main() -> int:
    paths = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    known = [path.stem for path in paths if "\ndef run(" in path.read_text(encoding="utf-8")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(known)}; all by default"
    )
    parser.add_argument("--quick", action="store_true", help="fewer and smaller cases")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites).difference(known):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    print(f"# Benchmarks\n\n{hardware()}", flush=True)
    status = 0
    for suite in arguments.suites or known:
        try:
            report = importlib.import_module(f"benchmarks.{suite}").run(arguments.quick)
        except ModuleNotFoundError as error:
            print(f'{suite}: {error}; install the peers with pip install ".[benchmark]"', file=sys.stderr)
            status = 1
        except (Unavailable, Disagreement) as error:
            print(f"{suite}: {error}", file=sys.stderr)
            status = 1
        else:
            print(f"\n{report.markdown()}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
