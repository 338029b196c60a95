"""Meters a model's reply that is not a stream of events."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gateway.common.slices import Steps
from gateway.dialects.base import Dialect, Meter, Operation
from gateway.formats.json_outline import outline, outlined_items
from gateway.formats.json_spans import open_reply
from gateway.formats.json_values import as_objects, is_cheap_to_build, parse_reply


class PlainReply(NamedTuple):
    is_object: bool
    has_objects: bool  # it is one, or an array that holds some
    is_result: bool  # none of them is a failure, or anything but an ordinary result


def meter_plain(dialect: Dialect, operation: Operation, body: bytes, meter: Meter) -> Steps[PlainReply]:
    parts: Iterable[Any]
    if is_cheap_to_build(body):
        parts = [parse_reply(body)]
    elif (span := (yield from open_reply(body))) and span.opener == "[":
        parts = outlined_items(span, dialect.metered)
    else:
        parts = [span and (yield from outline(span, dialect.metered))]
    has_objects, is_result = False, True
    for batch in parts:
        if type(batch) is dict:
            return PlainReply(True, True, operation.meter_reply(batch, meter))
        for part in as_objects(batch):  # Gemini, asked for a stream without `alt=sse`, sends its chunks as one array
            has_objects, is_result = True, operation.meter_reply(part, meter) and is_result
            yield
        yield
    return PlainReply(False, has_objects, has_objects and is_result)
