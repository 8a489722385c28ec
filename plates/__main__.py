"""The `plates` program."""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0, 1 for a fault in the model, data or query, 2 for wrong usage, 130 if interrupted."""
    try:
        from plates.shell.cli import run_command

        return run_command(arguments)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
