"""One request and its reply, on an open connection. No aiohttp exception gets out.

This drives aiohttp's writer and parser without its session, whose cookies, redirects and resends are unwanted here and
would add much to the CPU of a call.
"""

import asyncio
import time
from collections.abc import AsyncIterator

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from aiohttp.http_writer import _serialize_headers
from multidict import CIMultiDict

from gateway.errors import AgentError, Code
from gateway.errors.error import drop_tracebacks, failure
from gateway.formats.compression import Decoder
from gateway.upstream.messages import Incoming, Outbound

# The first match decides.
_FAILURES: dict[type[Exception], tuple[Code, str]] = {
    TimeoutError: (Code.TIMEOUT, "The upstream service went silent for too long."),
    aiohttp.ClientPayloadError: (Code.STREAM_INTERRUPTED, "The upstream's reply was cut off."),
    RuntimeError: (Code.STREAM_INTERRUPTED, "The upstream's reply was cut off."),  # a read after a malformed chunk
    HttpProcessingError: (Code.STREAM_INTERRUPTED, "The upstream's reply could not be decoded."),
    Exception: (Code.UPSTREAM_UNAVAILABLE, "The upstream closed the connection before it had answered."),
}
_NETWORK_EXCEPTIONS = (aiohttp.ClientError, HttpProcessingError, OSError, RuntimeError)
_USUALLY_BODILESS = ("GET", "HEAD", "OPTIONS", "TRACE")
_LARGEST_WRITE = 2**19  # TLS would hold a second, encrypted copy of a larger body
_LONGEST_HEADER = 64 * 1024


class Wire(Incoming):
    """Owns the connection until `close`."""

    def __init__(self, connection: Connection, idle: float) -> None:
        super().__init__(0, ())  # until `read_head`
        assert connection.protocol is not None
        self._connection = connection
        self._protocol: ResponseHandler = connection.protocol
        self._idle = idle
        self._waiting_since: float | None = None  # while a read waits
        self._sending: asyncio.Handle | asyncio.Task[None] | None = None  # until all of the request is written
        self._content: aiohttp.StreamReader | None = None
        self._decoder: Decoder | None = None

    def ask(self, request: Outbound, target: str, usual_headers: CIMultiDict[str]) -> None:
        self._protocol.set_response_params(
            skip_payload=request.method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        body, headers = request.body or b"", usual_headers.copy()
        headers.update(request.headers)
        if not isinstance(body, bytes):
            if "content-length" not in headers:
                headers["transfer-encoding"] = "chunked"
        elif body or request.method not in _USUALLY_BODILESS:
            headers["content-length"] = str(len(body))
        head = _serialize_headers(f"{request.method} {target} HTTP/1.1", headers)  # it refuses control characters
        if isinstance(body, bytes) and len(body) <= _LARGEST_WRITE:
            # Later, with other calls' writes: code runs much slower straight after a system call.
            self._sending = asyncio.get_running_loop().call_soon(self._write, head, body)
        else:  # in a task, since an upstream may answer before it has read it all
            pieces = _in_pieces(body) if isinstance(body, bytes) else body
            self._sending = asyncio.create_task(self._write_pieces(head, pieces, "content-length" not in headers))

    async def read_head(self) -> None:
        try:
            while True:
                self._waiting_since = time.monotonic()
                head, content = await self._protocol.read()
                if not 100 <= head.code < 200 or head.code == 101:  # or it is an interim reply
                    break
        except HttpProcessingError:
            raise failure(Code.UPSTREAM_UNAVAILABLE, "The upstream's reply was not valid HTTP.") from None
        except _NETWORK_EXCEPTIONS as error:
            raise _translated(error) from None
        if not 200 <= head.code < 600:
            raise failure(Code.UPSTREAM_UNAVAILABLE, "The upstream's reply had no valid HTTP status.")
        self.status, self.raw_headers, self._content = head.code, head.raw_headers, content
        self._waiting_since = None
        if encodings := head.headers.getall("content-encoding", None):
            encoding = ",".join(encodings).strip().lower()
            self._decoder = None if encoding in ("", "identity") else Decoder(encoding)

    async def next_chunk(self) -> bytes:
        if self._decoder is None:
            return await self._receive()
        while not (plain := self._decoder.take()):
            if not (chunk := await self._receive()):
                self._decoder.end()
                break
            self._decoder.feed(chunk)
        return plain

    def check_progress(self) -> None:
        """Called now and then, which is cheaper than a timer for each read."""
        now, content = time.monotonic(), self._content
        if self._waiting_since is None:
            return
        if content is None and self._sending:  # an upload has its own timeout, and no answer is due before its end
            self._waiting_since = now
        elif now - self._waiting_since > self._idle:
            (content or self._protocol).set_exception(TimeoutError())
        elif content and not content.is_eof() and not self._protocol.connected:
            content.set_exception(aiohttp.ClientPayloadError())  # on a malformed chunk, aiohttp tells no reader

    def close(self) -> None:
        """Frees the connection, and closes it if the exchange is unfinished."""
        sending, self._sending = self._sending, None  # a cancelled task would refer back, and keep the body in memory
        if sending:
            sending.cancel()
        transport = self._protocol.transport
        if sending or self._content is None or (transport and transport.get_write_buffer_size()):
            self._protocol.abort()  # a plain close would wait for the upstream to take what is left
            self._connection.close()
        else:
            self._connection.release()

    async def _receive(self) -> bytes:
        assert self._content is not None
        self._waiting_since = time.monotonic()
        try:
            return await self._content.readany()
        except _NETWORK_EXCEPTIONS as error:
            raise _translated(error) from None
        finally:
            self._waiting_since = None

    def _write(self, head: bytes, body: bytes) -> None:
        if (transport := self._protocol.transport) and not transport.is_closing():
            transport.writelines((head, body))
        self._sending = None

    async def _write_pieces(self, head: bytes, pieces: AsyncIterator[bytes], is_chunked: bool) -> None:
        writer = StreamWriter(self._protocol, asyncio.get_running_loop())
        try:
            await writer.write(head, drain=False)
            writer.chunked = is_chunked
            async for piece in pieces:
                async with asyncio.timeout(self._idle):
                    await writer.write(piece)
            async with asyncio.timeout(self._idle):
                await writer.write_eof()
        except Exception as error:
            self._protocol.set_exception(TimeoutError() if isinstance(error, TimeoutError) else ConnectionError())
        else:
            self._sending = None


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), _LARGEST_WRITE):
        yield body[start : start + _LARGEST_WRITE]


def _translated(error: Exception) -> AgentError:
    drop_tracebacks(error)  # aiohttp keeps the error, which would keep this call's frames
    return next(failure(*said) for kind, said in _FAILURES.items() if isinstance(error, kind))
