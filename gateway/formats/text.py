"""Long UTF-8 text, a piece at a time. As one string it could take four times its size."""

import codecs
import io
from collections.abc import Iterator

import msgspec

from gateway.common.slices import Steps

_PIECE = 2**14


def pieces(body: bytes) -> Iterator[bytes]:
    """Work on pieces that fit the processor's cache is up to three times as fast, and needs no second copy."""
    return (body[start : start + _PIECE] for start in range(0, len(body), _PIECE))


def check_utf8(body: bytes) -> Steps[None]:
    """Raises UnicodeError."""
    if not body.isascii():
        for _ in codecs.iterdecode(pieces(body), "utf-8"):
            yield


def quoted(text: bytes) -> Steps[msgspec.Raw]:
    """As a JSON string."""
    string = io.BytesIO()
    string.write(b'"')
    for piece in codecs.iterdecode(pieces(text), "utf-8"):
        string.write(msgspec.json.encode(piece)[1:-1])
        yield
    string.write(b'"')
    return msgspec.Raw(string.getvalue())
