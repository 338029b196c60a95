"""Connections to SQLite. Each has a thread of its own, so the event loop never waits for the disk."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from gateway.store.database import Duplicate, StoreError

T = TypeVar("T")

# With a write-ahead log, NORMAL loses nothing when the process dies; FULL would cost a flush a call. A commit that
# finds the log at 10,000 pages stops to empty it, which is brief because a server flushes it all the time.
_SETTINGS = "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA wal_autocheckpoint = 10000"
_UNIQUE_VIOLATIONS = (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY)


class Worker:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._connection: sqlite3.Connection | None = None

    def run(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, self._run, work, *arguments)

    def interrupt(self) -> None:
        """Ends the statement that is running, if there is one."""
        if self._connection:
            self._connection.interrupt()

    async def close(self) -> None:
        if self._connection:
            await self.run(sqlite3.Connection.close)
        self._thread.shutdown(wait=False)

    def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            if self._connection is None:
                uri = f"{self._path.as_uri()}?mode=rw"  # which never creates the file
                connection = sqlite3.connect(uri, uri=True, timeout=5, isolation_level=None, cached_statements=256)
                connection.executescript(_SETTINGS)
                self._connection = connection
            return work(self._connection, *arguments)
        except sqlite3.Error as error:
            kind = Duplicate if getattr(error, "sqlite_errorcode", 0) in _UNIQUE_VIOLATIONS else StoreError
            raise kind(f"{self._path}: {error}") from None


class WorkerPool:
    """For reads that may be slow, so that one does not hold up the next."""

    def __init__(self, path: Path, size: int) -> None:
        self.workers = [Worker(path) for _ in range(size)]
        self._idle = list(self.workers)
        self._slots = asyncio.Semaphore(size)

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        async with self._slots:
            worker = self._idle.pop()
            try:
                return await worker.run(work, *arguments)
            except asyncio.CancelledError:
                worker.interrupt()  # or callers that hang up could keep every thread busy
                raise
            finally:
                self._idle.append(worker)
