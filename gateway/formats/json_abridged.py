"""Shortens JSON of any size to its first few items and members, for a reader that cannot say what it needs."""

import codecs
from itertools import islice
from typing import Any

from gateway.common.slices import Steps
from gateway.errors.embedded import is_stream
from gateway.errors.scrub import clip
from gateway.formats.json_spans import Child, Span, batches, open_reply, string_pieces
from gateway.formats.json_values import SMALL, is_cheap_to_build

_MOST_VALUES, _DEEPEST, _MOST_ITEMS, _MOST_MEMBERS = 3000, 6, 16, 100
_CHARS_A_VALUE = 16
_LONGEST_TEXT = 2**14
_LONGEST_LABEL = 64
_FULL_OBJECT, _FULL_ARRAY = {"": True}, [True]


def abridged(body: bytes) -> Steps[Any]:
    """As much of a reply as the classifier reads, in a form that it takes."""
    if is_cheap_to_build(body):
        return body
    span = yield from open_reply(body.removeprefix(codecs.BOM_UTF8))
    if span and span.opener == "[":
        return (yield from _ends_of(span))
    if span and span.opener == "{":
        return (yield from abridged_span(span))
    start = body[:_LONGEST_TEXT]
    # A stream's failure is at its end.
    return b":\n\n" + body[-_LONGEST_TEXT:] if is_stream(start.decode(errors="replace")) else start


def _ends_of(array: Span) -> Steps[list[Any]]:
    """An error body is in its first item, and the failure of a stream sent as an array is in its last."""
    ends: list[Any] = []
    for batch in batches(array):
        items = [batch.value] if isinstance(batch, Child) else batch
        ends += [*items[:1], *items[1:][-1:]]
        del ends[1:-1]
        yield
    for index, item in enumerate(ends):
        ends[index] = (
            (yield from abridged_span(item)) if isinstance(item, Span) else _abridged_value(item, _MOST_VALUES)
        )
    return ends


def label(value: Any) -> Any:
    """A number, or the start of a string. An object or array keeps only whether it is empty."""
    if type(value) is str:
        return value[:_LONGEST_LABEL]
    if value and type(value) in (dict, list):
        return _FULL_OBJECT if type(value) is dict else _FULL_ARRAY
    return value


def label_of_span(span: Span) -> Any:
    """For one that is not small."""
    if span.opener == "{":
        return {} if span.is_empty else _FULL_OBJECT
    if span.opener == "[":
        return [] if span.is_empty else _FULL_ARRAY
    return label(next(string_pieces(span))) if span.opener == '"' else None


def abridged_span(span: Span, room: int = _MOST_VALUES, depth: int = _DEEPEST) -> Steps[Any]:
    """The first few items and members at each level, which share `room` values equally."""
    if span.size <= SMALL:
        return _abridged_value(span.parsed(), room)
    if span.opener == '"':
        return _abridged_value("".join(islice(string_pieces(span), 2)), room)
    if span.opener not in "{[" or not (room and depth):
        return label_of_span(span)
    is_object = span.opener == "{"
    most = min(room, _MOST_MEMBERS if is_object else _MOST_ITEMS)
    children: list[tuple[Any, Any]] = []
    for batch in batches(span):
        yield
        if isinstance(batch, Child):
            children.append((batch.name or "", batch.value))
        else:  # abridged at once too, so that whole batches are not kept
            pairs = islice(batch.items() if is_object else enumerate(batch), most - len(children))
            children += [
                (name, _abridged_value(item, room // min(most, len(children) + len(batch)))) for name, item in pairs
            ]
        if len(children) >= most:
            break
    kept = []
    for name, child in children:
        share = room // len(children)
        item = (yield from abridged_span(child, share, depth - 1)) if isinstance(child, Span) else child
        kept.append((name, item))
    return dict(kept) if is_object else [item for _, item in kept]


def _abridged_value(value: Any, room: int) -> Any:
    if type(value) is str:
        return clip(value, max(256, room * _CHARS_A_VALUE))
    if room > 1 and type(value) is list:
        items = value[: min(room, _MOST_ITEMS)]
        return [_abridged_value(item, room // max(2, len(items))) for item in items]
    if room > 1 and type(value) is dict:
        members = list(islice(value.items(), min(room, _MOST_MEMBERS)))
        return {name: _abridged_value(item, room // max(2, len(members))) for name, item in members}
    return label(value)
