"""Timing, peak memory, agreement checks and the table of ratios that every suite shares.

A suite is a module of this folder with `run(quick: bool) -> Report`:

    report = Report("Mixtures", peer="scikit-learn")
    ours, theirs = side_by_side(fit_ours, fit_theirs)
    agree("log-likelihood", ours.value, theirs.value, 1e-6)
    report.add("EM", "n = 1e6", ours, theirs, target=5)
"""

import gc
import math
import multiprocessing
import os
import platform
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil


class Disagreement(Exception):
    """We and a peer gave different answers, so the times mean nothing."""


class Unavailable(Exception):
    """A suite lacks its data or its peer."""


@dataclass(frozen=True)
class Measure:
    """The best time of some work and its result, or why it has none."""

    seconds: float = math.inf
    value: Any = None
    peak_bytes: int | None = None
    failure: str = ""


def reference_data() -> Path:
    setting = os.environ.get("PLATES_TEST_DATA")
    if not setting or not Path(setting).is_dir():
        raise Unavailable("set PLATES_TEST_DATA to the folder of reference data")
    return Path(setting)


def side_by_side(
    *works: Callable[[], Any],
    budget: float = 1.0,
    rounds: int = 7,
    clock: Callable[[], float] = time.perf_counter,
) -> list[Measure]:
    """Run the works in turn, `rounds` times or until `budget` seconds are spent, and keep each one's best."""
    best = [Measure() for _ in works]
    deadline = time.perf_counter() + budget
    for _ in range(rounds):
        for index, work in enumerate(works):
            start = clock()
            value = work()
            seconds = clock() - start
            best[index] = Measure(min(seconds, best[index].seconds), value)
        if time.perf_counter() > deadline:
            break
    return best


def with_allocations(ours: Callable[[], Any], theirs: Callable[[], Any], budget: float = 4) -> list[Measure]:
    """Side by side, and with the most that Python and numpy allocate during each."""
    peaks = []
    ours()  # loads libraries and kernels
    for work in ours, theirs:
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    measures = side_by_side(ours, theirs, budget=budget, rounds=25)
    return [replace(measure, peak_bytes=peak) for measure, peak in zip(measures, peaks, strict=True)]


def isolated(
    prepare: Callable[..., Callable[[], Any]], *arguments: Any, memory: float = 4 * 2**30, timeout: float = 60
) -> Measure:
    """Time `prepare(*arguments)()` once in a new process, which is ended if it passes either limit.

    `prepare` must be a module's own function, and is not timed. The peak is the whole process's
    resident memory.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_measure_here, args=(sender, prepare, arguments))
    child.start()
    sender.close()
    deadline = time.monotonic() + timeout
    try:
        watched = psutil.Process(child.pid)
        while not receiver.poll(0.02):
            if watched.memory_info().rss > memory:
                return Measure(failure=f"over {bytes_text(memory)}")
            if time.monotonic() > deadline:
                return Measure(failure=f"over {timeout:g} s")
        return receiver.recv()
    except (EOFError, psutil.NoSuchProcess):
        return Measure(failure="crashed")
    finally:
        child.kill()
        child.join()


def _measure_here(
    sender: Connection, prepare: Callable[..., Callable[[], Any]], arguments: tuple[Any, ...]
) -> None:
    try:
        work = prepare(*arguments)
        gc.collect()
        [measure] = side_by_side(work, rounds=1)
        sender.send(Measure(measure.seconds, measure.value, _peak_bytes()))
    except Exception as error:  # whatever a peer raises is its result
        sender.send(Measure(failure=type(error).__name__))


def whole_process(folder: Path, *arguments: object) -> Measure:
    """Of a Python script, whose value is what it leaves in the folder's `out.npz`."""
    begun = time.perf_counter()
    child, peak = psutil.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL), 0
    while child.poll() is None:  # the peak that the system reports for a child includes its parent's
        with suppress(psutil.Error):
            peak = max(peak, child.memory_info().rss)
        time.sleep(0.005)
    if child.returncode:
        return Measure(failure="failed")
    return Measure(time.perf_counter() - begun, dict(np.load(folder / "out.npz")), peak)


def _peak_bytes() -> int:
    status = Path("/proc/self/status")  # on Linux, `getrusage` would include the parent's peak
    if status.exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    if platform.system() == "Windows":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def fastest(*measures: Measure) -> Measure:
    return min(measures, key=lambda measure: measure.seconds)


def agree(what: str, ours: Any, theirs: Any, tolerance: float, relative: float = 0.0) -> None:
    """Raise `Disagreement` unless the numbers or arrays have one shape and are close."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    if ours.shape != theirs.shape:
        raise Disagreement(f"{what}: our shape is {ours.shape} and the peer's {theirs.shape}")
    if not np.allclose(ours, theirs, rtol=relative, atol=tolerance):
        raise Disagreement(f"{what}: the answers differ by {np.abs(ours - theirs).max():.3g}")


@dataclass(frozen=True)
class Row:
    work: str
    case: str
    ours: Measure
    theirs: Measure
    target: float | None
    peer: str

    @property
    def ratio(self) -> float | None:
        return None if self.ours.failure or self.theirs.failure else self.theirs.seconds / self.ours.seconds


@dataclass
class Report:
    """Rows of one `work` share a target, which their geometric mean is to reach."""

    title: str
    peer: str = ""
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(
        self,
        work: str,
        case: str,
        ours: Measure | float,
        theirs: Measure | float,
        target: float | None = None,
        peer: str = "",
    ) -> None:
        """Record a comparison. A bare number is a time in seconds."""
        ours, theirs = (m if isinstance(m, Measure) else Measure(m) for m in (ours, theirs))
        self.rows.append(Row(work, case, ours, theirs, target, peer or self.peer))

    def markdown(self) -> str:
        works: dict[str, list[Row]] = {}
        for row in self.rows:
            works.setdefault(row.work, []).append(row)
        summary = table(
            ["Work", "Peer", "Times as fast", "Least", "Target", "Met"],
            [_summary(rows) for rows in works.values()],
        )
        details = table(
            ["Work", "Case", "plates", "Peer", "Times as fast", "Peak memory, plates / peer"],
            [_details(row) for rows in works.values() for row in rows],
        )
        return "\n\n".join([f"## {self.title}", *([summary, details] if self.rows else []), *self.notes])


def hardware() -> str:
    memory = bytes_text(psutil.virtual_memory().total)
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), {memory}, {platform.system()}, "
        f"Python {platform.python_version()}, numpy {np.__version__}"
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def _summary(rows: list[Row]) -> list[str]:
    """Cases that the peer could not finish count for nothing; one that we could not misses the target."""
    ratios, target = [row.ratio for row in rows if row.ratio is not None], rows[0].target
    mean = statistics.geometric_mean(ratios) if ratios else None
    missed = any(row.ours.failure for row in rows) or (mean is not None and mean < (target or 0))
    verdict = ["", ""] if target is None else [f"{target:g}", "no" if missed else "yes"]
    return [rows[0].work, rows[0].peer, _ratio_text(mean), _ratio_text(min(ratios, default=None)), *verdict]


def _details(row: Row) -> list[str]:
    ours, theirs = row.ours.peak_bytes, row.theirs.peak_bytes
    peaks = f"{bytes_text(ours)} / {bytes_text(theirs)}" if ours or theirs else ""
    if ours and theirs:
        peaks += f" = {ours / theirs:.2f}"
    return [row.work, row.case, time_text(row.ours), time_text(row.theirs), _ratio_text(row.ratio), peaks]


def _ratio_text(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"


def time_text(measure: Measure) -> str:
    for scale, unit in (1e-6, "µs"), (1e-3, "ms"):
        if measure.seconds < 999.5 * scale:
            return f"{measure.seconds / scale:.3g} {unit}"
    return measure.failure or f"{measure.seconds:.3g} s"


def bytes_text(count: float | None) -> str:
    return (
        "–" if count is None else f"{count / 2**30:.2f} GB" if count >= 2**30 else f"{count / 2**20:.0f} MB"
    )
