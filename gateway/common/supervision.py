"""Background tasks that outlive their own bugs: a failure is logged and reported, and the work runs again."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("gateway")

_RESTART_WITHIN = 1.0
_LOG_EVERY = 60.0  # a task may fail several times a second


class TaskHealth:
    """A background task is unhealthy from a round that fails until one succeeds."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_healthy = True
        self.failures = 0
        self._logged_at = -math.inf

    @contextmanager
    def supervise(self) -> Iterator[None]:
        """Around one round of the work. It swallows the round's exception."""
        try:
            yield
        except Exception as error:
            self._failed(error)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self._failed(error)  # only something that it awaited was cancelled
        else:
            if not self.is_healthy:
                log.info("the background task %s is healthy again", self.name)
            self.is_healthy = True

    def _failed(self, error: BaseException) -> None:
        now = time.monotonic()
        if self.is_healthy or now - self._logged_at >= _LOG_EVERY:
            self._logged_at = now
            log.error("the background task %s failed, and will be restarted", self.name, exc_info=error)
        self.is_healthy = False
        self.failures += 1


class PeriodicTask:
    """Runs `work` until it is stopped, with a pause of `seconds` between rounds. The first comes after `delay`."""

    def __init__(self, name: str, seconds: float, work: Callable[[], Awaitable[None]], delay: float = 0) -> None:
        self.health = TaskHealth(name)
        self._task = asyncio.create_task(self._run(seconds, work, delay), name=name)

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self, seconds: float, work: Callable[[], Awaitable[None]], delay: float) -> None:
        if delay:
            await asyncio.sleep(delay)
        while True:
            with self.health.supervise():
                await work()
            await asyncio.sleep(seconds if self.health.is_healthy else min(seconds, _RESTART_WITHIN))
