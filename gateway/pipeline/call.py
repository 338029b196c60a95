"""One call's state, and what each kind of call supplies to the pipeline."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, Generic, TypeVar

import httpx
import msgspec

from gateway.access import PermissionDenied
from gateway.access.keys import Key
from gateway.billing.holds import Hold, Quote
from gateway.common.ids import request_id
from gateway.errors import AgentError
from gateway.formats.http import Headers
from gateway.limits.buckets import Scope
from gateway.pipeline.downstream import Downstream
from gateway.pipeline.services import Services
from gateway.store.records import Binding, Record
from gateway.upstream.plan import Attempt, Target
from gateway.upstream.responses import UpstreamResponse, open_response

T = TypeVar("T")


class Reply(msgspec.Struct):
    status: int
    headers: Headers = msgspec.field(default_factory=list)
    # The bytes that leave last, once the call is charged. A stream sets them as it ends.
    body: bytes = b""
    stream: AsyncGenerator[bytes, None] | None = None


def json_reply(content: Any, status: int = 200) -> Reply:
    return Reply(status, [(b"content-type", b"application/json")], msgspec.json.encode(content))


class Call:
    key: Key  # once authenticated

    def __init__(self, services: Services, downstream: Downstream) -> None:
        self.services = services
        self.downstream = downstream
        self.rules = services.rules
        self.started = services.clock.monotonic()
        now = services.clock.time()
        self.id = request_id(now)
        self.record = Record(self.id, now, "other", self.rules.loaded.digest)
        self.headers: Headers = []  # added to whatever reply the call ends with
        self.scopes: Sequence[Scope] = ()  # once admitted
        self.has_held = False
        self.binding: Binding | None = None  # stored with the charge
        self.error: AgentError | None = None
        self.hung_up = False
        self.stops_on_hang_up = False
        self._response: UpstreamResponse | None = None

    @property
    def elapsed(self) -> float:
        return self.services.clock.monotonic() - self.started

    def note_passed(self, would_deny: str | None) -> None:
        if self.record.decision != "would_deny":
            self.record.decision, self.record.reason = "would_deny" if would_deny else "allow", would_deny

    def note_denied(self, reason: str) -> None:
        self.record.decision, self.record.reason = "deny", reason

    def note_refusal(self, error: AgentError) -> None:
        """The audit gets the reason, without the list of allowed domains."""
        self.note_denied(
            error.reason if isinstance(error, PermissionDenied) else error.message.partition(" Allowed domains:")[0]
        )

    def charge(self, cost: int) -> None:
        self.record.cost = cost
        self.record.debit = cost if self.rules.config.billing.mode == "prepaid" else 0

    async def send(self, transport: httpx.AsyncBaseTransport, request: httpx.Request) -> UpstreamResponse:
        """The pipeline closes the response when the attempt or the call ends."""
        self._response = await open_response(transport, request)
        return self._response

    async def close_upstream(self) -> None:
        response, self._response = self._response, None
        if response:
            await response.close()


class Kind(Generic[T]):
    """One kind of call, made afresh for each. The pipeline calls these methods in this order."""

    needs_key = True

    def __init__(self, call: Call) -> None:
        self.call = call

    def scopes(self) -> Sequence[Scope]:
        return self.call.rules.scopes_of(self.call.key)

    async def read(self) -> None:
        """Reads and checks the request."""

    async def authorise(self) -> Sequence[Target[T]] | Reply:
        """Where the call may go, in fallback order. Or the reply, if the gateway gives it itself."""
        raise NotImplementedError

    def quote(self, target: Target[T]) -> Quote | None:
        """The worst case to hold before trying `target`. None if it is not metered."""
        return None

    async def attempt(self, attempt: Attempt[T], hold: Hold | None) -> Reply:
        """Sends once. An `AgentError` raised here may be retried; one raised by the reply's stream never is."""
        raise NotImplementedError

    async def conclude(self) -> None:
        """On every exit: puts the cost in the call's record. It may also reword `call.error`."""

    def explain(self, error: AgentError) -> AgentError:
        """The error as the caller is to be told it."""
        return error

    def error_reply(self, error: AgentError, document: dict[str, Any]) -> Reply:
        return json_reply(document, error.status)

    def error_frame(self, error: AgentError, document: dict[str, Any]) -> bytes | None:
        """How a reply that has begun ends in an error. With None the connection is cut, so it cannot look whole."""
        return None
