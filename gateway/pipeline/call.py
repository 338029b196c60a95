"""What is known of a call when it arrives."""

from collections.abc import Awaitable

from msgspec import Struct

from gateway.formats.json_values import SMALL
from gateway.pipeline.buffers import Buffers
from gateway.pipeline.downstream import BeforeLarge, Downstream
from gateway.pipeline.fairness import FairScheduler
from gateway.rules.rulebook import Rulebook
from gateway.upstream.responses import UpstreamResponse


class Call(Struct, frozen=True):
    id: str
    kind: str  # its label in the audit log and in metrics
    time: float  # seconds since the epoch
    started: float  # on the monotonic clock
    rules: Rulebook  # it keeps these through a reload
    downstream: Downstream
    buffers: Buffers
    scheduler: FairScheduler

    async def read_body(self, before_large: BeforeLarge | None = None) -> bytes:
        """Returns when it is this organisation's turn to parse it."""
        body = await self.downstream.read(self.rules.config.limits.request_bytes, self.buffers, before_large)
        await self.wait_turn()
        return body

    async def read_reply(self, response: UpstreamResponse, limit: int, start: bytes = b"") -> bytes:
        """As `response.read`, within the budget for large bodies and in this organisation's turn."""
        body = await self.buffers.read_reply(response, limit, start)
        if len(body) > SMALL:
            await self.wait_turn()
        return body

    def wait_turn(self) -> Awaitable[None]:
        return self.scheduler.wait_turn(self.buffers.org)

    @property
    def thread(self) -> str | None:
        return self.downstream.header(b"x-gateway-thread")
