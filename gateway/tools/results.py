"""What a model is shown: a tool's definition, and its result."""

import codecs
import re
from collections.abc import Callable
from typing import Any

import msgspec

from gateway.common.slices import Steps
from gateway.formats.json_values import Json
from gateway.formats.scanning import check_utf8
from gateway.formats.text import quoted

# A tool's name, description and schema, as each API takes them.
SHAPES: dict[str, Callable[[Json, Json], Json]] = {
    "openai": lambda named, schema: {"type": "function", "function": {**named, "parameters": schema}},
    # Strict is this API's default, and would make every optional parameter required.
    "responses": lambda named, schema: {"type": "function", **named, "parameters": schema, "strict": False},
    "anthropic": lambda named, schema: {**named, "input_schema": schema},
}
_NOTHING_MATCHED = "The call worked and nothing matched. This is not an error or a denial."
_NOTHING_RETURNED = "The call worked. It returned no data."
_LISTS = ("data", "items", "results", "records", "rows", "hits", "matches", "value", "values", "entries")
_ABOUT_THE_PAGE = re.compile(
    r"(?i)object|kind|ur[il]|href|link|next|prev|cursor|token|page|status|message|query|sort|^@"
)
_LARGEST_EMPTY = 4096


def success(body: bytes, *, is_lookup: bool) -> Steps[Json]:
    """JSON passes as the bytes that came, so that no number is rounded."""
    text = body.removeprefix(codecs.BOM_UTF8).strip()
    try:
        yield from check_utf8(text)
    except UnicodeError:
        return {"status": "success", "data": body, "encoding": "base64"}  # as msgspec writes bytes
    try:
        data: Any = msgspec.json.decode(text or b"null", type=msgspec.Raw)
        value = msgspec.json.decode(data) if len(data) <= _LARGEST_EMPTY else text
    except (ValueError, RecursionError):
        yield
        data = value = (yield from quoted(text)) if len(text) > _LARGEST_EMPTY else text.decode().strip()
    result = {"status": "success", "data": data}
    if value in (None, "", {}):
        result["message"] = _NOTHING_MATCHED if is_lookup else _NOTHING_RETURNED
    elif value == [] or (is_lookup and _is_empty_page(value)):
        result["message"] = _NOTHING_MATCHED
    return result


def _is_empty_page(value: Any) -> bool:
    """Such as `{"items": [], "total": 0}`. A record that has an id or a name, and no items, is still a match."""
    if not isinstance(value, dict) or "id" in value:
        return False
    lists = {name: item for name, item in value.items() if isinstance(item, list)}
    rest = [name for name, item in value.items() if name not in lists and isinstance(item, str) and item]
    is_page = len(lists) == len(value) or any(name in lists for name in _LISTS)
    return is_page and not any(lists.values()) and all(_ABOUT_THE_PAGE.search(name) for name in rest)
