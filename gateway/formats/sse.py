"""Server-sent events: cuts a byte stream into whole events, wherever its chunks end."""

import re
from typing import Any, Protocol

import msgspec

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_PASSIVE_FIELDS = (b"", b"id", b"retry")


class Event(msgspec.Struct, gc=False):
    data: bytes = b""
    name: bytes = b""
    stray: bytes = b""  # lines that are no part of the format. Some servers write their errors so.


class EventSplitter(Protocol):
    rest: bytearray  # the start of an event that has not ended

    def feed(self, chunk: bytes) -> list[bytes]:
        """The server-sent events that this chunk completes, each with its blank line."""


class Splitter:
    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        rest = self.rest
        if not rest and (blank := _BLANK_LINE.search(chunk)) and blank.end() == len(chunk):  # the usual chunk
            return [chunk]
        searched = max(0, len(rest) - 2)
        rest += chunk
        events, start = [], 0
        for blank in _BLANK_LINE.finditer(rest, searched):
            events.append(bytes(rest[start : blank.end()]))
            start = blank.end()
        del rest[:start]
        return events


def encode_event(data: Any, name: str | None = None) -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + msgspec.json.encode(data) + b"\n\n"


def parse_event(raw: bytes) -> Event:
    lines = raw.splitlines()
    if lines[1:] == [b""] and raw.startswith(b"data:"):  # the usual event
        return Event(lines[0][5:].strip())
    data, stray, name = [], [], b""
    for line in lines:
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value.strip()
        elif field not in _PASSIVE_FIELDS:
            stray.append(line)
    return Event(b"\n".join(data).strip(), name, b"\n".join(stray).strip())
