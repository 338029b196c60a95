"""A request to an upstream, and its reply."""

from collections.abc import AsyncIterator, Sequence
from functools import cached_property

from msgspec import Struct


class Outbound(Struct):
    method: str
    url: str  # already encoded: it is sent as it is
    headers: Sequence[tuple[str, str]]
    body: bytes | AsyncIterator[bytes] | None = None
    # False only for providers, whose address the operator wrote and no caller can choose.
    guarded: bool = True


class Incoming:
    """An upstream's reply, with its body decompressed and not yet read. This one holds its body already."""

    def __init__(self, status: int, raw_headers: Sequence[tuple[bytes, bytes]], body: bytes = b"") -> None:
        self.status = status
        self.raw_headers = raw_headers
        self._body = body

    @property
    def length(self) -> int | None:
        """Of the decompressed body, if that is known."""
        stated = self.headers.get("content-length", "")
        is_known = stated.isascii() and stated.isdigit() and "content-encoding" not in self.headers
        return int(stated) if is_known else None

    @cached_property
    def headers(self) -> dict[str, str]:
        return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in self.raw_headers}

    async def next_chunk(self) -> bytes:
        """Empty at the end."""
        chunk, self._body = self._body, b""
        return chunk

    async def read(self, limit: int, start: bytes = b"") -> bytes:
        """The rest of the body, after `start`. It stops soon after `limit` bytes: the caller checks the length."""
        chunks, size = [start] if start else [], len(start)
        while size <= limit and (chunk := await self.next_chunk()):
            chunks.append(chunk)
            size += len(chunk)
        return b"".join(chunks)
