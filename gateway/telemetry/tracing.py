"""What the pipeline knows of traces. OpenTelemetry is imported only if they are on."""

from dataclasses import dataclass
from typing import Protocol

from gateway.store.records import Record


@dataclass(slots=True)
class Sent:
    """One attempt. Its times are seconds from the call's start."""

    upstream: str
    model: str | None
    began: float
    ended: float | None = None  # None: with the call, whose outcome it shares
    error_code: str | None = None


class Request(Protocol):
    method: str
    path: str

    def header(self, name: bytes) -> str | None: ...


class Tracer(Protocol):
    def call_ended(self, record: Record, request: Request, seconds: float, attempts: list[Sent]) -> None: ...

    def close(self) -> None:
        """Waits for the spans that are still queued to be sent."""
