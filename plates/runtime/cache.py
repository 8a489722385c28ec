"""A bounded store of things that are dear to make, which threads may share."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(slots=True)
class _Entry(Generic[Item]):
    item: Item
    size: int
    used: bool = False


class Cache(Generic[Item]):
    """Keeps at most `count` items, whose sizes add up to at most `room`.

    The oldest goes first, unless it has been used since its last turn (second chance), so reading needs no lock.
    """

    def __init__(self, count: int, room: int) -> None:
        self._count, self._room, self._taken = count, room, 0
        self._entries: dict[Hashable, _Entry[Item]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Item | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.used = True
        return entry.item

    def put(self, key: Hashable, item: Item, size: int) -> None:
        with self._lock:
            if size > self._room or key in self._entries:
                return
            while self._taken + size > self._room or len(self._entries) >= self._count:
                oldest = next(iter(self._entries))
                entry = self._entries.pop(oldest)
                if entry.used:
                    entry.used, self._entries[oldest] = False, entry
                else:
                    self._taken -= entry.size
            self._entries[key] = _Entry(item, size)
            self._taken += size
