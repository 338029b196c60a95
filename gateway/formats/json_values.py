"""Reads an upstream's JSON. It may have any shape, and none may make a reader raise."""

import json
from typing import Any

import msgspec

from gateway.errors.values import as_object as as_object

Json = dict[str, Any]

_LARGEST_COUNT = 10**9


def parse_reply(data: bytes) -> Any:
    """An upstream's JSON, or None if it is not JSON."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            # Model servers do send -Infinity as a logprob, and half a surrogate pair as a token. SDKs accept both.
            return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_string(value: Any) -> str:
    return value if type(value) is str else ""


def as_count(value: Any) -> int:
    return int(value) if value and is_count(value) else 0


def is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= _LARGEST_COUNT


def text_size(value: Any, depth: int = 4) -> int:
    """The characters in a piece of output, whichever of its fields hold them."""
    if type(value) is str:
        return len(value)
    if depth and type(value) is dict:
        size = 0
        for name, item in value.items():  # it runs for every event, and a generator would double its cost
            if name not in ("role", "type"):
                size += len(item) if type(item) is str else text_size(item, depth - 1)
        return size
    if depth and type(value) is list:
        return sum(text_size(item, depth - 1) for item in value)
    return 0
