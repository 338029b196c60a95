"""Spans, made when a call ends and from its audit record alone, so that they can hold no prompt or secret."""

from typing import Any
from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.billing.money import usd
from gateway.config.schema import Traces
from gateway.store.records import Record
from gateway.telemetry.tracing import AttemptSpan, Request

_EXPORT_TIMEOUT = 3  # a dead collector delays shutdown by this much for each queued batch
_OWN_FIELDS = ("request_id", "kind", "org", "key_id", "action", "resource", "decision", "attempts")


class OtelTracer:
    def __init__(self, settings: Traces) -> None:
        url = urlsplit(settings.endpoint)
        endpoint = url._replace(path=url.path if url.path.strip("/") else "/v1/traces").geturl()
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        share = TraceIdRatioBased(settings.sample)
        self._provider = TracerProvider(
            ParentBased(share, remote_parent_sampled=share),  # a caller can lower the share, but not raise it
            Resource.create({"service.name": "gateway"}).merge(OTELResourceDetector().detect()),
            shutdown_on_exit=False,
        )
        exporter = OTLPSpanExporter(endpoint, headers=headers, timeout=_EXPORT_TIMEOUT)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("gateway")
        self._propagator = TraceContextTextMapPropagator()

    def call_ended(self, record: Record, request: Request, seconds: float, attempts: list[AttemptSpan]) -> None:
        def moment(offset: float) -> int:
            return int((record.time + offset) * 1e9)

        caller = self._propagator.extract({"traceparent": request.header(b"traceparent") or ""}, Context())
        call = self._tracer.start_span(f"gateway {record.kind}", caller, SpanKind.SERVER, start_time=moment(0))
        if not call.is_recording():
            return
        for attempt in attempts:
            name, attributes = _described(record.kind, attempt)
            if attempt is attempts[-1] and record.kind == "model" and record.item:
                attributes |= {
                    "gen_ai.usage.input_tokens": record.input_tokens,
                    "gen_ai.usage.output_tokens": record.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": record.cached_tokens,
                }
            span = self._tracer.start_span(
                name, set_span_in_context(call), SpanKind.CLIENT, start_time=moment(attempt.began)
            )
            ended, error_code = (
                (seconds, record.error_code) if attempt.ended is None else (attempt.ended, attempt.error_code)
            )
            _end(span, attributes, error_code, moment(ended))
        attributes = {
            **{f"gateway.{name}": getattr(record, name) for name in _OWN_FIELDS},
            "gateway.cost_usd": usd(record.cost),
            "gen_ai.agent.name": record.agent,
            "gen_ai.conversation.id": record.thread,
            "http.request.method": request.method,
            "http.response.status_code": record.status,
        }
        _end(call, attributes, record.error_code, moment(seconds))

    def close(self) -> None:
        self._provider.shutdown()


def _described(kind: str, attempt: AttemptSpan) -> tuple[str, dict[str, Any]]:
    """An attempt's name and attributes, by the GenAI conventions where they have any."""
    attributes: dict[str, Any] = {"gateway.upstream": attempt.upstream}
    if attempt.subject is None:
        return f"{kind} {attempt.upstream}", attributes
    operation, name, provider = attempt.subject
    about = {"gen_ai.provider.name": provider, "gen_ai.request.model": name} if provider else {"gen_ai.tool.name": name}
    return f"{operation} {name}", {**attributes, "gen_ai.operation.name": operation, **about}


def _end(span: Span, attributes: dict[str, Any], error_code: str | None, moment: int) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if error_code:
        span.set_attribute("error.type", error_code)
        span.set_status(StatusCode.ERROR)
    span.end(moment)
