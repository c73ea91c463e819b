"""A mapping that forgets."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")
_MOST = 4096


class Recent(dict[K, V]):
    """Keeps only the entries that were `put` last, oldest first."""

    def put(self, key: K, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > _MOST:
            del self[next(iter(self))]
