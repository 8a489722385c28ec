"""Who does the work on the pieces of a fold: the calling thread, a pool of threads, or a Dask cluster."""

from __future__ import annotations

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import lru_cache, partial, reduce
from itertools import islice
from typing import Any, Generic, TypeVar

from plates import limits
from plates.errors import ClusterError

_FAN = 32  # results that one task adds up
_MOST_THREADS = 4  # each holds a piece
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 10  # between looks at a silent cluster; two in a row that find no worker end the wait


Result = TypeVar("Result")
Value = TypeVar("Value")
Combine = Callable[[Result, Result], Result]


class Kept(Generic[Value]):
    """Values that can be made again. Only the way to make them is ever sent or spilled to disk."""

    def __init__(self, make: Callable[[], Iterable[Value]], bytes_of: Callable[[Value], int]) -> None:
        self._make, self._bytes_of, self._bytes = make, bytes_of, 0
        self._values: list[Value] | None = None
        self.room: Callable[[int], bool] | None = None  # whether this many bytes may stay; if None, any may

    def get(self) -> list[Value]:
        values = self._values
        if values is None:
            values = list(self._make())
            self._bytes = sum(map(self._bytes_of, values))
            if self.room is None or self.room(self._bytes):
                self._values = values
        return values

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_values": None}

    def __sizeof__(self) -> int:
        """By which Dask sends work to where the values are, and lets them go when memory runs short."""
        return self._bytes


class Workers:
    """The calling thread alone."""

    count = 1

    def share(self, value: Any) -> Any:
        """A handle for an argument that many tasks take."""
        return value

    def keep(self, values: Iterable[Kept[Any]]) -> list[Any]:
        """Handles that tasks receive as these values. Together they hold a quarter of `limits.table_bytes` at most."""
        taken: list[int] = []

        def room(size: int) -> bool:
            if fits := sum(taken) + size <= limits.table_bytes // 4:
                taken.append(size)
            return fits

        handles = list(values)
        for kept in handles:
            kept.room = room
        return handles

    def each(self, work: Callable[..., Result], items: Iterable[Any], *shared: Any) -> Iterator[Result]:
        """`work(item, *shared)` in order, never far ahead of the reader."""
        return (work(item, *shared) for item in items)

    def total(self, work: Callable[[Any], Result], items: Sequence[Any], combine: Combine[Result]) -> Result:
        """Combined by a tree whose shape depends only on the number of items."""
        return reduce(combine, _partial_sums(partial(_combined, combine), self.each(work, items), len(items)))


class _Pool(Workers):
    """The threads of an executor."""

    def __init__(self, executor: Any, count: int) -> None:
        self._executor, self.count = executor, count

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return self._executor.submit(work, *arguments)

    def _results(self, futures: list[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def each(self, work: Callable[..., Result], items: Iterable[Any], *shared: Any) -> Iterator[Result]:
        futures = (self._submit(work, item, *shared) for item in items)
        ahead = deque(islice(futures, 2 * self.count))
        while ahead:
            yield self._results([ahead.popleft()])[0]
            ahead.extend(islice(futures, 1))


class _Cluster(_Pool):
    """Dask places the tasks, and after a worker's death makes again whatever it held."""

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return self._executor.submit(work, *arguments, pure=False)

    def _results(self, futures: list[Any]) -> list[Any]:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            for future in futures:
                self._wait(future)
            return list(self._executor.gather(futures))
        except KilledWorker as error:
            raise ClusterError(
                "several workers died on one piece of the data: give them more memory, "
                "or lower plates.limits.table_bytes for smaller pieces"
            ) from error
        except (CancelledError, OSError) as error:
            raise ClusterError(f"the cluster stopped before the work was done: {error}") from error

    def _wait(self, future: Any) -> None:
        deserted = False
        while not future.done():
            with suppress(TimeoutError):
                future.exception(timeout=_WORKER_SECONDS)
                return
            before, deserted = deserted, not self._executor.nthreads()
            if before and deserted:
                raise ClusterError(
                    "the cluster has no workers: start some with `dask worker ADDRESS`, "
                    "or wait for them with client.wait_for_workers(1)"
                )

    def share(self, value: Any) -> Any:
        return self._submit(partial(_same, value))

    def keep(self, values: Iterable[Kept[Any]]) -> list[Any]:
        return [self._submit(_made, kept) for kept in values]

    def total(self, work: Callable[[Any], Result], items: Sequence[Any], combine: Combine[Result]) -> Result:
        futures = self._executor.map(work, items, pure=False)
        sums = _partial_sums(partial(self._submit, _combined, combine), iter(futures), len(items))
        results: list[Result] = self._results(list(sums))
        return reduce(combine, results)


def _partial_sums(add_up: Callable[..., Result], terms: Iterator[Result], count: int) -> Iterator[Result]:
    """At most `_FAN` of them."""
    if count <= _FAN:
        return terms
    groups = math.ceil(count / _FAN)
    return _partial_sums(add_up, (add_up(*islice(terms, _FAN)) for _ in range(groups)), groups)


def _combined(combine: Combine[Result], *terms: Result) -> Result:
    return reduce(combine, terms)


def _same(value: Result) -> Result:
    return value


def _made(kept: Kept[Value]) -> Kept[Value]:
    kept.get()
    return kept


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(1)
def _linear_algebra(modules: int) -> Any:
    """Its libraries take 15 ms to find, so they are sought again only once more `modules` are loaded."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    limit: AbstractContextManager[Any] = _linear_algebra(len(sys.modules)).limit(limits=1)
    return limit


@contextmanager
def threads(most: int) -> Iterator[Workers]:
    """Up to one for each core, each with a single thread of linear algebra."""
    from concurrent.futures import ThreadPoolExecutor

    count = min(cores(), most)
    with one_blas_thread():
        executor = ThreadPoolExecutor(count)
        try:
            yield _Pool(executor, count)
        finally:
            executor.shutdown(cancel_futures=True)


@contextmanager
def workers(scheduler: Any = None) -> Iterator[Workers]:
    """Threads, or the cluster of a Dask client, of a scheduler's address, or a new one for "local"."""
    if scheduler is None:
        with threads(_MOST_THREADS) as pool:
            yield pool
    else:
        with connected(scheduler) as client:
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
