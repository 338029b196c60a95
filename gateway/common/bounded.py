"""Maps that cannot grow without end."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")
_DROPPED_AT_ONCE = 4


def add_to(totals: Counter[K], key: K, amount: int) -> None:
    """A total that comes to zero is forgotten."""
    if total := totals.pop(key, 0) + amount:
        totals[key] = total


class BoundedMap(OrderedDict[K, V]):
    """Past its capacity, `put` forgets the entry that was written longest ago."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def put(self, key: K, value: V) -> V:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._capacity:
            self.popitem(last=False)
        return value

    def drop_lapsed(self, has_lapsed: Callable[[V], bool]) -> None:
        """Forgets the oldest few entries, if they are of no more use. Call it when adding one.

        Without it, memory would go on rising for hours, until the map was full of dead entries.
        """
        for _ in range(_DROPPED_AT_ONCE):
            if not (self and has_lapsed(next(iter(self.values())))):
                return
            self.popitem(last=False)
