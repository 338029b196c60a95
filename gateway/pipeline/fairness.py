"""Shares the event loop between organisations.

One request holds the loop only briefly, but thirty at once would hold it thirty times as long. So while another
organisation is calling, one that has held the loop then pauses for the same length of time.

A call pauses only where it gives the loop up by choice, with `sleep(0)`. After any other wait it may hold a lock or a
connection to the store, and everyone would wait with it.

The calls of a busy organisation also take each step together. A whole call's code does not fit the processor's cache
and one step's does, so that saves CPU. Other calls go straight through, since each turn of a busy loop delays them.
"""

import asyncio
import types
from collections import Counter
from collections.abc import Callable, Coroutine, Generator
from time import perf_counter
from typing import Any, TypeVar

from gateway.common.bounded import BoundedMap, add_to

T = TypeVar("T")

_LIGHT_STEP = 0.0005  # shorter steps are not counted, so ordinary calls never wait
_ALLOWED_DEBT = 0.002
_ACTIVE_FOR = 2.0  # since an organisation's call last ran
_MOST_TRACKED = 10_000
_BUSY_FROM = 4  # calls in progress


class FairScheduler:
    def __init__(self, now: Callable[[], float] = perf_counter) -> None:
        self._now = now
        self._paused_until: BoundedMap[str, float] = BoundedMap(_MOST_TRACKED)
        self._latest_org = ""
        self._switched_at = -_ACTIVE_FOR  # when the loop last went from one organisation to another
        self._calls: Counter[str] = Counter()

    def call_began(self, org: str) -> None:
        self._calls[org] += 1

    def call_ended(self, org: str) -> None:
        add_to(self._calls, org, -1)

    @types.coroutine
    def run(self, org: str, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        """Awaits `work`, timing each step from one of its waits to the next."""
        error: BaseException | None = None
        awaited = None
        while True:
            try:
                while error is None and awaited is None and org in self._paused_until and (wait := self._wait(org)):
                    yield from asyncio.sleep(wait).__await__()
            except asyncio.CancelledError as cancel:
                error = cancel
            began = self._now()
            try:
                awaited = work.throw(error) if error else work.send(None)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                error, ended = None, self._now()
                if org != self._latest_org or ended - began > _LIGHT_STEP:
                    self._count(org, began, ended)
            try:
                yield awaited
            except BaseException as thrown:  # it is the work's to handle
                error = thrown

    async def wait_turn(self, org: str) -> None:
        """Between two steps of a call, and before work that may be long."""
        if org in self._paused_until or self._calls[org] >= _BUSY_FROM:
            await asyncio.sleep(0)

    def _count(self, org: str, began: float, ended: float) -> None:
        if org != self._latest_org:
            self._switched_at = ended if self._latest_org else self._switched_at
            self._latest_org = org
        if ended - began > _LIGHT_STEP and began - self._switched_at < _ACTIVE_FOR:
            self._paused_until.put(org, max(began, self._paused_until.get(org, 0)) + 2 * (ended - began))

    def _wait(self, org: str) -> float:
        debt = self._paused_until[org] - self._now()
        if debt <= 0:
            del self._paused_until[org]
        return debt if debt > _ALLOWED_DEBT else 0
