"""Spaces out the calls to a provider that has a `pace`."""

import asyncio

from aiolimiter import AsyncLimiter

from gateway.common.bounded import BoundedMap
from gateway.config.schema import Pace
from gateway.errors import Code
from gateway.errors.error import failure


class Pacer:
    def __init__(self) -> None:
        self._limiters: BoundedMap[tuple[str, str | None, Pace], AsyncLimiter] = BoundedMap(10_000)

    async def wait_turn(self, upstream: str, owner: str | None, pace: Pace, longest: float) -> None:
        name = (upstream, owner, pace)
        if name not in self._limiters:
            burst = pace.burst or max(1, pace.per_minute / 60)
            self._limiters.put(name, AsyncLimiter(burst, burst * 60 / pace.per_minute))
        try:
            async with asyncio.timeout(longest):
                await self._limiters[name].acquire()
        except TimeoutError:
            message = "More calls are waiting for this provider than its pace allows."
            raise failure(Code.UPSTREAM_RATE_LIMITED, message, retry_after=max(1, 60 / pace.per_minute)) from None
