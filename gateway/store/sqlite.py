"""SQLite. Each connection has a thread of its own, so the event loop never waits for the disk."""

import asyncio
import fcntl
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from gateway.store import backlog
from gateway.store.database import Duplicate, Insert, LedgerBackend, Row, Step, StoreError, Table
from gateway.store.local_backend import LocalBackend
from gateway.store.schema import CREATE_META, READ_VERSION, pending_migrations

T = TypeVar("T")

# Python gives up its lock around every statement and must then win it back from the event loop,
# so rows go in many to a statement.
_ROWS_AT_ONCE = 32
# With a write-ahead log, NORMAL loses nothing when the process dies; FULL would cost a flush a call. A commit that
# finds the log at 10,000 pages stops to empty it, which is brief because a server flushes it all the time.
_SETTINGS = "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA wal_autocheckpoint = 10000"
_FLUSH_EVERY, _FLUSHES_A_CATCH_UP = 0.25, 16
_UNIQUE_VIOLATIONS = (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY)


class _Worker:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._connection: sqlite3.Connection | None = None

    def run(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._thread, self._run, work, *arguments)

    async def close(self) -> None:
        if self._connection:
            await self.run(sqlite3.Connection.close)
        self._thread.shutdown(wait=False)

    def _run(self, work: Callable[..., T], *arguments: Any) -> T:
        try:
            if self._connection is None:
                connection = sqlite3.connect(self._path, timeout=5, isolation_level=None, cached_statements=256)
                connection.executescript(_SETTINGS)
                self._connection = connection
            return work(self._connection, *arguments)
        except sqlite3.Error as error:
            kind = Duplicate if getattr(error, "sqlite_errorcode", 0) in _UNIQUE_VIOLATIONS else StoreError
            raise kind(f"{self._path}: {error}") from None


class Sqlite:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer, self._reader, self._reporter = _Worker(path), _Worker(path), _Worker(path)
        self._flusher = _Worker(path)
        self._flushing: asyncio.Task[None] | None = None
        self._server_lock: IO[str] | None = None

    @classmethod
    async def open(cls, path: Path) -> Self:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(0o600)
        except OSError as error:
            raise StoreError(f"cannot create {path}: {error.strerror}") from None
        database = cls(path.resolve())
        try:
            await database._writer.run(_migrate)
        except StoreError:
            await database.close()
            raise
        return database

    async def fetch(self, sql: str, *arguments: Any) -> list[Row]:
        return await self._reader.run(_select, sql, arguments)

    async def report(self, sql: str, *arguments: Any) -> list[Row]:
        return await self._reporter.run(_select, sql, arguments)

    async def write(self, *steps: Step) -> None:
        await self._writer.run(_write, steps)

    async def update_usage(self) -> None:
        await self._catch_up(self._reader)

    async def open_ledger_backend(self) -> LedgerBackend:
        self._lock_out_servers(f"another gateway is serving from {self._path}; use PostgreSQL to run several")
        self._flushing = asyncio.create_task(self._keep_flushing())
        return LocalBackend(self)

    @asynccontextmanager
    async def write_locked(self) -> AsyncIterator[None]:
        """No server can start and no command can write, but it can be read."""
        self._lock_out_servers(f"a gateway is serving from {self._path}; stop it first")
        await self._catch_up(self._reader)
        await self._writer.run(sqlite3.Connection.execute, "BEGIN IMMEDIATE")
        try:
            yield
        finally:
            await self._writer.run(sqlite3.Connection.rollback)

    async def scan(self, sql: str, page: int) -> AsyncIterator[list[tuple[Any, ...]]]:
        cursor = await self._reporter.run(sqlite3.Connection.execute, sql)
        while rows := await self._reporter.run(lambda _: cursor.fetchmany(page)):
            yield rows

    async def _catch_up(self, worker: _Worker) -> None:
        if await worker.run(backlog.has_rows):  # only then wait for the write lock
            await self._writer.run(backlog.add_to_usage)

    async def _keep_flushing(self) -> None:
        """Puts commits on the disk, from a thread that no call waits for."""
        for turn in count(1):
            await asyncio.sleep(_FLUSH_EVERY)
            with suppress(StoreError):  # a disk that fails is reported by the commits
                if turn % _FLUSHES_A_CATCH_UP == 0:
                    await self._catch_up(self._flusher)
                await self._flusher.run(_select, "PRAGMA wal_checkpoint(PASSIVE)", ())

    def _lock_out_servers(self, refusal: str) -> None:
        try:
            self._server_lock = self._path.with_name(f"{self._path.name}.lock").open("a")
            fcntl.flock(self._server_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(refusal) from None
        except OSError as error:
            raise StoreError(f"cannot lock {self._path}: {error.strerror}") from None

    async def close(self) -> None:
        if self._flushing:
            self._flushing.cancel()
        for worker in (self._flusher, self._reader, self._reporter, self._writer):
            await worker.close()
        if self._server_lock:
            self._server_lock.close()


def _migrate(connection: sqlite3.Connection) -> None:
    def pending() -> list[str]:
        connection.execute(CREATE_META)
        found = connection.execute(READ_VERSION).fetchall()
        return pending_migrations("sqlite", found[0][0] if found else 0)

    if pending():  # only then take the write lock, and look again under it
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for sql in pending():
                connection.execute(sql)
    connection.execute("PRAGMA journal_mode = WAL").fetchall()


def _select(connection: sqlite3.Connection, sql: str, arguments: Sequence[Any]) -> list[Row]:
    cursor = connection.execute(sql.replace("$", "?"), arguments)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def _write(connection: sqlite3.Connection, steps: Sequence[Step]) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for step in steps:
            if isinstance(step, Insert):
                table = backlog.table_for(step)
                for start in range(0, len(step.rows), _ROWS_AT_ONCE):
                    rows = step.rows[start : start + _ROWS_AT_ONCE]
                    connection.execute(_insert_sql(table, len(rows)), tuple(chain.from_iterable(rows)))
            else:
                connection.execute(step.sql.replace("$", "?"), step.arguments)


@lru_cache(maxsize=512)
def _insert_sql(table: Table, rows: int) -> str:
    row = f"({', '.join('?' * len(table.columns))})"
    return table.insert(f"VALUES {', '.join([row] * rows)}")
