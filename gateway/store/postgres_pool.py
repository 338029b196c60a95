"""Connections to PostgreSQL. Every use has a deadline, and every failure becomes a StoreError without the URL."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg  # type: ignore[import-untyped]

from gateway.store.database import Duplicate, StoreError

Connection = Any

_CONNECT_WAIT = 5.0


class ConnectionPool:
    """A few connections for one kind of work, so that no kind waits behind another. They open when first needed."""

    def __init__(self, url: str, size: int, wait: float) -> None:
        self._url = url
        self._wait = wait
        self._slots = asyncio.Semaphore(size)
        self._idle: list[Connection] = []

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """On any failure the connection is dropped, which rolls back: a frozen server would not answer a ROLLBACK."""
        try:
            async with asyncio.timeout(self._wait), self._slots:
                self._idle = [connection for connection in self._idle if not connection.is_closed()]
                is_new = not self._idle
                connection = await self._connect() if is_new else self._idle.pop()
                try:
                    if is_new:
                        await connection.execute(self._settings())
                    yield connection
                except BaseException:
                    connection.terminate()
                    raise
                self._idle.append(connection)
        except asyncpg.PostgresError as error:  # its other arguments quote the row
            kind = Duplicate if isinstance(error, asyncpg.UniqueViolationError) else StoreError
            raise kind(f"PostgreSQL: {error.args[0]}") from None
        except (asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            raise StoreError(f"PostgreSQL: {error}") from None
        except OSError as error:
            raise StoreError(f"cannot reach PostgreSQL: {_reason(error)}") from None

    async def fetch(self, sql: str, *arguments: Any) -> list[Any]:
        async with self.connection() as connection:
            rows: list[Any] = await connection.fetch(sql, *arguments)
        return rows

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _connect(self) -> Connection:
        try:
            return await asyncpg.connect(self._url, timeout=_CONNECT_WAIT)
        except (ValueError, IndexError, OverflowError):  # their messages quote parts of the URL
            raise StoreError(
                "the PostgreSQL URL cannot be used; check its options, and percent-encode / ? # @ : in its password"
            ) from None

    def _settings(self) -> str:
        """The server keeps the deadline too, so that a replica that froze or vanished leaves no lock behind."""
        wait = round(self._wait * 1000)
        return (
            f"SET statement_timeout = {wait}; SET idle_in_transaction_session_timeout = {wait}; SET jit = off;"
            " SET default_transaction_isolation = 'read committed'; SET application_name = 'gateway'"
        )


def _reason(error: OSError) -> str:
    """Never the error's own text, which names the host: in a mistyped URL, that is a piece of the password."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, socket.gaierror):
        return "its host name is unknown"
    return os.strerror(error.errno) if error.errno else "no connection could be made; check its address and sslmode"
