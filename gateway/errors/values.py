"""Bounded reads of JSON that may hold anything."""

import json
from typing import Any

Object = dict[str, Any]

LONGEST_BODY = 1 << 20
MOST_ITEMS = 10


def parse(text: str) -> Any:
    """The JSON value that `text` begins with, or None."""
    try:
        return json.JSONDecoder(strict=False).raw_decode(text[:LONGEST_BODY].lstrip())[0]
    except (ValueError, RecursionError):
        return None


def as_object(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value[:MOST_ITEMS] if isinstance(value, list) else []


def objects_in(value: Any) -> list[Object]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_text(value: Any) -> str:
    """A string as it is, a number of ordinary size written out, and anything else as empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e15:
        return str(value)
    return ""


def first_string(fields: Object, *names: str) -> str:
    return next((value for name in names if isinstance(value := fields.get(name), str) and value), "")


def parse_count(value: Any) -> int | None:
    digits = as_text(value)
    return int(digits) if len(digits) <= 12 and digits.isascii() and digits.isdigit() else None
