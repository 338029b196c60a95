"""What each wire format supplies, and the little that they share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

import msgspec

from gateway.billing.prices import Demand
from gateway.billing.rates import Usage
from gateway.errors import AgentError, Category, Code
from gateway.formats.json_body import Fields, invalid

Json = dict[str, Any]

_LARGEST_COUNT = 10**9
_NOT_REPEATED = ("error", "status", "message")


class Signal(Enum):
    """What one stream event means."""

    OPENING = auto()  # says nothing yet, so the call can still be retried unseen
    CONTENT = auto()
    LAST_CONTENT = auto()  # the terminal event, if the stream ends here
    USAGE = auto()  # there only because usage was asked for
    TERMINAL = auto()
    FAILURE = auto()


class ModelRequest(msgspec.Struct):
    fields: Fields
    operation: str
    model: str
    stream: bool
    demand: Demand
    is_free: bool = False
    wants_usage: bool = True
    is_background: bool = False
    continues: str | None = None  # the id of a stored reply
    is_stored: bool = False


class Edits(msgspec.Struct, frozen=True):
    """All that the gateway may change in a request."""

    model: str
    output_limit: int | None = None
    limit_field: str = "max_tokens"
    ask_for_usage: bool = True
    tools_off: bool = False


class Meter(msgspec.Struct):
    """What a reply has shown so far."""

    usage: Usage | None = None
    usage_is_final: bool = False
    output_chars: int = 0
    may_end: bool = False  # whether a clean end here would leave a complete reply
    reply_id: str | None = None
    events: int = 0
    notes: dict[Any, Any] = msgspec.field(default_factory=dict)  # the dialect's own, between events


class Dialect(ABC):
    name: str
    key_header = "authorization"
    ends_with_done = False

    @abstractmethod
    def read(self, operation: str, fields: Fields, size: int, model: str | None) -> ModelRequest:
        """`model` is the one that the path names, if it does."""

    @abstractmethod
    def changes(self, request: ModelRequest, edits: Edits) -> Json:
        """The top-level fields to replace."""

    @abstractmethod
    def tool_rounds(self, request: ModelRequest) -> int:
        """How many times the model has called tools since the user last spoke."""

    @abstractmethod
    def observe_event(self, event: Json, meter: Meter) -> Signal: ...

    @abstractmethod
    def observe_reply(self, reply: Json, meter: Meter) -> bool:
        """Meters a plain reply, and says whether it holds an ordinary result."""

    @abstractmethod
    def error_body(self, error: AgentError, document: Json) -> Json: ...

    def error_frame(self, error: AgentError, document: Json, meter: Meter) -> bytes:
        return sse(self.error_body(error, document))

    def error_status(self, error: AgentError) -> int:
        return error.status

    def path(self, request: ModelRequest, model: str) -> str:
        return f"/{request.operation}"


def model_of(fields: Fields, from_path: str | None) -> str:
    model = from_path or fields.get("model", str)
    if not model:
        raise invalid("The request has no model.", "Set model to a name from GET /v1/models.")
    if len(model) > 256 or not model.isprintable() or model != model.strip():
        raise invalid("model must be at most 256 printable characters, with no spaces around them.")
    return model


def renamed(request: ModelRequest, edits: Edits) -> Json:
    return {} if request.fields.get("model", str) == edits.model else {"model": edits.model}


def rounds_since_user(turns: Iterable[str]) -> int:
    """Counts runs of "call" after the last "user". Parallel calls are one round; a "result" ends it."""
    rounds, previous = 0, ""
    for turn in turns:
        if turn == "user":
            rounds = 0
        elif turn == "call" and previous != "call":
            rounds += 1
        previous = turn or previous
    return rounds


def kept_native(error: AgentError) -> Json | None:
    """The upstream's type and code, where the request was at fault: agents match on them."""
    at_fault = error.category in (Category.CONTEXT, Category.INVALID_INPUT, Category.SECURITY)
    if error.native is not None and (at_fault or error.error_code in (Code.MODEL_NOT_FOUND, Code.UPSTREAM_REJECTED)):
        return dict(error.native)
    return None


def shown_message(error: AgentError) -> str:
    """SDKs and agents show the message alone, so the hint goes inside it, except after wording that they match."""
    if kept_native(error) is not None:
        return error.message
    return f"{error.message}{'' if error.message.endswith(('.', '?', '!')) else '.'} {error.recovery_hint}"


def with_native(document: Json, native: Json) -> Json:
    """The document with `error` as a dialect's own object, which repeats its fields."""
    repeated = {name: value for name, value in document.items() if name not in _NOT_REPEATED}
    return {**document, "error": {**native, **repeated}, "message": native["message"]}


def sse(data: Json, event: str | None = None) -> bytes:
    return (f"event: {event}\n".encode() if event else b"") + b"data: " + msgspec.json.encode(data) + b"\n\n"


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


# A reply may have any shape, and none may make metering raise.


def as_object(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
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
        return sum(text_size(item, depth - 1) for name, item in value.items() if name not in ("role", "type"))
    if depth and type(value) is list:
        return sum(text_size(item, depth - 1) for item in value)
    return 0
