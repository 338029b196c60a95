"""Walks JSON that is too large to build, in parts that are small enough."""

import io
import re
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import msgspec

from gateway.common.slices import Steps
from gateway.formats.json_values import SMALL, parse_reply
from gateway.formats.text import character_start

_DEEPEST_IN_RUN = 12
# Groups are atomic rather than possessive, which Python got wrong before 3.11.5.
_STRING = rb'"[^"\\]*+(?>(?:\\.[^"\\]*+)*)"'


def _balanced(depth: int) -> bytes:
    """A string, object or array."""
    inner = _balanced(depth - 1) if depth else _STRING
    return rb'(?:%s|[\[{][^"\[\]{}]*+(?>(?:%s[^"\[\]{}]*+)*)[\]}])' % (_STRING, inner)


# Whole items or members, each with the comma or the last bracket that follows it.
_RUN = re.compile(rb'(?:[^"\[\]{},]*+(?>(?:%s[^"\[\]{},]*+)*)[,\]}])*' % _balanced(_DEEPEST_IN_RUN))
_SPACE = re.compile(rb"[ \t\r\n]*+")
_WHOLE_CHARACTERS = re.compile(
    rb"(?:[^\\]++|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....|\\u....(?=[^\\]|\\[^u])|\\[^u])*", re.DOTALL
)
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
_RAW_ITEMS = msgspec.json.Decoder(list[msgspec.Raw]).decode
_SKIP = msgspec.json.Decoder(msgspec.Raw).decode
# What `parse_reply` accepts and msgspec does not, each with valid JSON of the same length.
_STRICT_SPELLINGS = ((b"Infinity", b"10000000"), (b"NaN", b"100"), (b"\\ud", b"\\u0"), (b"\\uD", b"\\u0"))


class Span(NamedTuple):
    """One valid JSON value, still as bytes."""

    text: memoryview
    strict: memoryview  # the same, as msgspec can skip through it

    @property
    def size(self) -> int:
        return len(self.text)

    @property
    def opener(self) -> str:
        return chr(self.text[0])

    @property
    def is_empty(self) -> bool:
        """Of an object or array."""
        return _after_space(self.text, 1) == self.size - 1

    def cut(self, start: int, end: int) -> "Span":
        return Span(self.text[start:end], self.strict[start:end])

    def parsed(self) -> Any:
        return parse_reply(bytes(self.text))

    def write_to(self, out: io.BytesIO) -> Steps[None]:
        """On one line, as a server-sent event needs it."""
        for start in range(0, self.size, SMALL):
            out.write(bytes(self.text[start : start + SMALL]).translate(None, b"\r\n"))
            yield


class Child(NamedTuple):
    """An item or member that is too large, or too deep, to share a batch."""

    key: Span | None  # None for an item
    value: Span
    whole: Span  # with its key

    @property
    def name(self) -> str | None:
        """None too for a key that is longer than any the gateway looks for."""
        name: str | None = self.key.parsed() if self.key and self.key.size <= SMALL else None
        return name


def span_of(checked: bytes | msgspec.Raw) -> Span:
    """For JSON that msgspec has read, with no space around it."""
    return Span(memoryview(checked), memoryview(checked))


def open_reply(data: bytes) -> Steps[Span | None]:
    """An upstream's JSON, or None if it is not JSON."""
    strict = data
    if (size := _size_of_json(strict)) is None:
        for lenient, spelling in _STRICT_SPELLINGS:
            yield
            strict = strict.replace(lenient, spelling)
        yield
        if strict is data or (size := _size_of_json(strict)) is None:
            return None
    yield
    start = _after_space(memoryview(data), 0)
    return Span(memoryview(data), memoryview(strict)).cut(start, start + size)


def batches(container: Span, decode: Callable[[bytes], Any] = parse_reply) -> Iterator[Any]:
    """An array as short lists, or an object as short dicts, in order. Between them, each `Child` comes alone."""
    text, position, is_object = container.text, 1, container.opener == "{"
    while (position := _after_space(text, position)) < len(text) - 1:
        run = _RUN.match(text, position, position + SMALL)
        if run and run.end() > position:
            batch = decode(b"".join((text[:1], text[position : run.end() - 1], text[-1:])))
            yield batch or ({} if is_object else [])
            position = run.end()
            continue
        key, start = None, position
        if is_object:
            end = _end_of_value(container, position)
            key = container.cut(position, end)
            start = _after_space(text, _after_space(text, end) + 1)
        end = _end_of_value(container, start)
        yield Child(key, container.cut(start, end), container.cut(position, end))
        position = _after_space(text, end) + 1


def items_of(array: Span) -> Iterator[Span]:
    """For JSON that msgspec has read."""
    for batch in batches(array, _RAW_ITEMS):
        yield from [batch.value] if isinstance(batch, Child) else map(span_of, batch)


def string_pieces(string: Span) -> Iterator[str]:
    text, position, last = string.text, 1, string.size - 1
    while position < last:
        end = min(position + SMALL, last)
        if end < last:
            whole = _WHOLE_CHARACTERS.match(text, position, character_start(text, end))
            end = whole.end() if whole and whole.end() > position else position + 6
        yield parse_reply(b'"%s"' % text[position:end]) or ""
        position = end


def write_members(
    out: io.BytesIO,
    given: Span,
    left_out: Container[str | None],
    decode: Callable[[bytes], Any],
    encode: Callable[[Any], bytes],
) -> Steps[None]:
    """Writes an object up to a last comma. The caller adds at least one member, and closes it."""
    out.write(b"{")
    for batch in batches(given, decode):
        if isinstance(batch, Child):
            if batch.name not in left_out:
                yield from batch.whole.write_to(out)
                out.write(b",")
        elif kept := {name: value for name, value in batch.items() if name not in left_out}:
            out.write(encode(kept)[1:-1] + b",")
        yield


def _size_of_json(data: bytes) -> int | None:
    try:
        return len(_SKIP(data))
    except (ValueError, RecursionError):
        return None


def _after_space(text: memoryview, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _before_space(text: memoryview, position: int) -> int:
    while text[position - 1] in b" \t\r\n":
        start = max(0, position - SMALL)
        position = start + len(bytes(text[start:position]).rstrip())
    return position


def _end_of_value(container: Span, start: int) -> int:
    """msgspec skips a value faster than anything else can, and says where it stopped only in this error."""
    try:
        _SKIP(container.strict[start:])
    except msgspec.DecodeError as error:
        if trailing := _TRAILING.search(str(error)):
            return _before_space(container.text, start + int(trailing[1]) - 1)
    raise ValueError("the end of a JSON value was not found")
