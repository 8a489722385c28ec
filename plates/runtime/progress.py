"""A progress bar for long work, which shows only where someone is watching and otherwise costs nothing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

_DELAY = 0.5  # seconds of work before a bar is worth showing

# Whether anyone still waits for this thread's work. If not, it stops at its next step.
still_wanted: ContextVar[Callable[[], bool]] = ContextVar("still_wanted", default=lambda: True)


class Abandoned(BaseException):
    """Like an interrupt, it passes the handlers of ordinary errors."""


class Bar:
    """Counts steps, and starts drawing at the first one after the delay. One bar shows at a time."""

    _shown: ClassVar["Bar | None"] = None

    def __init__(self, description: str, total: float | None) -> None:
        self._description, self._total, self._done = description, total, 0.0
        self._due = time.monotonic() + _DELAY if _watched() else None
        self._display: Any = None

    def advance(self, n: float = 1, note: str = "") -> None:
        if not still_wanted.get()():
            raise Abandoned
        self._done += n
        if self._display is None and self._due and Bar._shown is None and time.monotonic() > self._due:
            self._open()
        if self._display is not None:
            self._display.update(self._display.task_ids[0], completed=self._done, note=note)

    def _open(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        Bar._shown = self
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._display.add_task(self._description, total=self._total, note="")
        self._display.start()

    def close(self) -> None:
        self._due = None
        if Bar._shown is self:
            Bar._shown = None
        if self._display is not None:
            self._display.stop()


def _watched() -> bool:
    """Whether standard error is a terminal, or a notebook that can redraw a bar."""
    if "ipykernel" in sys.modules:
        from importlib.util import find_spec

        return find_spec("ipywidgets") is not None
    return sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Bar]:
    """`with progress("fitting", 100) as bar: bar.advance(1, "log likelihood -3.2")`."""
    bar = Bar(description, total)
    try:
        yield bar
    finally:
        bar.close()
