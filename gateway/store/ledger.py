"""A server's money: takes holds, and commits finished calls in groups, again and again until the store has them."""

import asyncio
import logging
from collections import deque
from dataclasses import dataclass, field

from gateway.billing.holds import Hold
from gateway.common.clock import Clock
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.store.database import Ask, Books, StoreError
from gateway.store.postings import postings
from gateway.store.records import Binding, Record

log = logging.getLogger("gateway")

_HOLD_WAIT, _HOLD_POLL = 2.0, 0.05
_COMMIT_WAIT, _RETRY_PAUSE = 3.0, 0.25
_GROUP_SIZE = 500
# Past this, calls that hold nothing keep only their line in the audit log. Those that hold are refused instead.
_MOST_WAITING_GROUPS = 100


@dataclass
class _Group:
    records: list[Record] = field(default_factory=list)
    bindings: list[Binding] = field(default_factory=list)
    is_sealed: bool = False
    is_stored: bool = False
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    timer: asyncio.TimerHandle | None = None


def store_is_down() -> AgentError:
    return failure(Code.GATEWAY_UNAVAILABLE, "The gateway cannot reach its store.", retry_after=2)


class Ledger:
    def __init__(self, books: Books, clock: Clock) -> None:
        self.books = books
        self._clock = clock
        self._groups: deque[_Group] = deque()
        self._writer: asyncio.Task[None] | None = None
        self.is_failing = False

    async def hold(self, ask: Ask) -> Hold:
        """Waits briefly if only other calls' holds are in the way."""
        polls = round(_HOLD_WAIT / _HOLD_POLL)
        while True:
            if self.is_failing:
                raise store_is_down()
            try:
                return await self.books.hold(ask)
            except StoreError:
                raise store_is_down() from None
            except AgentError as refusal:
                polls -= 1
                if refusal.error_code is not Code.CREDITS_HELD or polls < 0:
                    raise
            await self._clock.sleep(_HOLD_POLL)

    def note(self, record: Record) -> None:
        """Stores a call that held nothing, without waiting."""
        if len(self._groups) < _MOST_WAITING_GROUPS:
            self._open_group().records.append(record)

    async def settle(self, record: Record, binding: Binding | None = None) -> bool:
        """Charges a call and releases its hold. False means not yet: it stays in the queue until it is stored."""
        group = self._open_group()
        group.records.append(record)
        if binding:
            group.bindings.append(binding)
        if not self.is_failing:
            await group.decided.wait()
        return group.is_stored

    async def close(self, patience: float) -> None:
        if self._writer:
            await asyncio.wait([self._writer], timeout=patience)
        if self._writer:
            self._writer.cancel()
        for record in (record for group in self._groups for record in group.records if record.cost):
            log.error("not stored: %s cost %s %d nano-dollars", record.request_id, record.org, record.cost)
        await self.books.close()

    def _open_group(self) -> _Group:
        if not self._groups or self._groups[-1].is_sealed or len(self._groups[-1].records) >= _GROUP_SIZE:
            group = _Group()
            group.timer = asyncio.get_running_loop().call_later(_COMMIT_WAIT, self._give_up_waiting, group)
            self._groups.append(group)
            self._writer = self._writer or asyncio.create_task(self._write_all())
        return self._groups[-1]

    def _give_up_waiting(self, group: _Group) -> None:
        self.is_failing = True
        group.decided.set()

    async def _write_all(self) -> None:
        while self._groups:
            group = self._groups[0]
            group.is_sealed = True
            try:
                await self.books.commit(postings(group.records, group.bindings), group.records)
            except Exception as error:  # whatever it is, money is not dropped
                if not self.is_failing:
                    log.error("cannot commit to the store, and will keep trying: %s", error)
                self.is_failing = True
                await asyncio.sleep(_RETRY_PAUSE)
                continue
            self._groups.popleft()
            self.is_failing = False
            group.is_stored = True
            group.decided.set()
            if group.timer:
                group.timer.cancel()
        self._writer = None
