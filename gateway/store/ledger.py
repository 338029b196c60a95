"""A server's money: takes holds, and commits finished calls in batches, again and again until the store has them."""

import asyncio
import logging

from msgspec import Struct

from gateway.billing.holds import Hold
from gateway.common.batching import Batcher, Job
from gateway.common.clock import Clock
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.store.database import HoldRequest, LedgerBackend, StoreError
from gateway.store.postings import postings
from gateway.store.records import Binding, Record

log = logging.getLogger("gateway")

_HOLD_WAIT, _HOLD_POLL = 2.0, 0.05
_COMMIT_WAIT, _RETRY_PAUSE = 3.0, 0.25
_BATCH_SIZE = 500
# Past this, calls that hold nothing keep only their line in the audit log. Those that hold are refused instead.
_MOST_QUEUED = 50_000


class _Entry(Struct, frozen=True, gc=False):
    record: Record
    binding: Binding | None = None


def store_is_down() -> AgentError:
    return failure(Code.GATEWAY_UNAVAILABLE, "The gateway cannot reach its store.", retry_after=2)


class Ledger:
    def __init__(self, backend: LedgerBackend, clock: Clock) -> None:
        self.backend = backend
        self._clock = clock
        self._commits: Batcher[_Entry, bool] = Batcher(self._commit, _BATCH_SIZE)
        self.is_failing = False

    async def hold(self, request: HoldRequest) -> Hold:
        """Waits briefly if only other calls' holds are in the way."""
        polls = round(_HOLD_WAIT / _HOLD_POLL)
        while True:
            if self.is_failing:
                raise store_is_down()
            try:
                return await self.backend.hold(request)
            except StoreError:
                raise store_is_down() from None
            except AgentError as refusal:
                polls -= 1
                if refusal.error_code is not Code.CREDITS_HELD or polls < 0:
                    raise
            await self._clock.sleep(_HOLD_POLL)

    def note(self, record: Record) -> None:
        """Stores a call that held nothing, without waiting."""
        if len(self._commits.queue) < _MOST_QUEUED:
            self._commits.submit(_Entry(record))

    def settle(self, record: Record, binding: Binding | None = None) -> "asyncio.Future[bool]":
        """Charges a call and releases its hold. False means not yet: it stays in the queue until it is stored."""
        committed = self._commits.submit(_Entry(record, binding))
        if self.is_failing:
            committed.set_result(False)
        return committed

    async def close(self, timeout: float) -> None:
        await self._commits.close(timeout)
        for record in (job.item.record for job in (*self._commits.batch, *self._commits.queue)):
            if record.cost:
                log.error("not stored: %s cost %s %d nano-dollars", record.request_id, record.org, record.cost)
        await self.backend.close()

    async def _commit(self, jobs: list[Job[_Entry, bool]]) -> None:
        records = [job.item.record for job in jobs]
        bindings = [job.item.binding for job in jobs if job.item.binding]
        timer = asyncio.get_running_loop().call_later(_COMMIT_WAIT, self._stop_waiting)
        while True:
            try:
                await self.backend.commit(postings(records, bindings), records)
                break
            except Exception as error:  # whatever it is, money is not dropped
                if not self.is_failing:
                    log.error("cannot commit to the store, and will keep trying: %s", error)
                self.is_failing = True
                await asyncio.sleep(_RETRY_PAUSE)
        timer.cancel()
        self.is_failing = False
        for job in jobs:
            job.answer(True)

    def _stop_waiting(self) -> None:
        self.is_failing = True
        for job in (*self._commits.batch, *self._commits.queue):
            job.answer(False)
