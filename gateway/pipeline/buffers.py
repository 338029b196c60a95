"""`limits.buffered_bytes`: one budget for all the large bodies that calls hold in memory."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from gateway.common.bounded import add_to
from gateway.common.locks import KeyedLock
from gateway.common.slices import Steps, in_slices
from gateway.errors import Code
from gateway.errors.catalogue import CATALOGUE
from gateway.upstream.failures import LocalFailure
from gateway.upstream.responses import UpstreamResponse

T = TypeVar("T")

ORDINARY_BYTES = 2**20  # a body up to this size is always admitted, and is not counted


class BufferBudget:
    def __init__(self) -> None:
        self.total = 0
        self.by_org: Counter[str] = Counter()
        self.large_work = KeyedLock()  # by organisation

    def change(self, org: str, amount: int) -> None:
        self.total += amount
        add_to(self.by_org, org, amount)


class Buffers:
    """One call's part of the budget. A refusal is a `LocalFailure`."""

    org = ""  # set once the caller is known
    on_release: Callable[[], None] | None = None  # frees what else the request holds
    _setting, _medium = "buffered_bytes", "memory"

    def __init__(self, budget: BufferBudget, limit: int) -> None:
        self._budget = budget
        self._limit = limit
        self._request = self._reply = self._work = 0

    def check(self, size: int) -> None:
        """Whether the call could hold `size` bytes more."""
        share = self._limit * 3 // 4
        if self._request + self._reply + self._work + size > share:  # waiting would not help
            message = f"The call would hold more than {share:,} bytes in the gateway's {self._medium}."
            raise _refusal(Code.REQUEST_TOO_LARGE, message, None, limit_bytes=share)
        if self._budget.by_org[self.org] + size > share:
            message = "Rate limit exceeded: your organisation has too many large calls in progress."
            raise _refusal(Code.RATE_LIMITED, message, 1, scope="org", limit=self._setting)
        if self._budget.total + size > self._limit:
            raise _refusal(Code.GATEWAY_UNAVAILABLE, "The gateway has as many large calls as it can take.", 1)

    def hold_request(self, size: int) -> None:
        self._request = self._grown(self._request, size)

    def hold_reply(self, size: int) -> None:
        self._reply = self._grown(self._reply, size)

    def hold_work(self, size: int) -> None:
        """For the objects that a body is parsed into, until `work` ends."""
        self._work = self._grown(self._work, size)

    async def work(self, steps: Steps[T]) -> T:
        """Runs steps that may call `hold_work`.

        An organisation's large ones run one at a time. Side by side they would end no sooner, and Python keeps the
        memory of the most objects that it has had at once.
        """
        try:
            if finished := await in_slices(self._while_small(steps)):
                return finished[0]
            async with self._budget.large_work[self.org]:
                return await in_slices(steps)
        finally:
            if self._work:
                self._budget.change(self.org, -self._work)
                self._work = 0

    def release_request(self) -> None:
        if self.on_release:
            release, self.on_release = self.on_release, None
            release()
        if self._request:
            self._budget.change(self.org, -self._request)
            self._request = 0

    def release(self) -> None:
        self.release_request()
        if self._reply:
            self._budget.change(self.org, -self._reply)
            self._reply = 0

    async def read_reply(self, response: UpstreamResponse, limit: int, start: bytes = b"") -> bytes:
        """As `response.read`, within the budget."""

        def hold(size: int) -> None:
            if size > ORDINARY_BYTES:
                self.hold_reply(min(max(size, response.length or 0), limit))

        return await response.read(limit, start, hold)

    def _while_small(self, steps: Steps[T]) -> Steps[tuple[T] | None]:
        try:
            while not self._work:
                yield next(steps)
        except StopIteration as finished:
            return (finished.value,)
        return None

    def _grown(self, held: int, size: int) -> int:
        if size <= max(held, ORDINARY_BYTES):
            return held
        self.check(size - held)
        self._budget.change(self.org, size - held)
        return size


class DiskBuffers(Buffers):
    """The same, for temporary files."""

    _setting, _medium = "spooled_bytes", "temporary files"


def _refusal(code: Code, message: str, wait: float | None, **metadata: str | int) -> LocalFailure:
    return LocalFailure(CATALOGUE[code].category, message, metadata=metadata, error_code=code, retry_after=wait)
