"""Decompresses bodies. The decoders of aiohttp and httpx take a cut one for a whole one, or have no bound."""

import zlib
from typing import Any

from gateway.errors import Code
from gateway.errors.error import failure

READABLE = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MOST_AT_ONCE = 2**17


class Decoder:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._member: Any = None  # a gzip body may be several, one after another
        self._waiting = b""

    def feed(self, chunk: bytes) -> None:
        if self._encoding not in READABLE:  # it could not be metered, or searched for secrets
            message = "The call was made, but its reply has a Content-Encoding that the gateway did not ask for."
            raise failure(Code.UPSTREAM_REJECTED, message)
        self._waiting += chunk

    def take(self) -> bytes:
        """Empty when it needs more."""
        while self._member or self._waiting:
            member = self._member = self._member or zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                plain: bytes = member.decompress(self._waiting, _MOST_AT_ONCE)
            except zlib.error:
                raise failure(Code.STREAM_INTERRUPTED, "The upstream's reply could not be decoded.") from None
            self._member, self._waiting = (None, member.unused_data) if member.eof else (member, member.unconsumed_tail)
            if plain or self._member:
                return plain
        return b""

    def end(self) -> None:
        if self._member:
            raise failure(Code.STREAM_INTERRUPTED)


def decompressed(body: bytes, limit: int) -> bytes:
    """A whole body, or its first `limit` bytes and one more. Raises ValueError if it is cut or not compressed."""
    decoder = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = decoder.decompress(body, limit + 1)
    except zlib.error:
        raise ValueError from None
    if len(plain) <= limit and (not decoder.eof or decoder.unused_data):
        raise ValueError
    return plain
