"""Lets calls that wait at the same time share one round trip to a store."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Job(Generic[Item, Result]):
    """Only its first answer counts, and none does once its caller has stopped waiting."""

    __slots__ = ("future", "item")

    def __init__(self, item: Item, future: "asyncio.Future[Result]") -> None:
        self.item = item
        self.future = future

    @property
    def is_awaited(self) -> bool:
        return not self.future.done()

    def answer(self, result: Result) -> None:
        if not self.future.done():
            self.future.set_result(result)

    def fail(self, error: Exception) -> None:
        if not self.future.done():
            self.future.set_exception(error)


class Batcher(Generic[Item, Result]):
    """One batch is processed at a time, and the jobs that arrive meanwhile make the next.

    `process` answers each job. If it raises, the batch and the whole queue fail with that exception at once: behind a
    store that is down, each batch would otherwise wait out a timeout of its own.
    """

    def __init__(self, process: Callable[[list[Job[Item, Result]]], Awaitable[None]], batch_size: int) -> None:
        self.queue: deque[Job[Item, Result]] = deque()
        self.batch: list[Job[Item, Result]] = []  # the one being processed
        self._process = process
        self._batch_size = batch_size
        self._is_woken = False
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> "asyncio.Future[Result]":
        """The item is processed whether or not the future is awaited."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.queue.append(Job(item, future))
        self.wake()
        return future

    def wake(self) -> None:
        """Has `process` called again, even with no jobs."""
        self._is_woken = True
        self._task = self._task or asyncio.create_task(self._run())

    def take_queue(self) -> list[Job[Item, Result]]:
        """The waiting jobs, which will not be processed."""
        jobs, self._is_woken = list(self.queue), False
        self.queue.clear()
        return jobs

    async def close(self, timeout: float | None = None) -> None:
        """Waits for the queue to empty. What is left after `timeout` stays in `batch` and `queue`."""
        if self._task:
            await asyncio.wait([self._task], timeout=timeout)
        if self._task:
            self._task.cancel()

    async def _run(self) -> None:
        try:
            while self.queue or self._is_woken:
                self._is_woken = False
                self.batch = [self.queue.popleft() for _ in range(min(len(self.queue), self._batch_size))]
                try:
                    await self._process(self.batch)
                except Exception as error:  # whatever it is, no caller is left waiting
                    for job in (*self.batch, *self.take_queue()):
                        job.fail(error)
                self.batch = []
        finally:
            self._task = None
