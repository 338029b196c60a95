"""One HTTP request and its response, over ASGI."""

import io
import zlib
from collections.abc import Callable
from typing import Protocol

from starlette.types import Receive, Scope, Send

from gateway.errors import AgentError, Code
from gateway.errors.error import failure
from gateway.formats.compression import GZIP_OR_ZLIB, READABLE
from gateway.formats.http import Headers
from gateway.formats.json_body import invalid


class HangUp(Exception):
    """The caller closed the connection."""


class Connection(Protocol):
    """What ASGI leaves out: word of a hang-up or a stall without a task to listen for it, and a way to cut a reply."""

    is_closed: bool
    on_trouble: Callable[[Exception], None] | None

    def answer(self, status: int, headers: Headers, body: bytes) -> bool: ...

    def abort(self) -> None: ...


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.raw_path: str = scope["raw_path"].decode("latin-1")
        self.query: str = scope["query_string"].decode("latin-1")
        self.raw_headers: Headers = scope["headers"]
        self.headers = dict(self.raw_headers)
        self.connection: Connection = scope["state"]["connection"]()
        self.has_begun = False  # once true, the status and headers have left
        self.has_more = True  # of the request's body
        self._received = 0
        self._receive = receive
        self._send = send

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode(errors="replace")

    @property
    def declared_length(self) -> int | None:
        length = self.headers.get(b"content-length")
        return None if length is None else int(length)

    async def next_chunk(self, limit: int) -> bytes:
        """More of the body, not decoded. Call it while `has_more`."""
        if not self._received and (self.declared_length or 0) > limit:
            raise too_large(limit)
        message = await self._receive()
        if message["type"] != "http.request":
            raise HangUp
        chunk: bytes = message["body"]
        self._received += len(chunk)
        if self._received > limit:
            raise too_large(limit)
        self.has_more = message["more_body"]
        return chunk

    async def read(self, limit: int) -> bytes:
        """The whole body, decompressed. One that the gateway could not read would escape its rules."""
        encoding = (self.header(b"content-encoding") or "").strip().lower()
        if encoding not in ("", "identity", *READABLE):
            message = f"The request's Content-Encoding, {encoding[:40]}, is not supported."
            raise failure(Code.INVALID_REQUEST, message, hint="Send the body uncompressed, or as gzip.", status=415)
        # It does not copy a body that comes whole and, unlike a list to join, never holds a large one twice.
        buffer = io.BytesIO(await self.next_chunk(limit))
        buffer.seek(0, io.SEEK_END)
        while self.has_more:
            buffer.write(await self.next_chunk(limit))
        body = buffer.getvalue()
        return _decompressed(body, limit) if encoding in READABLE else body

    async def answer(self, status: int, headers: Headers, body: bytes) -> None:
        if self.method == "HEAD" or not self.connection.answer(status, headers, body):
            await self.begin(status, headers)
            await self.write(body, last=True)

    async def begin(self, status: int, headers: Headers) -> None:
        self.has_begun = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        """Waits while the caller is slow to read."""
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})


def too_large(limit: int) -> AgentError:
    return failure(Code.REQUEST_TOO_LARGE, f"The request body is larger than {limit:,} bytes.", limit_bytes=limit)


def _decompressed(body: bytes, limit: int) -> bytes:
    decoder = zlib.decompressobj(GZIP_OR_ZLIB)
    try:
        plain = decoder.decompress(body, limit + 1)
    except zlib.error:
        plain = b""
    if len(plain) > limit:
        raise too_large(limit)
    if not decoder.eof or decoder.unused_data:
        raise invalid("The request body is not compressed as its Content-Encoding says.")
    return plain
