"""What a kind of call supplies to the pipeline, and the values that its steps return."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Any, Generic, Self, TypeVar

import httpx
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.billing.holds import Hold, Quote
from gateway.billing.rates import Usage
from gateway.errors import AgentError
from gateway.filters.content import Content
from gateway.formats.http import Headers
from gateway.formats.json_values import Json
from gateway.identity.principal import Principal
from gateway.limits.buckets import LimitScope
from gateway.pipeline.call import Call
from gateway.pipeline.filtering import Filtering
from gateway.store.records import Binding, StoredHold
from gateway.telemetry.tracing import SpanSubject
from gateway.upstream.plan import Attempt, Target
from gateway.upstream.responses import UpstreamResponse

T = TypeVar("T")

# Sends an attempt's one request. The pipeline closes the response when the attempt or the call ends.
Send = Callable[[httpx.AsyncBaseTransport, httpx.Request], Awaitable[UpstreamResponse]]


class LastChunk(bytes):
    """What a stream yields last, if it would make the reply look whole. It leaves once the call is charged."""


class Reply(Struct):
    status: int
    headers: Headers = msgspec.field(default_factory=list)
    body: bytes = b""
    stream: AsyncGenerator[bytes, None] | None = None  # in place of a body


def json_reply(content: Any, status: int = 200) -> Reply:
    return Reply(status, [(b"content-type", b"application/json")], msgspec.json.encode(content))


class SkippedTarget(Struct, frozen=True):
    """A target that was left out: by the rules, for want of credit or a turn, or because it is failing."""

    upstream: str
    model: str | None
    error: AgentError


class Access(Struct, frozen=True):
    """What a call asks to do, and what the rules say of it."""

    action: str | None = None
    resource: str | None = None
    host: str | None = None
    decision: str | None = None  # allow or would_deny. A deny comes from the error: see `as_denial`
    reason: str | None = None
    refusal: AgentError | None = None  # the call ends with it

    def granted(self, would_deny: str | None) -> Self:
        """`would_deny` is why it would have been refused, if it passes only because of observe mode."""
        return replace(self, decision="would_deny" if would_deny else "allow", reason=would_deny)

    def refused(self, error: AgentError) -> Self:
        return replace(self, refusal=error)


class Outcome(Struct, frozen=True):
    """How a call ended: with what is left to send of its reply, with an error, or with its caller gone."""

    reply: Reply | None = None
    error: AgentError | None = None
    hung_up: bool = False
    request_left: bool = False  # whether its last attempt got as far as sending
    was_refused: bool = False  # whether that attempt had a failing status
    denial: str | None = None  # why the rules refused it, however the error is reworded later


class Charge(Struct, frozen=True):
    item: str  # what usage is totalled by
    cost: int = 0
    own_key_cost: int = 0  # the list price of a call on the organisation's own provider key
    usage: Usage | None = None
    model_label: str = ""  # for the token metrics
    flags: str | None = None


class Transfer(Struct, frozen=True):
    """Bytes to the upstream and from it."""

    sent: int
    received: int


class Settlement(Struct, frozen=True):
    """What a call leaves in the store."""

    charge: Charge | None = None
    bindings: Sequence[Binding] = ()
    access: Access | None = None  # in place of the first, if the call went on to another resource
    transfer: Transfer | None = None


class Deferred(Struct, frozen=True):
    """Work that goes on at its provider, and is charged when it ends."""

    hold: StoredHold
    bindings: Sequence[Binding]


class CallHandler(Generic[T]):
    """One is made for each call, and the pipeline calls its steps in this order. `T` is a target's detail."""

    refusal: AgentError | None = None  # if set, the call ends with it at once, and needs no key to be told
    requested_model: str | None = None  # as the caller wrote it, once read
    end_user: str | None = None  # as its body names them, once read
    filtering: Filtering | None = None  # set before `read`, where there are filters. For what `content` cannot hold
    skipped: Sequence[SkippedTarget] = ()  # once authorised
    deferred: Deferred | None = None  # set by `attempt`. It is stored before any of the reply leaves
    stops_on_hang_up = False  # asked after `prepare`. Before its request leaves, and while it streams, any call stops

    def __init__(self, call: Call) -> None:
        self.call = call

    def limit_scopes(self, principal: Principal) -> Sequence[LimitScope]:
        return self.call.rules.scopes_of(principal)

    async def read(self, principal: Principal) -> None:
        """Reads and checks the request."""

    async def authorise(self, principal: Principal) -> Access:
        """A refusal is returned, not raised, so that the record says what was refused."""
        return Access()

    async def content(self, principal: Principal) -> Content | None:
        """All that the caller wrote which will leave, if anything will. Asked for only where there are filters."""
        return None

    async def replace_content(self, old: Content, new: Content) -> None:
        """Reads the request again, as the filters left it. `authorise` is then called again too."""
        raise NotImplementedError

    async def prepare(self, principal: Principal) -> Sequence[Target[T]] | Reply:
        """Where the call goes, in fallback order. Or the reply, if the gateway gives it itself."""
        raise NotImplementedError

    async def adapt(self, target: Target[T]) -> None:
        """Makes the request for the next attempt. An `AgentError` raised here skips the target."""

    def quote(self, target: Target[T]) -> Quote | None:
        """The worst case to hold before trying `target`. None if it is not metered."""
        return None

    async def refine_quote(self) -> None:
        """Called when a rough quote does not fit. The next one must not be rough."""

    async def attempt(self, attempt: Attempt[T], hold: Hold | None, send: Send) -> Reply:
        """An `AgentError` raised here may be retried. One raised by the reply's stream never is."""
        raise NotImplementedError

    def release_request(self) -> None:
        """Called once there is a reply, which may be relayed for minutes: nothing will be sent again."""

    # The rest may be called however early the call ended.

    async def review(self, outcome: Outcome) -> AgentError | None:
        """The outcome's error, or one to give in its place."""
        return outcome.error

    def settle(self, outcome: Outcome) -> Settlement:
        return Settlement()

    def explain(self, error: AgentError) -> AgentError:
        """The error as the caller is to be told it."""
        return error

    def error_reply(self, error: AgentError, document: Json) -> Reply:
        return json_reply(document, error.status)

    def error_frame(self, error: AgentError, document: Json) -> bytes | None:
        """How a reply that has begun ends in an error. With None the connection is cut, so it cannot look whole."""
        return None

    def reply_headers(self) -> Headers:
        """Added to whatever reply the call ends with."""
        return []

    def span_subject(self, target: Target[T]) -> SpanSubject | None:
        """What an attempt on `target` is, where OpenTelemetry's GenAI conventions have a name for it."""
        return None
