"""OpenAI's Responses API."""

from gateway.billing.prices import RequestSize
from gateway.billing.rates import Usage
from gateway.dialects.base import Dialect, Edits, History, Meter, ModelRequest, Operation, Signal, renamed
from gateway.dialects.openai import openai_error, reported_cost
from gateway.errors import AgentError, Category, Code
from gateway.formats.json_body import Fields
from gateway.formats.json_outline import ID, LABEL, OTHER_TEXT, WHOLE, Shape, Text
from gateway.formats.json_values import Json, as_count, as_object, as_objects, as_string, is_count, text_size
from gateway.formats.sse import encode_event

_SIGNALS = {
    "response.created": Signal.OPENING,
    "response.queued": Signal.OPENING,
    "response.in_progress": Signal.OPENING,
    "response.output_item.added": Signal.OPENING,
    "response.content_part.added": Signal.OPENING,
    "response.reasoning_summary_part.added": Signal.OPENING,
    "response.completed": Signal.TERMINAL,
    "response.incomplete": Signal.TERMINAL,
    "response.failed": Signal.FAILURE,
    "error": Signal.FAILURE,
}
_TURN: Shape = {"type": LABEL, "role": LABEL}
_RESPONSE: dict[str, Shape] = {
    **dict.fromkeys(("status", "error", "service_tier"), LABEL),
    "id": ID,
    "usage": WHOLE,
    "output": [{"type": LABEL, OTHER_TEXT: Text(2)}],
}
_METERED: Shape = {**_RESPONSE, "response": _RESPONSE, "type": LABEL, "delta": Text(0)}


def _read(operation: Operation, fields: Fields, model: str, body_bytes: int) -> ModelRequest:
    return ModelRequest(
        operation,
        fields,
        model,
        RequestSize(body_bytes, fields.count("max_output_tokens") or None, tier=fields.get("service_tier", str)),
        bool(fields.get("stream", bool)),
        is_background=bool(fields.get("background", bool)),
        continues=fields.get("previous_response_id", str),
        is_stored=fields.get("store", bool) is not False,
    )


def _edit(request: ModelRequest, edits: Edits) -> Json:
    changes = renamed(request, edits)
    if edits.output_limit is not None:
        changes["max_output_tokens"] = edits.output_limit
    if edits.tools_off:
        request.fields.raw("tool_choice")  # a second spelling could switch them on again
        changes["tool_choice"] = "none"
    return changes


def _meter_event(event: Json, meter: Meter) -> Signal:
    if "response" in event:
        _note(as_object(event["response"]), meter)
    if event.get("error"):
        return Signal.FAILURE
    kind = as_string(event.get("type"))
    meter.output_chars += text_size(event.get("delta"), 0)
    return _SIGNALS.get(kind, Signal.CONTENT if kind.startswith("response.") else Signal.OPENING)


def _meter_reply(reply: Json, meter: Meter) -> bool:
    _note(reply, meter)
    if meter.usage is None:
        meter.output_chars = text_size(reply.get("output"))
    return "output" in reply and not reply.get("error") and reply.get("status") != "failed"


def _error_frame(error: AgentError, document: Json, meter: Meter) -> bytes:
    """The SDKs raise on the top-level `error`. Codex reads `response.error`, and retries any code but a few."""
    body = openai_error(error, document)
    code, message = body["error"]["code"], body["message"]
    if error.error_code is Code.UPSTREAM_QUOTA_EXHAUSTED:
        code = "insufficient_quota"
    elif not error.retryable:
        code = "invalid_prompt"
    elif error.category is Category.RATE_LIMITED and error.retry_after:
        message += f" Please try again in {error.retry_after:.3f}s."
    response = {
        "id": meter.reply_id or f"resp_{document['request_id']}",
        "object": "response",
        "status": "failed",
        "output": [],
        "error": {"code": code, "message": message},
    }
    frame = {"type": "response.failed", "sequence_number": meter.events, "response": response, **body}
    return encode_event(frame, "response.failed")


def _note(response: Json, meter: Meter) -> None:
    reply_id = as_string(response.get("id"))
    if reply_id.isascii() and reply_id.isprintable() and 0 < len(reply_id) <= 1024:
        meter.reply_id = reply_id
    usage = as_object(response.get("usage"))
    if not is_count(usage.get("input_tokens")):
        return
    parts = as_object(usage.get("input_tokens_details"))
    # The usage has no count of built-in tool calls.
    output_types = [item.get("type") for item in as_objects(response.get("output"))]
    meter.usage = Usage(
        input=as_count(usage["input_tokens"]),
        output=as_count(usage.get("output_tokens")),
        cache_read=as_count(parts.get("cached_tokens")),
        cache_write=as_count(parts.get("cache_write_tokens")),
        web_searches=output_types.count("web_search_call"),
        file_searches=output_types.count("file_search_call"),
        tier=as_string(response.get("service_tier")) or None,
        reported_cost=reported_cost(usage),
    )
    meter.usage_is_final = response.get("status") not in ("in_progress", "queued")


def _turn(item: Json) -> str:
    kind = as_string(item.get("type"))
    if kind.endswith("_call_output"):
        return "result"
    return "call" if kind.endswith("_call") else "user" if item.get("role") == "user" else ""


RESPONSES = Dialect(
    "responses",
    (
        Operation("responses", "/responses", _read, _edit, _meter_reply, "chat"),
        Operation("responses/compact", "/responses/compact", _read, renamed, _meter_reply, "chat"),  # takes no limit
    ),
    History("input", _TURN, _turn),
    _METERED,
    _meter_event,
    openai_error,
    _error_frame,
)
