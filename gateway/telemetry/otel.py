"""Spans, made when a call ends and from its audit record alone, so that they can hold no prompt or secret."""

from typing import Any
from urllib.parse import unquote, urlsplit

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
from gateway.telemetry.tracing import Request, Sent

_EXPORT_TIMEOUT = 3  # a dead collector delays shutdown by this much for each queued batch
# By the end of the path in lower case. The first match decides.
_OPERATIONS = {
    ("/embeddings", "embedcontent", "embedcontents"): "embeddings",
    ("generatecontent",): "generate_content",
    ("/chat/completions",): "chat",
    ("/completions",): "text_completion",
    ("count_tokens", "counttokens"): "count_tokens",
}
# Where the conventions know a preset by another name.
_PROVIDERS = {"gemini": "gcp.gemini", "azure": "azure.ai.openai", "mistral": "mistral_ai", "xai": "x_ai"}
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

    def call_ended(self, record: Record, request: Request, seconds: float, attempts: list[Sent]) -> None:
        def moment(offset: float) -> int:
            return int((record.time + offset) * 1e9)

        caller = self._propagator.extract({"traceparent": request.header(b"traceparent") or ""}, Context())
        call = self._tracer.start_span(f"gateway {record.kind}", caller, SpanKind.SERVER, start_time=moment(0))
        if not call.is_recording():
            return
        for sent in attempts:
            name, attributes = _described(record, request, sent)
            if sent is attempts[-1] and record.kind == "model" and record.item:
                attributes |= {
                    "gen_ai.usage.input_tokens": record.input_tokens,
                    "gen_ai.usage.output_tokens": record.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": record.cached_tokens,
                }
            span = self._tracer.start_span(
                name, set_span_in_context(call), SpanKind.CLIENT, start_time=moment(sent.began)
            )
            ended, error_code = (seconds, record.error_code) if sent.ended is None else (sent.ended, sent.error_code)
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


def _described(record: Record, request: Request, sent: Sent) -> tuple[str, dict[str, Any]]:
    """An attempt's name and attributes, by the GenAI conventions where they have any."""
    attributes: dict[str, Any] = {"gateway.upstream": sent.upstream}
    if record.kind == "model":
        path = request.path.lower()
        operation = next((name for ends, name in _OPERATIONS.items() if path.endswith(ends)), "chat")
        return f"{operation} {sent.model}", attributes | {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(sent.upstream, sent.upstream),
            "gen_ai.request.model": sent.model,
        }
    if record.kind == "tool":
        tool = unquote(request.path.rpartition("/")[2])  # it was sent, so this is a declared name
        return f"execute_tool {tool}", attributes | {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
    return f"{record.kind} {sent.upstream}", attributes


def _end(span: Span, attributes: dict[str, Any], error_code: str | None, moment: int) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if error_code:
        span.set_attribute("error.type", error_code)
        span.set_status(StatusCode.ERROR)
    span.end(moment)
