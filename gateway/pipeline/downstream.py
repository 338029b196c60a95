"""The caller's side of a call: one HTTP request and its response, over plain ASGI."""

import asyncio
import io
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import NoReturn, TypeVar
from urllib.parse import quote, unquote, urlsplit

from starlette.types import Receive, Scope, Send

from gateway.common.slices import yield_to_loop
from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.formats.compression import READABLE, Decoder
from gateway.formats.http import Headers
from gateway.formats.json_body import invalid
from gateway.pipeline.buffers import ORDINARY_BYTES, Buffers

T = TypeVar("T")
BeforeLarge = Callable[[bytes], Awaitable[None]]

_JUST_NOW = 0.05
_HOST_HEADER = re.compile(r"[A-Za-z0-9._:\[\]-]{1,260}")


class HangUp(Exception):
    """The caller closed the connection."""


class ReplyAborted(Exception):
    """Raised out of the app, which is ASGI's one way to cut a connection so that half a reply cannot look whole."""


class Downstream:
    extra_seconds = 0.0  # that an upload has earned by arriving steadily

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path = raw_route_path(scope)
        self.query: str = scope.get("query_string", b"").decode("latin-1")
        self.raw_headers: Headers = list(scope["headers"])  # a copy, since some servers append trailers later
        self.headers = dict(self.raw_headers)
        self.jwt_marks: list[bytes] = []  # a part of each JWT that the caller meant for the gateway
        self.has_more = True  # of the request's body
        self.status: int | None = None  # set once the reply's status and headers have left
        self.has_output = False  # whether any of the reply's body has left
        self.has_hung_up = False
        self.on_hang_up: Callable[[], None] | None = None
        self._scope = scope
        self._receive = receive
        self._send = send
        self._arrived_at = self._checked_at = time.monotonic()
        self._received: int | None = None  # until the body is first read
        self._is_receiving = False
        self._wants_watcher = False
        self._watcher: asyncio.Task[None] | None = None

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode(errors="replace")

    def holds_jwt(self, data: bytes) -> bool:
        return any(mark in data for mark in self.jwt_marks)

    def replace_headers(self, old: Headers, new: Headers) -> None:
        if new != old:
            dropped = set(old)
            self.raw_headers = [*[header for header in self.raw_headers if header not in dropped], *new]
            self.headers = dict(self.raw_headers)

    @property
    def declared_length(self) -> int | None:
        length = self.headers.get(b"content-length", b"")
        return int(length) if length.isdigit() else None

    @property
    def received(self) -> int:
        """Bytes of the request's body so far."""
        return self._received or 0

    def base_url(self, public_url: str | None, default_host: str) -> str:
        """Where the caller reaches the app. A `public_url` that has a path names the mount point too."""
        url, host = (public_url or "").rstrip("/"), self.header(b"host") or ""
        if urlsplit(url).path:
            return url
        url = url or f"{self._scope.get('scheme', 'http')}://{host if _HOST_HEADER.fullmatch(host) else default_host}"
        return url + quote(self._scope.get("root_path", "").rstrip("/"))

    def is_overdue(self, timeout: float) -> bool:
        """Whether the request is still awaited, this long after it began."""
        return self._is_receiving and time.monotonic() - self._arrived_at > timeout + self.extra_seconds

    async def next_chunk(self, limit: int) -> bytes:
        """More of the body, not decoded. Call it while `has_more`."""
        if self._received is None:
            self._received = 0
            if (self.declared_length or 0) > limit:
                raise too_large(limit)
        self._is_receiving = True
        try:
            message = await self._receive()
        finally:
            self._is_receiving = False
        if message["type"] != "http.request":
            self._note_hang_up()
            raise HangUp
        chunk: bytes = message.get("body", b"")
        self._received += len(chunk)
        if self._received > limit:
            raise too_large(limit)
        self.has_more = message.get("more_body", False)
        if self._wants_watcher:
            self.watch_for_hang_up()
        return chunk

    async def read(self, limit: int, buffers: Buffers | None = None, before_large: BeforeLarge | None = None) -> bytes:
        """The whole body, decompressed. One that the gateway could not read would escape its rules.

        A body past the ordinary size needs `buffers`, and `before_large` may refuse it by its start.
        """
        encoding = (self.header(b"content-encoding") or "").strip().lower()
        if encoding not in ("", "identity", *READABLE):
            message = f"The request's Content-Encoding, {encoding[:40]}, is not supported."
            raise failure(Code.INVALID_REQUEST, message, hint="Send the body uncompressed, or as gzip.", status=415)
        decoder, declared = Decoder(encoding) if encoding in READABLE else None, self.declared_length or 0
        if buffers and ORDINARY_BYTES < declared <= limit:
            buffers.check(declared)
        chunk = await self.next_chunk(limit)
        if not (self.has_more or decoder or len(chunk) > ORDINARY_BYTES):
            return chunk
        body = io.BytesIO()  # unlike a list to join, it never holds a large body twice
        async with aclosing(self._pieces(chunk, decoder, limit)) as pieces:
            async for piece in pieces:
                size = max(declared, body.tell() + len(piece))
                if size > limit:
                    raise too_large(limit)
                body.write(piece)
                if buffers and size > ORDINARY_BYTES:
                    if before_large:
                        await before_large(body.getvalue())
                        before_large = None
                    buffers.hold_request(size)
        return body.getvalue()

    async def _pieces(self, chunk: bytes, decoder: Decoder | None, limit: int) -> AsyncGenerator[bytes, None]:
        while True:
            if decoder is None:
                yield chunk
            else:
                decoder.feed(chunk)
                while not decoder.needs_input:
                    if piece := _decoding(decoder.step):
                        yield piece
                    if not decoder.needs_input:  # a few kilobytes can hold megabytes, or hundreds of empty blocks
                        await yield_to_loop()
            if not self.has_more:
                break
            chunk = await self.next_chunk(limit)
        if decoder:
            _decoding(decoder.end)

    def watch_for_hang_up(self) -> None:
        """ASGI reports a hang-up only to a task that waits for one. A short, plain call does without."""
        self._wants_watcher = True
        is_mid_body = self._received is not None and self.has_more  # then whoever reads it will hear
        if self._watcher is None and not is_mid_body:
            self._watcher = asyncio.create_task(self._watch())

    async def check_connected(self) -> None:
        """Raises HangUp. A request that has only just arrived, or passed this check, is taken to be connected."""
        previous, self._checked_at = self._checked_at, time.monotonic()
        if not self._wants_watcher and self._checked_at - previous < _JUST_NOW:
            return
        self.watch_for_hang_up()
        await asyncio.sleep(0)  # the watcher's turn
        if self.has_hung_up:
            raise HangUp

    def stop_watching(self) -> None:
        watcher, self._watcher, self._wants_watcher, self.on_hang_up = self._watcher, None, False, None
        if watcher:
            watcher.cancel()

    async def begin(self, status: int, headers: Headers) -> None:
        self.status = status
        try:
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
        except OSError:  # how a server reports a hang-up from ASGI 2.4 on
            raise HangUp from None

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        """Waits while the caller is slow to read."""
        self.has_output = True
        try:
            await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})
        except OSError:
            raise HangUp from None

    async def abort(self, reason: str) -> NoReturn:
        # Starlette's BaseHTTPMiddleware ends the body cleanly after an exception, but not after an unknown message.
        with suppress(Exception):
            await self._send({"type": "http.response.abort"})
        raise ReplyAborted(reason)

    async def _watch(self) -> None:
        has_more = self.has_more
        while (message := await self._receive())["type"] == "http.request":
            if not has_more:  # middleware that replays the body would never let this loop wait
                return
            has_more = message.get("more_body", False)
        self._note_hang_up()

    def _note_hang_up(self) -> None:
        self.has_hung_up = True
        if self.on_hang_up:
            self.on_hang_up()


def raw_route_path(scope: Scope) -> str:
    """The path below the app's mount point, still percent-encoded: decoding would turn %2F into a separator."""
    raw: bytes | None = scope.get("raw_path")
    path = raw.decode("latin-1") if raw else quote(scope["path"])
    if root := scope.get("root_path", "").rstrip("/"):
        *prefix, rest = path.split("/", root.count("/") + 1)
        if unquote("/".join(prefix)) == root:
            return f"/{rest}"
    return path


def too_large(limit: int) -> AgentError:
    return failure(Code.REQUEST_TOO_LARGE, f"The request body is larger than {limit:,} bytes.", limit_bytes=limit)


def too_slow() -> AgentError:
    message, hint = "The request took too long to arrive.", "Send it again, without pausing."
    return failure(Code.TIMEOUT, message, hint=hint, status=408)


def _decoding(step: Callable[[], T]) -> T:
    try:
        return step()
    except AgentError:
        raise invalid("The request body is not compressed as its Content-Encoding says.") from None
