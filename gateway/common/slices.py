"""Long work, done in time slices so that the event loop serves other calls between them.

Such work is a generator that yields wherever it may be paused. It needs no event loop of its own.
"""

import asyncio
from collections.abc import Generator
from functools import lru_cache
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]

TIME_SLICE = 0.002


async def in_slices(steps: Steps[T]) -> T:
    """Work that fits in one slice never waits."""
    ends_at = perf_counter() + TIME_SLICE
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            break
        if perf_counter() > ends_at:
            await yield_to_loop()
            ends_at = perf_counter() + TIME_SLICE
    if perf_counter() > ends_at:  # or what follows would be added to a long last step
        await yield_to_loop()
    return result


def at_once(steps: Steps[T]) -> T:
    """For work that is known to be short."""
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result


async def yield_to_loop() -> None:
    """Long tasks queue here, so that a turn of the loop runs one slice however many of them there are."""
    async with _queue_of(asyncio.get_running_loop()):
        await asyncio.sleep(1e-9)
    await asyncio.sleep(0)  # where the fair scheduler may pause this task, so the queue must be free by now


@lru_cache(maxsize=16)
def _queue_of(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()
