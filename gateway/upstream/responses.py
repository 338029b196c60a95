"""Sends a request through any httpx transport, and reads its response. No httpx exception gets out."""

import io
import math
from collections.abc import AsyncIterator, Callable
from functools import cached_property
from time import perf_counter

import httpx

from gateway.common.slices import TIME_SLICE, yield_to_loop
from gateway.errors import AgentError, Category, Code
from gateway.errors.error import drop_tracebacks, failure
from gateway.formats.aws_frames import FrameDecoder
from gateway.formats.compression import Decoder
from gateway.upstream.failures import (
    LocalShortage,
    LocalShortageError,
    NeverSent,
    StaleConnection,
    StaleConnectionError,
    Unreachable,
)

LONGEST_ERROR = 2**20  # no more of a failure's body is read
EVENTS_CHUNK = 2**14  # so many bytes can be 8,000 events
_SHORT_CHUNK, _LARGEST_CHUNK = 2**10, 2**18
_SHORTEST_WAIT = TIME_SLICE / 4


class UpstreamResponse:
    """A response whose body is decompressed as it is read. Whoever opened it closes it."""

    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.raw_headers = [(name.lower(), value) for name, value in response.headers.raw]
        self._stream = response.stream
        self._chunks: AsyncIterator[bytes] = aiter(response.stream)
        encoding = b",".join([value for name, value in self.raw_headers if name == b"content-encoding"]).strip().lower()
        self._decoder: Decoder | FrameDecoder | None = (
            None if encoding in (b"", b"identity") else Decoder(encoding.decode("latin-1"))
        )
        self._unread = memoryview(b"")
        self._slice_ends_at = math.inf  # the first slice begins with the first chunk

    @cached_property
    def headers(self) -> dict[str, str]:
        return {name.decode("latin-1"): value.decode("latin-1") for name, value in self.raw_headers}

    @property
    def length(self) -> int | None:
        """Of the decompressed body, if that is known."""
        stated = self.headers.get("content-length", "")
        is_known = stated.isascii() and stated.isdigit() and "content-encoding" not in self.headers
        return int(stated) if is_known else None

    def decode_with(self, decoder: FrameDecoder, content_type: bytes) -> None:
        """Before any of the body is read. A compressed body stays with its own decoder."""
        if self._decoder is None:
            self._decoder = decoder
            others = [header for header in self.raw_headers if header[0] != b"content-type"]
            self.raw_headers = [*others, (b"content-type", content_type)]

    async def next_chunk(self, most: int = _LARGEST_CHUNK) -> bytes:
        """Empty at the end. Callers give up a wait and ask again, so a transport's stream must survive a cancel.

        What has already arrived needs no wait, so this is where a reader that keeps busy gives other calls a turn.
        """
        decoder = self._decoder
        while True:
            if (began := perf_counter()) > self._slice_ends_at:
                await yield_to_loop()
                self._slice_ends_at = perf_counter() + TIME_SLICE
            if self._unread:
                chunk, self._unread = bytes(self._unread[:most]), self._unread[most:]
                return chunk
            if decoder and not decoder.needs_input:
                if plain := decoder.step(most):
                    return plain
                continue
            try:
                chunk = await anext(self._chunks, b"")
            except httpx.TransportError as error:
                drop_tracebacks(error)
                code = Code.TIMEOUT if isinstance(error, httpx.TimeoutException) else Code.STREAM_INTERRUPTED
                raise failure(code, str(error)) from None
            # After a wait, others have had their turn. But thousands of tiny HTTP chunks take as long with no wait.
            now = perf_counter()
            if self._slice_ends_at == math.inf or (now - began > _SHORTEST_WAIT and len(chunk) < _SHORT_CHUNK):
                self._slice_ends_at = now + TIME_SLICE
            if decoder is None:
                if len(chunk) <= most:
                    return chunk
                self._unread = memoryview(chunk)
            elif chunk:
                decoder.feed(chunk)
            else:
                decoder.end()
                return b""

    async def read(self, limit: int, start: bytes = b"", on_growth: Callable[[int], None] | None = None) -> bytes:
        """The rest of the body, after `start`. It stops soon after `limit` bytes: the caller checks the length."""
        body = io.BytesIO(start)  # unlike a list to join, it holds neither a large body twice nor each tiny chunk
        body.seek(0, io.SEEK_END)
        while body.tell() <= limit and (chunk := await self.next_chunk()):
            body.write(chunk)
            if on_growth:
                on_growth(body.tell())
        return body.getvalue()

    async def close(self) -> None:
        await self._stream.aclose()


# The first match decides. The message is the transport's own, which names no address.
_FAILURES: dict[type[httpx.TransportError], tuple[type[AgentError], Category, Code]] = {
    LocalShortageError: (LocalShortage, Category.TRANSIENT, Code.GATEWAY_UNAVAILABLE),
    httpx.ConnectTimeout: (NeverSent, Category.TRANSIENT, Code.TIMEOUT),
    httpx.ConnectError: (Unreachable, Category.TRANSIENT, Code.UPSTREAM_UNAVAILABLE),
    httpx.ProxyError: (Unreachable, Category.TRANSIENT, Code.UPSTREAM_UNAVAILABLE),
    httpx.LocalProtocolError: (NeverSent, Category.INVALID_INPUT, Code.INVALID_REQUEST),
    StaleConnectionError: (StaleConnection, Category.TRANSIENT, Code.UPSTREAM_UNAVAILABLE),
    httpx.TimeoutException: (AgentError, Category.TRANSIENT, Code.TIMEOUT),
    httpx.TransportError: (AgentError, Category.TRANSIENT, Code.UPSTREAM_UNAVAILABLE),
}


async def open_response(transport: httpx.AsyncBaseTransport, request: httpx.Request) -> UpstreamResponse:
    """Returns once the response's headers have come."""
    try:
        return UpstreamResponse(await transport.handle_async_request(request))
    except httpx.TransportError as error:
        drop_tracebacks(error)
        kind, category, code = next(found for cause, found in _FAILURES.items() if isinstance(error, cause))
        raise kind(category, str(error), error_code=code) from None
