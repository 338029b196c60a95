"""uvicorn's HTTP protocol, with the limits that it lacks, and with its own refusals as error documents."""

import time
import weakref
from collections.abc import Callable
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from gateway.common.ids import request_id
from gateway.errors import AgentError, Code
from gateway.errors.document import document, error_headers
from gateway.errors.error import failure
from gateway.formats.http import Headers
from gateway.pipeline.exchange import HangUp

_LONGEST_HEAD = 128 * 1024


class Protocol(HttpToolsProtocol):
    """Also the `Connection` that the pipeline sees."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.app_state = {"connection": weakref.ref(self)}  # or every closed one would wait for the collector
        self.is_closed = False
        self.on_trouble: Callable[[Exception], None] | None = None
        self._head_size: int | None = 0  # None while a body is arriving
        self._receiving_since: float | None = time.monotonic()
        self._idle_since: float | None = None
        self._unread: tuple[int, float] | None = None  # bytes that the caller has not taken, and since when
        self._unsent = b""  # an answer about to leave: whatever else may write or close must flush it first

    def answer(self, status: int, headers: Headers, body: bytes) -> bool:
        """A whole reply in one write, where ASGI takes two. False if it must go that way, to wait its turn."""
        cycle = self.cycle
        if self.pipeline or self.flow.write_paused or cycle.disconnected or not cycle.keep_alive:
            return False
        self._unsent = _rendered(status, self.server_state.default_headers + headers, body)
        self.loop.call_soon(self._flush)  # with other calls' writes: code runs much slower straight after a system call
        cycle.response_started = cycle.response_complete = True
        self.flow.resume_reading()
        self._idle_since = time.monotonic()
        return True

    def abort(self) -> None:
        self.cycle.disconnected = True
        self.transport.close()

    def shutdown(self) -> None:
        self._flush()
        super().shutdown()

    def check_progress(self, now: float, request_timeout: float, idle_timeout: float) -> None:
        """Called now and then, which is cheaper than a timer for each request."""
        if self._receiving_since is not None and now - self._receiving_since > request_timeout:
            self._receiving_since = None
            self._flush()
            message, hint = "The request took too long to arrive.", "Send it again, without pausing."
            error = failure(Code.TIMEOUT, message, hint=hint, status=408)
            if self.on_trouble:
                self.cycle.keep_alive = False
                self.on_trouble(error)
            elif self._head_size:
                self._refuse(error)
            else:
                self.transport.close()
        if self._idle_since is not None and now - self._idle_since > self.timeout_keep_alive:
            self.transport.close()
        unread = self.transport.get_write_buffer_size()
        if not unread:
            self._unread = None
        elif self._unread is None or self._unread[0] != unread:
            self._unread = (unread, now)
        elif now - self._unread[1] > idle_timeout:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.is_closed = True
        if self.on_trouble:
            self.on_trouble(HangUp())

    def data_received(self, data: bytes) -> None:
        if self._unsent:
            self._flush()
        if self._head_size is not None:
            self._head_size += len(data)
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._refuse(failure(Code.INVALID_REQUEST, "The request is not valid HTTP/1.1."))
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        if (self._head_size or 0) > _LONGEST_HEAD and not self.transport.is_closing():
            self._refuse(failure(Code.REQUEST_TOO_LARGE, "The request's headers are too large.", status=431))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving_since, self._idle_since = time.monotonic(), None

    def on_headers_complete(self) -> None:
        self._head_size = None
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            if not self.pipeline:  # a large body pauses reading, and a hang-up would then go unseen
                self.flow.resume_reading()
        self._head_size, self._receiving_since = 0, None

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, b""
        if unsent and not self.transport.is_closing():
            self.transport.write(unsent)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with every request, and the parser then skips the body. So it is parsed again."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._refuse(
                failure(Code.INVALID_REQUEST, "The gateway is not a forward proxy.", hint="Use /fetch/host/path.")
            )
            return
        kept = [b"%s: %s" % header for header in self.headers if not header[0].endswith(b"connection")]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"\r\n".join([b"%s %s HTTP/1.1" % (method, self.url), *kept, b"", rest]))

    def _refuse(self, error: AgentError) -> None:
        if self.cycle is None or self.cycle.response_complete or not self.cycle.response_started:
            now = time.time()
            fields = document(error, request_id(now), now)
            body = msgspec.json.encode(fields)
            headers = [
                *error_headers(error),
                (b"x-request-id", fields["request_id"].encode()),
                (b"content-type", b"application/json"),
                (b"content-length", b"%d" % len(body)),
                (b"connection", b"close"),
            ]
            self.transport.write(_rendered(error.status, headers, body))
        self.transport.close()


def _rendered(status: int, headers: Headers, body: bytes) -> bytes:
    return b"".join((STATUS_LINE[status], b"\r\n".join(map(b": ".join, headers)), b"\r\n\r\n", body))
