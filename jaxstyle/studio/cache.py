"""A thread-safe cache with a size limit."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable


class LRUCache[Value]:
    """Evicts the least recently used entries while the sizes add up to more than `capacity`, but never the newest."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def put(self, key: Hashable, value: Value, size: int = 1) -> Value:
        with self._lock:
            self._entries[key] = value, size
            self._entries.move_to_end(key)
            while len(self._entries) > 1 and sum(size for _, size in self._entries.values()) > self._capacity:
                self._entries.popitem(last=False)
        return value

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def remove(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def get_or_create(self, key: Hashable, create: Callable[[], Value]) -> Value:
        value = self.get(key)
        return self.put(key, create()) if value is None else value
