"""Watches a model's event stream go by: meters it, and tells a complete one from one that failed or was cut."""

from typing import Any

from gateway.dialects.base import Dialect, Meter, Signal
from gateway.errors import AgentError, Code
from gateway.errors.classifier import classify_event
from gateway.errors.error import failure
from gateway.formats.json_values import parse_reply
from gateway.formats.sse import EventSplitter, parse_event

_ENDINGS = (Signal.TERMINAL, Signal.LAST_CONTENT)


class StreamScanner:
    """Bytes go in by `feed` and `end`, and come out by `take` as whole events, unchanged. It never raises.

    The terminal event stays in `tail`, to leave once the call is charged. A failed event never comes out.
    """

    def __init__(
        self, dialect: Dialect, splitter: EventSplitter, meter: Meter, *, keep_usage: bool, most_bytes: int
    ) -> None:
        self._dialect = dialect
        self._meter = meter
        self._keep_usage = keep_usage
        self._most_bytes = most_bytes
        self._splitter = splitter
        self._ready = bytearray()
        self.tail = bytearray()
        self.has_content = False
        self.is_complete = False
        self.is_over = False  # complete, or failed
        self.error: AgentError | None = None

    def feed(self, chunk: bytes) -> None:
        if self.is_complete:
            self.tail += chunk[: max(0, self._most_bytes - len(self.tail))]
            return
        for event in self._splitter.feed(chunk):
            self._accept(event)
        if self.is_complete:
            self.tail += self._splitter.rest
        elif len(self._splitter.rest) + len(self._ready) + len(self.tail) > self._most_bytes:
            self.fail(failure(Code.STREAM_INTERRUPTED, "The upstream sent a stream event that is too large."))

    def end(self) -> None:
        """The upstream closed the stream cleanly."""
        if not self.is_over and self._splitter.rest:
            # A last event may lack its blank line. If the stream proves cut, nothing can be put after it.
            whole = len(self._ready) + len(self.tail)
            self._accept(bytes(self._splitter.rest))
            if self.error is None and not (self.is_complete or self._meter.may_end):
                del self._ready[whole:]
        if not self.is_over and self._meter.may_end:
            self.is_complete = self.is_over = True
        self.fail(failure(Code.STREAM_INTERRUPTED))

    def fail(self, error: AgentError) -> None:
        if not self.is_over:
            self.error, self.is_over = error, True
            self._release_tail()

    def take(self) -> bytes:
        ready = bytes(self._ready)
        self._ready.clear()
        return ready

    def _accept(self, event: bytes) -> None:
        if self.is_over:
            if self.is_complete:
                self.tail += event
            return
        signal = self._read(event)
        if signal is Signal.CONTENT:
            self.has_content = True
        elif signal is Signal.FAILURE or (signal is Signal.USAGE and not self._keep_usage):
            return
        self._meter.events += 1
        if signal in _ENDINGS:
            self._release_tail()
            self.has_content = True
            self.is_complete = self.is_over = signal is Signal.TERMINAL
            self.tail += event
        elif self.tail:
            self.tail += event
        else:
            self._ready += event

    def _release_tail(self) -> None:
        self._ready += self.tail
        self.tail.clear()

    def _read(self, raw: bytes) -> Signal:
        parsed = parse_event(raw)
        data, stray = parsed.data, parsed.stray
        if stray and stray.startswith((b"{", b"[", b"error:")):
            return self._reported(stray.removeprefix(b"error:"))
        if parsed.name == b"error":
            return self._reported(data)
        if not data:
            return Signal.OPENING
        if data == b"[DONE]":
            # In another dialect, SDKs would stop reading here and take a cut reply for a whole one.
            return Signal.TERMINAL if self._dialect.ends_with_done or self._meter.may_end else self._cut()
        event: Any = parse_reply(data)
        if event is None and data != b"null":
            return self._cut()
        signal = self._dialect.meter_event(event, self._meter) if type(event) is dict else Signal.OPENING
        if signal is Signal.FAILURE:
            self.fail(classify_event(event))
        return signal

    def _reported(self, text: bytes) -> Signal:
        self.fail(classify_event(parse_reply(text) or text.decode(errors="replace")))
        return Signal.FAILURE

    def _cut(self) -> Signal:
        self.fail(failure(Code.STREAM_INTERRUPTED))
        return Signal.FAILURE
