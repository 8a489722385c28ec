"""Who does the work on the pieces of a large table: this process's threads, or a Dask cluster."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from plates import limits
from plates.errors import ClusterError

_FAN = 32  # results that one task adds up
_MOST_THREADS = 4  # each holds a piece
_CONNECT_SECONDS = 10


class Weighed(Protocol):
    @property
    def nbytes(self) -> int: ...


Result = TypeVar("Result")
Value = TypeVar("Value", bound=Weighed)


class Kept(Generic[Value]):
    """A value that can be made again. Only the way to make it is ever sent or spilled to disk."""

    def __init__(self, make: Callable[[], Value], room: Callable[[int], bool] | None = None) -> None:
        self._make, self._room, self._bytes = make, room, 0
        self._value: Value | None = None

    def get(self) -> Value:
        value = self._value
        if value is None:
            value = self._make()
            self._bytes = value.nbytes
            if self._room is None or self._room(self._bytes):
                self._value = value
        return value

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_value": None}

    def __sizeof__(self) -> int:
        """By which Dask sends work to where the value is, and lets it go when memory runs short."""
        return self._bytes


class Workers:
    """Threads. Results are added in the same order whoever does the work, so that sums agree to the last bit."""

    def __init__(self, executor: Any, count: int) -> None:
        self._executor, self.count = executor, count

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return self._executor.submit(work, *arguments)

    def _results(self, futures: list[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def share(self, value: Any) -> Any:
        """A handle for an argument that many tasks take."""
        return value

    def keep(self, makers: Iterable[Callable[[], Weighed]]) -> list[Any]:
        """Handles that tasks receive as `Kept` values. As many as take little memory are made only once."""
        taken: list[int] = []

        def room(size: int) -> bool:
            if fits := sum(taken) + size <= limits.table_bytes // 4:
                taken.append(size)
            return fits

        return [Kept(make, room) for make in makers]

    def each(self, work: Callable[..., Result], items: Iterable[Any], *shared: Any) -> Iterator[Result]:
        """`work(item, *shared)` in order, never far ahead of the reader."""
        futures = (self._submit(work, item, *shared) for item in items)
        ahead = deque(islice(futures, 2 * self.count))
        while ahead:
            result: Result = self._results([ahead.popleft()])[0]
            yield result
            ahead.extend(islice(futures, 1))

    def total(
        self,
        add: Callable[[Result, Result], Result],
        work: Callable[..., Result],
        items: Sequence[Any],
        *shared: Any,
    ) -> Result:
        terms: Iterator[Result] = self.each(work, items, *shared)
        return reduce(add, _summed(partial(_fold, add), terms, len(items)))


class _Cluster(Workers):
    """Dask places the tasks, and after a worker's death makes again whatever it held."""

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return self._executor.submit(work, *arguments, pure=False)

    def _results(self, futures: list[Any]) -> list[Any]:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            return list(self._executor.gather(futures))
        except KilledWorker as error:
            raise ClusterError(
                "several workers died on one piece of the data: give them more memory, "
                "or lower plates.limits.table_bytes for smaller pieces"
            ) from error
        except (CancelledError, OSError) as error:
            raise ClusterError(f"the cluster stopped before the work was done: {error}") from error

    def share(self, value: Any) -> Any:
        return self._submit(partial(_same, value))

    def keep(self, makers: Iterable[Callable[[], Weighed]]) -> list[Any]:
        return [self._submit(_made, Kept(make)) for make in makers]

    def total(
        self,
        add: Callable[[Result, Result], Result],
        work: Callable[..., Result],
        items: Sequence[Any],
        *shared: Any,
    ) -> Result:
        futures = self._executor.map(partial(_with_shared, work, shared), items, pure=False)
        sums = _summed(partial(self._submit, _fold, add), iter(futures), len(items))
        return reduce(add, self._results(list(sums)))  # type: ignore[no-any-return]


def _summed(fold: Callable[..., Result], terms: Iterator[Result], count: int) -> Iterator[Result]:
    """At most `_FAN` partial sums, by a tree."""
    if count <= _FAN:
        return terms
    groups = math.ceil(count / _FAN)
    return _summed(fold, (fold(*islice(terms, _FAN)) for _ in range(groups)), groups)


def _fold(add: Callable[[Result, Result], Result], *terms: Result) -> Result:
    return reduce(add, terms)


def _with_shared(work: Callable[..., Result], shared: tuple[Any, ...], item: Any) -> Result:
    return work(item, *shared)


def _same(value: Result) -> Result:
    return value


def _made(kept: Kept[Value]) -> Kept[Value]:
    kept.get()
    return kept


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def workers(scheduler: Any = None) -> Iterator[Workers]:
    """Threads, or the cluster of a Dask client, of a scheduler's address, or a new one for "local"."""
    with ExitStack() as stack:
        if scheduler is None:
            from concurrent.futures import ThreadPoolExecutor

            from threadpoolctl import threadpool_limits

            count = min(cores(), _MOST_THREADS)
            stack.enter_context(threadpool_limits(1))
            executor = ThreadPoolExecutor(count)
            stack.callback(executor.shutdown, cancel_futures=True)
            yield Workers(executor, count)
        else:
            client = stack.enter_context(connected(scheduler))
            yield _Cluster(client, max(sum(client.nthreads().values()), 1))


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise ClusterError(
            'a scheduler needs Dask: in the project\'s folder, run pip install ".[cluster]"'
        ) from None
    return distributed


def local_cluster(count: int | None = None) -> Any:
    """A single-threaded process for each core, on the loopback address only and with no dashboard."""
    import logging

    loopback = "127.0.0.1"
    return _distributed().LocalCluster(
        n_workers=count or cores(),
        threads_per_worker=1,
        host=loopback,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{loopback}:0"},  # or its health page would take port 8787
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A Dask client. What is started here is closed here."""
    distributed = _distributed()
    if isinstance(scheduler, distributed.Client):
        if scheduler.status != "running":
            raise ClusterError("the Dask client is closed: make a new one")
        yield scheduler
        return
    address = getattr(scheduler, "scheduler_address", scheduler)
    if not isinstance(address, str) or not address.strip():
        raise ClusterError(f'scheduler must be a Dask client, an address or "local", not {scheduler!r}')
    with ExitStack() as stack:
        try:
            target = stack.enter_context(local_cluster()) if address == "local" else address
            client = distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            advice = (
                'in a script, put the work under `if __name__ == "__main__":`'
                if address == "local"
                else "give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786, or local"
            )
            raise ClusterError(f"cannot reach the scheduler {address} ({error}): {advice}") from error
        stack.callback(client.close)
        yield client
