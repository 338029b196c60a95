"""Measures valid JSON without building it. Each pass runs in C: a loop over the bytes would cost more than a call."""

import codecs
from array import array
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from gateway.common.slices import Steps
from gateway.formats.text import pieces

# Brackets become +1 and -1 as signed bytes. A quote becomes n and whatever else may follow a backslash becomes t, so
# that Python's own unescaping leaves an n only where a string begins or ends.
_MEANINGFUL = b'[{]}"/bfnrtu\\'
_OPEN, _CLOSE = b"\x01", b"\xff"
_DIGITS = b"0123456789"
_SKELETON = bytes.maketrans(_MEANINGFUL + _DIGITS, b"\x01\x01\xff\xffnttttttt\\" + b"9" * 10)
_MEANINGLESS = bytes(set(range(256)) - set(_MEANINGFUL))
_MEANINGLESS_TO_COUNTS = _MEANINGLESS.translate(None, b"," + _DIGITS)
_LONG_NUMBER = b"9" * 400  # the time to read and write one grows with the square of its length


class Counts(NamedTuple):
    values: int  # an empty object or array counts twice
    containers: int  # objects and arrays
    has_long_number: bool


def is_deeper_than(limit: int, body: bytes) -> Steps[bool]:
    depth = 0
    for brackets in _outside_strings(body, _MEANINGLESS):
        opened, count = brackets.count(_OPEN), len(brackets)
        if depth + opened > limit:
            # A bracket that closes and one that opens again change neither the greatest depth nor the last.
            while len(shorter := brackets.replace(_CLOSE + _OPEN, b"")) < len(brackets) * 0.8:
                brackets = shorter
            if max(accumulate(array("b", shorter), initial=depth)) > limit:
                return True
        depth += 2 * opened - count
        yield
    return False


def count_values(body: bytes, most: int) -> Steps[Counts]:
    """It stops counting soon after `most` values."""
    commas = containers = 0
    has_long_number = False
    for marks in _outside_strings(body, _MEANINGLESS_TO_COUNTS):
        commas += marks.count(b",")
        containers += marks.count(_OPEN)
        has_long_number = has_long_number or _LONG_NUMBER in marks
        if commas + containers > most:
            break
        yield
    return Counts(1 + commas + containers, containers, has_long_number)


def _outside_strings(body: bytes, dropped: bytes) -> Iterator[bytes]:
    open_escape, in_string = b"", 0
    for piece in pieces(body):
        if in_string and b'"' not in piece and not piece.endswith(b"\\"):  # most of an image, or of long prose
            open_escape = b""
            yield b""
            continue
        skeleton = open_escape + piece.translate(_SKELETON, dropped)
        complete = skeleton.rstrip(b"\\")
        open_escape = b"\\" * ((len(skeleton) - len(complete)) % 2)
        parts = codecs.escape_decode(complete)[0].translate(None, b"t\t\n\\").replace(b"nn", b"").split(b"n")
        yield b"".join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2
