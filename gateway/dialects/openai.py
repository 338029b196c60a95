"""OpenAI's chat completions, completions and embeddings."""

from decimal import Decimal
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from gateway.billing.prices import RequestSize
from gateway.billing.rates import Usage
from gateway.dialects.base import Dialect, Edits, Meter, ModelRequest, Operation, Signal, renamed, rounds_since_user
from gateway.dialects.errors import kept_native, shown_message, with_native
from gateway.errors import AgentError, Category, Code
from gateway.formats.json_body import Fields
from gateway.formats.json_values import Json, as_count, as_object, as_objects, as_string, is_count, text_size
from gateway.formats.sse import encode_event

_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
_MOST_CHOICES = 1024
_TYPE_OF_CATEGORY = {
    Category.TRANSIENT: "server_error",
    Category.RATE_LIMITED: "rate_limit_error",
    Category.SECURITY: "permission_error",
}
_TYPE_OF_STATUS = {401: "authentication_error", 402: "billing_error", 424: "upstream_error", 500: "server_error"}
# What agents match on. Any other error's code is the gateway's own, in lower case.
_CODE_OF_CATEGORY = {
    Category.TRANSIENT: "server_error",
    Category.RATE_LIMITED: "rate_limit_exceeded",
    Category.CONTEXT: "context_length_exceeded",
}


def _read_chat(operation: Operation, fields: Fields, model: str, body_bytes: int) -> ModelRequest:
    return _read_generation(operation, fields, model, body_bytes, prompts=1)


def _read_completion(operation: Operation, fields: Fields, model: str, body_bytes: int) -> ModelRequest:
    return _read_generation(operation, fields, model, body_bytes, _count_prompts(fields))


def _read_embedding(operation: Operation, fields: Fields, model: str, body_bytes: int) -> ModelRequest:
    return ModelRequest(operation, fields, model, RequestSize(body_bytes, output_limit=0, prompts=None))


def _read_generation(operation: Operation, fields: Fields, model: str, body_bytes: int, prompts: int) -> ModelRequest:
    fields.expect_array("messages")
    limits = [limit for name in _LIMIT_FIELDS if (limit := fields.count(name)) is not None]
    size = RequestSize(
        body_bytes,
        output_limit=max(limits) if limits and all(limits) else None,  # some servers read 0 as no limit
        answers=max(fields.count("n", 1) or 1, fields.count("best_of", 1) or 1) * prompts,
        prompts=prompts,
        tier=fields.get("service_tier", str),
    )
    stream = bool(fields.get("stream", bool))
    wants_usage = stream and bool(fields.child("stream_options").get("include_usage", bool))
    return ModelRequest(operation, fields, model, size, stream, wants_usage)


def _edit_completion(request: ModelRequest, edits: Edits) -> Json:
    return _edit(request, replace(edits, limit_field="max_tokens"))


def _edit(request: ModelRequest, edits: Edits) -> Json:
    fields, changes = request.fields, renamed(request, edits)
    if request.stream and edits.ask_for_usage and not request.wants_usage:
        changes["stream_options"] = Raw(fields.child("stream_options").edited({"include_usage": True}))
    if edits.output_limit is not None:
        for name in [name for name in _LIMIT_FIELDS if fields.raw(name) is not None] or [edits.limit_field]:
            changes[name] = min(edits.output_limit, fields.count(name) or edits.output_limit)
    if edits.tools_off:
        offered = (("tools", "tool_choice"), ("functions", "function_call"))
        for tools, choice in offered:
            fields.raw(choice)  # a second spelling could switch them on again
            if fields.get(tools, list):
                changes[choice] = "none"
    return changes


def _count_tool_rounds(fields: Fields) -> int:
    return rounds_since_user(map(_turn, as_objects(fields.get("messages", list))))


def _meter_event(event: Json, meter: Meter) -> Signal:
    if event.get("usage"):
        _note_usage(event, meter)
    if event.get("error") or event.get("object") == "error":
        return Signal.FAILURE
    choices = as_objects(event.get("choices"))
    if not choices:
        return Signal.USAGE if event.get("usage") else Signal.OPENING
    signal = Signal.OPENING
    for choice in choices:
        size = text_size(choice.get("delta") or choice.get("text"))
        reason = choice.get("finish_reason")
        if reason == "error":
            return Signal.FAILURE
        if size or reason:
            meter.output_chars += size
            signal = Signal.CONTENT
        index = as_count(choice.get("index")) % _MOST_CHOICES
        if reason or index not in meter.notes:
            meter.notes[index] = bool(reason)
            meter.may_end = all(meter.notes.values())
    # Some servers report a running total on every chunk.
    meter.usage_is_final = meter.usage_is_final and meter.may_end
    return signal


def _meter_reply(reply: Json, meter: Meter) -> bool:
    _note_usage(reply, meter)
    choices = as_objects(reply.get("choices"))
    if meter.usage is None:
        meter.output_chars = sum(text_size(choice.get("message") or choice.get("text")) for choice in choices)
    failed = reply.get("error") or any(choice.get("finish_reason") == "error" for choice in choices)
    return bool(choices or reply.get("data")) and not failed


def _error_frame(error: AgentError, document: Json, meter: Meter) -> bytes:
    return encode_event(openai_error(error, document))


def openai_error(error: AgentError, document: Json) -> Json:
    kept = kept_native(error) or {}
    message = shown_message(error)
    code = _CODE_OF_CATEGORY.get(error.category) or as_string(kept.get("code")) or error.error_code.lower()
    if error.category is Category.CONTEXT and code not in message:  # LangChain reads only the message
        message = f"{message} [{code}]" if error.native is not None else f"[{code}] {message}"
    usual_type = _TYPE_OF_STATUS.get(error.status) or _TYPE_OF_CATEGORY.get(error.category, "invalid_request_error")
    native = {"message": message, "type": as_string(kept.get("type")) or usual_type, "param": kept.get("param")}
    return with_native(
        document, {**native, "code": "invalid_api_key" if error.error_code is Code.UNAUTHORIZED else code}
    )


def reported_cost(usage: Json) -> Decimal | None:
    cost = usage.get("cost")
    return Decimal(str(cost)) if is_count(cost) else None


def _note_usage(reply: Json, meter: Meter) -> None:
    usage = as_object(reply.get("usage"))
    if not is_count(usage.get("prompt_tokens")):
        return
    prompt = as_count(usage["prompt_tokens"])
    prompt_parts = as_object(usage.get("prompt_tokens_details"))
    meter.usage = Usage(
        input=prompt,
        # xAI and Gemini count reasoning in the total, but not in the completion.
        output=max(as_count(usage.get("completion_tokens")), as_count(usage.get("total_tokens")) - prompt),
        cache_read=as_count(prompt_parts.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
        cache_write=as_count(prompt_parts.get("cache_write_tokens")),
        audio_input=as_count(prompt_parts.get("audio_tokens")),
        audio_output=as_count(as_object(usage.get("completion_tokens_details")).get("audio_tokens")),
        tier=as_string(reply.get("service_tier")) or None,
        reported_cost=reported_cost(usage),
    )
    meter.usage_is_final = True


def _count_prompts(fields: Fields) -> int:
    prompts: list[Any] = (fields.get("prompt", list) or []) if fields.is_array("prompt") else []
    return len(prompts) if prompts and not isinstance(prompts[0], int) else 1


def _turn(message: Json) -> str:
    if message.get("tool_calls") or message.get("function_call"):
        return "call"
    return {"user": "user", "tool": "result", "function": "result"}.get(as_string(message.get("role")), "")


OPENAI = Dialect(
    "openai",
    (
        Operation("chat/completions", "/chat/completions", _read_chat, _edit, _meter_reply, "chat"),
        Operation("completions", "/completions", _read_completion, _edit_completion, _meter_reply, "text_completion"),
        Operation("embeddings", "/embeddings", _read_embedding, renamed, _meter_reply, "embeddings"),
    ),
    _count_tool_rounds,
    _meter_event,
    openai_error,
    _error_frame,
    ends_with_done=True,
)
