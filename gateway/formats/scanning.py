"""Passes over a long body: whether it is UTF-8, and whether a pattern occurs in it.

pydantic checks bytes against a pattern in Rust, with no copy. On text that is mostly ASCII, that is four times as fast
as Python's decoder, and seeks several words in less time than `in` takes for one.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter, ValidationError

from gateway.common.slices import Steps
from gateway.formats.text import LONGEST_CHARACTER, character_start

_PIECE = 2**17  # one that matches becomes a string, of up to four times its size
_LONGEST_SHORT = 2**13  # up to here, Python's own decoder is the faster
_LONGEST_MATCH = 256
_NEVER = r"\A[^\s\S]"
_NO_MATCH = "string_pattern_mismatch"


def check_utf8(body: bytes) -> Steps[None]:
    """Raises UnicodeError."""
    if len(body) <= _LONGEST_SHORT:
        body.decode()
    elif not body.isascii():
        for piece in _pieces(body):
            if not _is_text_without(_NEVER, piece):
                raise UnicodeError
            yield


def may_match(pattern: str, body: bytes) -> bool:
    """Exact for UTF-8, and for matches of up to `_LONGEST_MATCH` bytes. Other bytes may be taken to match."""
    return not all(_is_text_without(pattern, piece) for piece in _pieces(body, _LONGEST_MATCH + LONGEST_CHARACTER))


def _is_text_without(pattern: str, piece: bytes) -> bool:
    try:
        _text_matching(pattern).validate_python(piece)
    except ValidationError as error:
        return error.errors(include_url=False, include_context=False, include_input=False)[0]["type"] == _NO_MATCH
    return False


@lru_cache(maxsize=256)
def _text_matching(pattern: str) -> TypeAdapter[str]:
    return TypeAdapter(Annotated[str, StringConstraints(pattern=pattern)])


def _pieces(body: bytes, overlap: int = 0) -> Iterator[bytes]:
    for start in range(0, len(body), _PIECE):
        yield body[character_start(body, start) : character_start(body, start + _PIECE + overlap)]
