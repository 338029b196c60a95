"""Server-sent events: cuts a byte stream into whole events, wherever its chunks end."""

import re
from typing import NamedTuple

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_PASSIVE_FIELDS = (b"", b"id", b"retry")


class Event(NamedTuple):
    data: bytes = b""
    name: bytes = b""
    stray: bytes = b""  # lines that are no part of the format. Some servers write their errors so.


class Splitter:
    def __init__(self) -> None:
        self.rest = bytearray()  # the start of an event that has not ended

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes, each with its blank line."""
        rest = self.rest
        searched = max(0, len(rest) - 2)
        rest += chunk
        events, start = [], 0
        for blank in _BLANK_LINE.finditer(rest, searched):
            events.append(bytes(rest[start : blank.end()]))
            start = blank.end()
        del rest[:start]
        return events


def parse_event(raw: bytes) -> Event:
    data, stray, name = [], [], b""
    for line in raw.splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value.strip()
        elif field not in _PASSIVE_FIELDS:
            stray.append(line)
    return Event(b"\n".join(data).strip(), name, b"\n".join(stray).strip())
