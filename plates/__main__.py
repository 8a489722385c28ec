"""The `plates` program."""

import gc
import os
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0, 1 for a fault in the model, data or query, 2 for wrong usage, 130 if interrupted."""
    try:
        from plates.shell.cli import run_command

        return run_command(arguments)
    except KeyboardInterrupt:
        return 130


def program() -> None:
    """As a process of its own. Imports make many lasting objects, which Python need not search for garbage."""
    gc.set_threshold(200_000)
    # Idle threads of numpy's and scipy's BLAS spin for 2 to this power of cycles, and starve the main one.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    status = main()
    gc.freeze()  # nor as it exits
    sys.exit(status)


if __name__ == "__main__":
    program()
