"""Text. Long UTF-8 is taken a piece at a time, since as one string it could take four times its size."""

import codecs
import io
from collections.abc import Callable, Iterator
from urllib.parse import unquote_to_bytes

import msgspec

from gateway.common.slices import Steps

LONGEST_CHARACTER = 4
_PIECE = 2**14
_URL_PIECE, _URL_OVERLAP = 4096, 200  # more than a key takes, however it is encoded


def pieces(body: bytes) -> Iterator[bytes]:
    """Work on pieces that fit the processor's cache is up to three times as fast, and needs no second copy."""
    return (body[start : start + _PIECE] for start in range(0, len(body), _PIECE))


def character_start(text: bytes | memoryview, position: int) -> int:
    """Where to cut, at or just before `position`, so that no character is split."""
    for _ in range(LONGEST_CHARACTER - 1):
        position -= 0 < position < len(text) and text[position] & 0xC0 == 0x80
    return position


def printable(text: str, stand_in: str = " ") -> str:
    """For short text that goes into a log or onto a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else stand_in for c in text)


def url_holds(url: str, is_in: Callable[[bytes], bool]) -> Steps[bool]:
    """Whether `is_in` finds a short text in a URL. It is decoded in pieces, since that takes 80 times their size."""
    for start in range(0, len(url), _URL_PIECE):
        if is_in(unquote_to_bytes(url[start : start + _URL_PIECE + _URL_OVERLAP])):
            return True
        yield
    return False


def quoted(text: bytes) -> Steps[msgspec.Raw]:
    """As a JSON string."""
    string = io.BytesIO()
    string.write(b'"')
    for piece in codecs.iterdecode(pieces(text), "utf-8"):
        string.write(msgspec.json.encode(piece)[1:-1])
        yield
    string.write(b'"')
    return msgspec.Raw(string.getvalue())
