"""Google's Gemini API. It accepts each field in camelCase or snake_case."""

from urllib.parse import quote

from msgspec import Raw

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
    kept_native,
    model_of,
    rounds_since_user,
    shown_message,
    text_size,
    with_native,
)
from gateway.errors import AgentError, Category, Code
from gateway.errors.error import failure
from gateway.formats.json_body import Fields

_GENERATING = ("generateContent", "streamGenerateContent")
_METHODS = (*_GENERATING, "countTokens", "embedContent", "batchEmbedContents")
_CONFIG = ("generationConfig", "generation_config")
_LIMIT = ("maxOutputTokens", "max_output_tokens")
_RESULTS = ("candidates", "embedding", "embeddings", "totalTokens")
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_COMPACTION_PHRASE = "exceeds the maximum number of tokens allowed"


class Gemini(Dialect):
    name = "gemini"
    key_header = "x-goog-api-key"

    def read(self, operation: str, fields: Fields, size: int, model: str | None) -> ModelRequest:
        if operation not in _METHODS:
            raise failure(Code.NOT_FOUND, "The gateway does not serve that method.", hint=f"Use {', '.join(_METHODS)}.")
        model = model_of(fields, model)
        if operation not in _GENERATING:
            demand = Demand(size, 0, prompts=None)
            return ModelRequest(fields, operation, model, False, demand, is_free=operation == "countTokens")
        config = fields.child(fields.spelling(*_CONFIG))
        thinking = config.child(config.spelling("thinkingConfig", "thinking_config"))
        demand = Demand(
            size,
            config.count(config.spelling(*_LIMIT)) or None,
            answers=config.count(config.spelling("candidateCount", "candidate_count")) or 1,
            thinking_budget=thinking.count(thinking.spelling("thinkingBudget", "thinking_budget"), -1) or 0,
            tier=(fields.get(fields.spelling("serviceTier", "service_tier"), str) or "").lower() or None,
        )
        return ModelRequest(fields, operation, model, operation == "streamGenerateContent", demand)

    def path(self, request: ModelRequest, model: str) -> str:
        return f"/models/{quote(model, safe='')}:{request.operation}"

    def changes(self, request: ModelRequest, edits: Edits) -> Json:
        fields, named = request.fields, {"model": f"models/{edits.model}"}
        # Wherever the body repeats the model, it must be the one that was authorised.
        changes: Json = {} if fields.raw("model") is None else dict(named)
        if request.operation == "batchEmbedContents":
            changes["requests"] = [{**item, **named} for item in as_objects(fields.get("requests", list))]
        inner = fields.spelling("generateContentRequest", "generate_content_request")
        if fields.raw(inner) is not None:
            changes[inner] = Raw(fields.child(inner).edited(named))
        if edits.output_limit is not None:
            config = fields.child(name := fields.spelling(*_CONFIG))
            changes[name] = Raw(config.edited({config.spelling(*_LIMIT): edits.output_limit}))
        if edits.tools_off and fields.raw("tools") is not None:
            config = fields.child(name := fields.spelling("toolConfig", "tool_config"))
            calling = config.spelling("functionCallingConfig", "function_calling_config")
            changes[name] = Raw(config.edited({calling: {"mode": "NONE"}}))
        return changes

    def tool_rounds(self, request: ModelRequest) -> int:
        contents = request.fields.get("contents", list) if request.fields.is_array("contents") else None
        return rounds_since_user(map(_turn, as_objects(contents)))

    def observe_event(self, event: Json, meter: Meter) -> Signal:
        candidates = _note(event, meter)
        if _has_failed(event):
            return Signal.FAILURE
        if any(candidate.get("finishReason") for candidate in candidates):
            meter.may_end = True
        meter.usage_is_final = meter.may_end
        return Signal.OPENING if not candidates else Signal.LAST_CONTENT if meter.may_end else Signal.CONTENT

    def observe_reply(self, reply: Json, meter: Meter) -> bool:
        _note(reply, meter)
        meter.usage_is_final = True
        return any(name in reply for name in _RESULTS) and not _has_failed(reply)

    def error_body(self, error: AgentError, document: Json) -> Json:
        kept = kept_native(error) or {}
        message = shown_message(error)
        if error.category is Category.CONTEXT and _COMPACTION_PHRASE not in message:
            message = f"The input token count {_COMPACTION_PHRASE}. {message}"
        native = {
            "code": error.status,
            "message": message,
            "status": as_text(kept.get("status")) or _STATUS_NAMES.get(error.status, "FAILED_PRECONDITION"),
            "details": as_objects(kept.get("details")),
        }
        # The SDK would take a top-level `status` for Google's own, and sees an error only if it is the first key.
        return {name: value for name, value in with_native(document, native).items() if name != "status"}


def _has_failed(reply: Json) -> bool:
    return bool(reply.get("error") or as_object(reply.get("promptFeedback")).get("blockReason"))


def _note(reply: Json, meter: Meter) -> list[Json]:
    candidates = as_objects(reply.get("candidates"))
    meter.output_chars += sum(text_size(candidate.get("content")) for candidate in candidates)
    usage = as_object(reply.get("usageMetadata"))
    if is_count(usage.get("promptTokenCount")):
        meter.usage = Usage(
            input=as_count(usage["promptTokenCount"]) + as_count(usage.get("toolUsePromptTokenCount")),
            output=as_count(usage.get("candidatesTokenCount")) + as_count(usage.get("thoughtsTokenCount")),
            cache_read=as_count(usage.get("cachedContentTokenCount")),
            audio_input=max(0, _of(usage, "promptTokensDetails", "AUDIO") - _of(usage, "cacheTokensDetails", "AUDIO")),
            audio_output=_of(usage, "candidatesTokensDetails", "AUDIO"),
            image_output=_of(usage, "candidatesTokensDetails", "IMAGE"),
            tier=as_text(usage.get("serviceTier")).lower() or None,
        )
    if any(as_object(candidate.get("groundingMetadata")).get("webSearchQueries") for candidate in candidates):
        meter.notes["searched"] = 1
    if meter.usage:
        meter.usage.web_searches = meter.notes.get("searched", 0)
    return candidates


def _of(usage: Json, details: str, modality: str) -> int:
    parts = as_objects(usage.get(details))
    return sum(as_count(part.get("tokenCount")) for part in parts if part.get("modality") == modality)


def _turn(content: Json) -> str:
    kinds = {name for part in as_objects(content.get("parts")) for name in part}
    if kinds & {"functionCall", "function_call"}:
        return "call"
    if kinds & {"functionResponse", "function_response"}:
        return "result"
    return "user" if content.get("role", "user") == "user" else ""
