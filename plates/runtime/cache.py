"""A bounded store of things that are dear to make, which threads may share."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Cache(Generic[Item]):
    """Keeps at most `count` items whose sizes add up to at most `room`, dropping the least recently used."""

    def __init__(self, count: int, room: int) -> None:
        self._count, self._room, self._used = count, room, 0
        self._entries: OrderedDict[Hashable, tuple[Hashable, Item, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Item | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            stored_key, item, _ = entry
            self._entries.move_to_end(stored_key)  # found by identity, without comparing long keys again
            return item

    def put(self, key: Hashable, item: Item, size: int) -> None:
        with self._lock:
            if size <= self._room and key not in self._entries:
                self._entries[key] = key, item, size
                self._used += size
            while self._used > self._room or len(self._entries) > self._count:
                _, (_, _, freed) = self._entries.popitem(last=False)
                self._used -= freed
