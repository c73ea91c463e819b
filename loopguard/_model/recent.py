"""A mapping that forgets."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")
_MOST = 4096


class Recent(OrderedDict[K, V]):
    """Keeps only the entries that were `put` last, oldest first."""

    def put(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > _MOST:
            self.popitem(last=False)
