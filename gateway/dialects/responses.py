"""OpenAI's Responses API."""

from gateway.billing.prices import Demand
from gateway.billing.rates import Usage
from gateway.dialects.base import (
    Dialect,
    Edits,
    Json,
    Meter,
    ModelRequest,
    Signal,
    as_count,
    as_object,
    as_objects,
    as_text,
    is_count,
    model_of,
    renamed,
    rounds_since_user,
    sse,
    text_size,
)
from gateway.dialects.openai import openai_error, reported_cost
from gateway.errors import AgentError, Category, Code
from gateway.formats.json_body import Fields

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


class Responses(Dialect):
    name = "responses"

    def read(self, operation: str, fields: Fields, size: int, model: str | None) -> ModelRequest:
        demand = Demand(size, fields.count("max_output_tokens") or None, tier=fields.get("service_tier", str))
        return ModelRequest(
            fields,
            operation,
            model_of(fields, model),
            bool(fields.get("stream", bool)),
            demand,
            is_background=bool(fields.get("background", bool)),
            continues=fields.get("previous_response_id", str),
            is_stored=fields.get("store", bool) is not False,
        )

    def changes(self, request: ModelRequest, edits: Edits) -> Json:
        changes = renamed(request, edits)
        if edits.output_limit is not None and request.operation == "responses":  # compaction takes no limit
            changes["max_output_tokens"] = edits.output_limit
        if edits.tools_off and request.operation == "responses":
            request.fields.raw("tool_choice")  # a second spelling could switch them on again
            changes["tool_choice"] = "none"
        return changes

    def tool_rounds(self, request: ModelRequest) -> int:
        items = request.fields.get("input", list) if request.fields.is_array("input") else None
        return rounds_since_user(map(_turn, as_objects(items)))

    def observe_event(self, event: Json, meter: Meter) -> Signal:
        if "response" in event:
            _note(as_object(event["response"]), meter)
        if event.get("error"):
            return Signal.FAILURE
        kind = as_text(event.get("type"))
        meter.output_chars += len(as_text(event.get("delta")))
        return _SIGNALS.get(kind, Signal.CONTENT if kind.startswith("response.") else Signal.OPENING)

    def observe_reply(self, reply: Json, meter: Meter) -> bool:
        _note(reply, meter)
        if meter.usage is None:
            meter.output_chars = text_size(reply.get("output"))
        return "output" in reply and not reply.get("error") and reply.get("status") != "failed"

    def error_body(self, error: AgentError, document: Json) -> Json:
        return openai_error(error, document)

    def error_frame(self, error: AgentError, document: Json, meter: Meter) -> bytes:
        """The SDKs raise on the top-level `error`. Codex reads `response.error`, and retries any code but a few."""
        body = self.error_body(error, document)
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
        return sse(frame, "response.failed")


def _note(response: Json, meter: Meter) -> None:
    reply_id = as_text(response.get("id"))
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
        tier=as_text(response.get("service_tier")) or None,
        reported_cost=reported_cost(usage),
    )
    meter.usage_is_final = response.get("status") not in ("in_progress", "queued")


def _turn(item: Json) -> str:
    kind = as_text(item.get("type"))
    if kind.endswith("_call_output"):
        return "result"
    return "call" if kind.endswith("_call") else "user" if item.get("role") == "user" else ""
