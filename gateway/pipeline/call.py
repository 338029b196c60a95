"""What is known of a call when it arrives."""

from msgspec import Struct

from gateway.pipeline.buffers import Buffers
from gateway.pipeline.downstream import BeforeLarge, Downstream
from gateway.rules.rulebook import Rulebook


class Call(Struct, frozen=True):
    id: str
    kind: str  # its label in the audit log and in metrics
    time: float  # seconds since the epoch
    started: float  # on the monotonic clock
    rules: Rulebook  # it keeps these through a reload
    downstream: Downstream
    buffers: Buffers

    async def read_body(self, before_large: BeforeLarge | None = None) -> bytes:
        return await self.downstream.read(self.rules.config.limits.request_bytes, self.buffers, before_large)

    @property
    def thread(self) -> str | None:
        return self.downstream.header(b"x-gateway-thread")
