"""Anthropic's messages."""

from gateway.billing.prices import RequestSize
from gateway.billing.rates import Usage
from gateway.dialects.base import Dialect, Edits, History, Meter, ModelRequest, Operation, Signal, renamed
from gateway.dialects.errors import kept_native, shown_message, with_native
from gateway.dialects.openai import reported_cost
from gateway.errors import AgentError, Category, Code
from gateway.formats.json_body import Fields
from gateway.formats.json_outline import LABEL, WHOLE, Shape, Text
from gateway.formats.json_values import Json, as_count, as_object, as_objects, as_string, is_count, text_size
from gateway.formats.sse import encode_event

_USAGE_FIELDS = (
    *("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation"),
    *("server_tool_use", "iterations", "speed", "cost"),
)
_TYPE_OF_STATUS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_COMPACTION_PHRASE = "prompt is too long"
_TURN: Shape = {"role": LABEL, "content": [{"type": LABEL}]}
_METERED: Shape = {
    **dict.fromkeys(("type", "error", "input_tokens"), LABEL),
    "usage": WHOLE,
    "message": {"usage": WHOLE},
    "delta": Text(),
    "content": Text(),
}


def _read_message(operation: Operation, fields: Fields, model: str, body_bytes: int) -> ModelRequest:
    fields.expect_array("messages")
    size = RequestSize(
        body_bytes,
        fields.count("max_tokens"),
        thinking_budget=fields.options("thinking").count("budget_tokens") or 0,
        tier=fields.get("speed", str),
    )
    return ModelRequest(operation, fields, model, size, bool(fields.get("stream", bool)))


def _read_count(operation: Operation, fields: Fields, model: str, body_bytes: int) -> ModelRequest:
    fields.expect_array("messages")
    return ModelRequest(operation, fields, model, RequestSize(body_bytes, 0))


def _edit(request: ModelRequest, edits: Edits) -> Json:
    changes = renamed(request, edits)
    if edits.output_limit is not None:
        changes["max_tokens"] = edits.output_limit
    if edits.tools_off and request.fields.is_array("tools"):
        request.fields.raw("tool_choice")  # a second spelling could switch them on again
        changes["tool_choice"] = {"type": "none"}
    return changes


def _meter_event(event: Json, meter: Meter) -> Signal:
    kind = event.get("type")
    if kind == "content_block_delta":
        meter.output_chars += text_size(event.get("delta"))
        return Signal.CONTENT
    if kind == "error" or event.get("error"):
        return Signal.FAILURE
    if kind == "message_start":
        _note_usage(as_object(event.get("message")), meter)
    elif kind == "message_delta":
        _note_usage(event, meter)
        meter.usage_is_final = is_count(as_object(event.get("usage")).get("output_tokens"))
        return Signal.CONTENT
    return Signal.TERMINAL if kind == "message_stop" else Signal.OPENING


def _meter_reply(reply: Json, meter: Meter) -> bool:
    _note_usage(reply, meter)
    meter.usage_is_final = True
    if meter.usage is None:
        meter.output_chars = text_size(reply.get("content"))
    return ("content" in reply or "input_tokens" in reply) and not reply.get("error")


def _error_status(error: AgentError) -> int:
    return 529 if error.error_code is Code.UPSTREAM_OVERLOADED else error.status


def _error_body(error: AgentError, document: Json) -> Json:
    kept = kept_native(error) or {}
    message = shown_message(error)
    if error.category is Category.CONTEXT and _COMPACTION_PHRASE not in message:
        used, limit = error.metadata.get("input_tokens"), error.metadata.get("limit_tokens")
        counts = f": {used} tokens > {limit} maximum" if used and limit and used > limit else ""
        message = f"{_COMPACTION_PHRASE}{counts}. {message}"
    # Claude Code resumes a stream that ends in an `api_error`, ten times over.
    general = "api_error" if error.retryable or error.status >= 500 else "invalid_request_error"
    native = {
        "type": as_string(kept.get("type")) or _TYPE_OF_STATUS.get(_error_status(error), general),
        "message": message,
        "details": {"error_code": error.error_code, **as_object(kept.get("details"))},
    }
    return {"type": "error", **with_native(document, native)}


def _error_frame(error: AgentError, document: Json, meter: Meter) -> bytes:
    return encode_event(_error_body(error, document), "error")


def _note_usage(holder: Json, meter: Meter) -> None:
    """Each report is cumulative, and overwrites the fields that it gives."""
    reported, usage = as_object(holder.get("usage")), meter.notes
    usage.update({name: reported[name] for name in _USAGE_FIELDS if reported.get(name) is not None})
    if not is_count(usage.get("input_tokens")):
        return
    # The totals leave out the work of compacting the conversation.
    steps = [usage, *(step for step in as_objects(usage.get("iterations"))[:64] if step.get("type") == "compaction")]

    def total(name: str) -> int:
        return sum(as_count(step.get(name)) for step in steps)

    read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    long_lived = sum(as_count(as_object(step.get("cache_creation")).get("ephemeral_1h_input_tokens")) for step in steps)
    meter.usage = Usage(
        input=total("input_tokens") + read + written,
        output=total("output_tokens"),
        cache_read=read,
        cache_write=max(0, written - long_lived),
        cache_write_long=min(written, long_lived),
        web_searches=as_count(as_object(usage.get("server_tool_use")).get("web_search_requests")),
        tier=as_string(usage.get("speed")) or None,
        reported_cost=reported_cost(usage),
    )


def _turn(message: Json) -> str:
    blocks = [block.get("type") for block in as_objects(message.get("content"))]
    if "tool_use" in blocks:
        return "call"
    return "result" if "tool_result" in blocks else "user" if message.get("role") == "user" else ""


_COUNT = "messages/count_tokens"
ANTHROPIC = Dialect(
    "anthropic",
    (
        Operation("messages", "/messages", _read_message, _edit, _meter_reply, "chat"),
        Operation(_COUNT, f"/{_COUNT}", _read_count, _edit, _meter_reply, "count_tokens", is_free=True),
    ),
    History("messages", _TURN, _turn),
    _METERED,
    _meter_event,
    _error_body,
    _error_frame,
    _error_status,
    key_header="x-api-key",
)
