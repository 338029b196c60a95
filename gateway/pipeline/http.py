"""What fetch, tool and MCP calls share: credentials, a price a call, what may be sent twice, the loop guard."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager

from gateway.access.allowlist import entry_of
from gateway.access.hosts import Origin
from gateway.billing.holds import Hold, Quote
from gateway.billing.money import to_nano
from gateway.billing.rates import FINE
from gateway.errors import AgentError, Category, Code, classify
from gateway.errors.error import changed, failure, in_own_words
from gateway.formats.http import Headers, new_request
from gateway.limits.loops import LoopGuard
from gateway.pipeline.call import Call, Kind, Reply
from gateway.rules.destinations import Destination
from gateway.upstream.failures import NeverSent
from gateway.upstream.plan import Attempt, Target
from gateway.upstream.responses import UpstreamResponse

LONGEST_ERROR = 2**20


class HttpCall(Kind[Destination]):
    """A subclass's `authorise` returns `self.target(...)`, and its `exchange` makes one attempt."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.destination: Destination | None = None
        self._is_safe = True
        self._may_have_acted = False
        self.has_succeeded = False
        self._loop: LoopGuard | None = None

    async def exchange(self, destination: Destination) -> Reply:
        raise NotImplementedError

    def note_host(self, origin: Origin) -> None:
        self.call.record.host = entry_of(origin)

    @contextmanager
    def auditing_denial(self) -> Iterator[None]:
        try:
            yield
        except AgentError as error:
            self.call.note_refusal(error)
            raise

    def watch_for_loop(self, tool: str, arguments: bytes) -> LoopGuard:
        """From here on, a failure counts. The subclass awaits the guard's `check` once the call is authorised."""
        call = self.call
        self._loop = LoopGuard(call.services.limiter, call.key.id, call.record.thread, tool, arguments)
        return self._loop

    def target(self, destination: Destination, *, is_safe: bool, can_repeat: bool = True) -> list[Target[Destination]]:
        """`is_safe` says that sending it twice does no more than sending it once."""
        self.destination, self._is_safe = destination, is_safe
        return [Target(destination, str(destination.origin), destination.label, can_repeat=can_repeat)]

    def quote(self, target: Target[Destination]) -> Quote | None:
        price = target.detail.settings.price
        return Quote(to_nano(price) * FINE) if price else None

    async def attempt(self, attempt: Attempt[Destination], hold: Hold | None) -> Reply:
        try:
            reply = await self.exchange(attempt.target.detail)
        except AgentError as error:
            was_turned_away = isinstance(error, NeverSent) or error.category is Category.RATE_LIMITED
            is_unclear = error.category is Category.TRANSIENT or error.metadata.get("upstream_status", 0) >= 500
            self._may_have_acted = self._may_have_acted and is_unclear and not was_turned_away
            raise self._outcome_unknown(error) if self._may_have_acted else error from None
        self.has_succeeded = 200 <= reply.status < 300
        return reply

    async def conclude(self) -> None:
        call = self.call
        if self.destination and self.has_succeeded:
            call.record.item = self.destination.item
            call.charge(to_nano(self.destination.settings.price))
        if self._loop and call.error:
            if call.error.error_code is Code.DOMAIN_NOT_ALLOWED:  # audited even if it turns fatal
                call.note_refusal(call.error)
            call.error = await self._loop.failed(self.explain(call.error))
        elif self._loop and self.has_succeeded:
            await self._loop.succeeded()

    def explain(self, error: AgentError) -> AgentError:
        """A deadline, a shutdown or a store that is down must not tell an agent to repeat what may have happened."""
        return self._outcome_unknown(error) if self._may_have_acted and error.category is Category.TRANSIENT else error

    async def send(
        self, method: str, url: str, headers: Headers, body: bytes | AsyncIterator[bytes]
    ) -> UpstreamResponse:
        """Adds the credentials. Asks for no compression, since every reply is searched for secrets."""
        assert self.destination is not None
        own = {b"accept-encoding": b"identity", **self.destination.headers}
        sent = [*(header for header in headers if header[0].replace(b"_", b"-") not in own), *own.items()]
        self._may_have_acted = not self._is_safe
        return await self.call.send(self.call.services.transports.guarded, new_request(method, url, sent, body))

    def failure_in(self, incoming: UpstreamResponse, body: bytes) -> AgentError | None:
        """`body` is already masked. Wording about the operator's account is kept for the audit alone."""
        assert self.destination is not None
        error = classify(incoming.status, incoming.headers, body, now=self.call.services.clock.time())
        if error is None:
            return None
        if self.destination.headers and (error.status == 424 or error.about_account):
            return in_own_words(error)
        if error.error_code is Code.UPSTREAM_AUTH_FAILED:
            hint = "Your gateway key is fine. The upstream needs valid credentials of its own: tell the user."
            return changed(error, _hint=hint)
        return error

    async def whole_body(self, incoming: UpstreamResponse) -> bytes:
        """Masked. For a call whose caller cannot follow a redirect, or take the reply in parts."""
        status, limit = incoming.status, self.call.rules.config.limits.reply_bytes
        if 300 <= status < 400:
            hint = "Do not repeat this call. Ask the gateway's operator to correct the upstream's URL."
            message = "The upstream answered with a redirect, which the gateway does not follow."
            error = failure(Code.UPSTREAM_REJECTED, message, hint=hint, upstream_status=status)
            raise self._outcome_unknown(error) if self._may_have_acted and status in (302, 303) else error
        body = await incoming.read(limit if status < 300 else LONGEST_ERROR)
        if status < 300 and len(body) > limit:
            raise reply_too_large(limit)
        return self.masked(body)

    def masked(self, data: bytes) -> bytes:
        return self.call.rules.traffic_redactor.mask(data)

    async def masked_chunks(self, incoming: UpstreamResponse, start: bytes = b"") -> AsyncGenerator[bytes, None]:
        """The rest of the body, after `start`. A secret is masked wherever the chunks cut it."""
        redactor = self.call.rules.traffic_redactor
        waiting, chunk = b"", start or await incoming.next_chunk()
        while chunk:
            data = redactor.mask(waiting + chunk)
            ready = len(data) - redactor.unfinished(data)
            waiting = data[ready:]
            if ready:
                yield data[:ready]
            chunk = await incoming.next_chunk()
        if waiting:
            yield waiting

    def _outcome_unknown(self, error: AgentError) -> AgentError:
        message = f"The request was sent, but its outcome is unknown. {error.message}"
        return changed(failure(Code.OUTCOME_UNKNOWN, message, **error.metadata), withheld=error.withheld)


def reply_too_large(limit: int) -> AgentError:
    message = f"The call was made, but its reply is larger than {limit:,} bytes."
    hint = "Do not repeat a change: it took effect. For a lookup, ask for less, with a filter or a smaller page."
    return failure(Code.UPSTREAM_REJECTED, message, hint=hint, limit_bytes=limit)
