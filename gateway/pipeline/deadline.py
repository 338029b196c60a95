"""The one way in which a running call is ended from outside."""

import asyncio
from types import TracebackType

from gateway.errors import Code
from gateway.errors.error import failure
from gateway.pipeline.call import Call
from gateway.pipeline.downstream import HangUp, too_slow


class Deadline:
    """Ends the work inside it when time is up or something interrupts it, by raising the reason."""

    def __init__(self, call: Call, running: "set[Deadline]") -> None:
        self._call = call
        self._running = running
        self.task = asyncio.current_task()
        self._reason: Exception | None = None

    def check_time(self, now: float) -> None:
        """Called now and then, which is cheaper than a timer for each call."""
        if now - self._call.started >= self._call.rules.config.timeouts.total:
            self.interrupt(failure(Code.TIMEOUT, "The call ran past the gateway's deadline."))
        elif self._call.downstream.is_overdue(self._call.rules.config.timeouts.request):
            self.interrupt(too_slow())

    def interrupt(self, reason: Exception) -> None:
        if isinstance(reason, HangUp) and not self._call.stops_on_hang_up:
            return
        if self._reason is None and self.task:
            self._reason = reason
            self.task.cancel()

    def __enter__(self) -> None:
        self._running.add(self)
        self._call.downstream.on_hang_up = lambda: self.interrupt(HangUp())
        self._call.services.metrics.add("in_flight", self._call.record.kind)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._running.discard(self)
        self._call.downstream.close()
        self._call.services.metrics.add("in_flight", self._call.record.kind, amount=-1)
        if self._reason and self.task and not self.task.uncancel() and kind is asyncio.CancelledError:
            raise self._reason from None
