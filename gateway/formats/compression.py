"""Decompresses bodies. The decoders of aiohttp and httpx take a cut one for a whole one, or have no bound."""

import zlib
from typing import Any

from gateway.errors import Code
from gateway.errors.error import failure

READABLE = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MOST_AT_ONCE = 2**17
_INPUT_AT_ONCE = 2**13  # empty blocks and members cost time, and give no output to stop at


class Decoder:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._member: Any = None  # a gzip body may be several, one after another
        self._waiting = memoryview(b"")
        self.needs_input = True

    def feed(self, chunk: bytes) -> None:
        """Call it when it `needs_input`."""
        if self._encoding not in READABLE:  # it could not be metered, or searched for secrets
            message = "The call was made, but its reply has a Content-Encoding that the gateway did not ask for."
            raise failure(Code.UPSTREAM_REJECTED, message)
        self._waiting, self.needs_input = memoryview(chunk), not chunk

    def step(self, most: int = _MOST_AT_ONCE) -> bytes:
        """Short work, which may give nothing. Call it until it `needs_input`."""
        member, given = self._member or zlib.decompressobj(_GZIP_OR_ZLIB), self._waiting[:_INPUT_AT_ONCE]
        try:
            plain: bytes = member.decompress(given, most)
        except zlib.error:
            raise failure(Code.STREAM_INTERRUPTED, "The upstream's reply could not be decoded.") from None
        unread = member.unused_data if member.eof else member.unconsumed_tail
        self._member, self._waiting = None if member.eof else member, self._waiting[len(given) - len(unread) :]
        self.needs_input = not self._waiting and (member.eof or len(plain) < most)
        return plain

    def end(self) -> None:
        if self._member:
            raise failure(Code.STREAM_INTERRUPTED)
