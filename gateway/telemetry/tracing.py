"""What the pipeline knows of traces. OpenTelemetry is imported only if they are on."""

from typing import NamedTuple, Protocol

from gateway.store.records import Record


class SpanSubject(NamedTuple):
    operation: str  # its gen_ai.operation.name
    name: str  # of the model or the tool
    provider: str | None = None  # None for a tool


class AttemptSpan(NamedTuple):
    """Its times are seconds from the call's start."""

    upstream: str
    subject: SpanSubject | None
    began: float
    ended: float | None  # None: with the call, whose outcome it shares
    error_code: str | None


class Request(Protocol):
    method: str

    def header(self, name: bytes) -> str | None: ...


class Tracer(Protocol):
    def call_ended(self, record: Record, request: Request, seconds: float, attempts: list[AttemptSpan]) -> None: ...

    def close(self) -> None:
        """Waits for the spans that are still queued to be sent."""
