"""The private OpenTelemetry providers and structlog chain. Nothing global is configured."""

import contextlib
import importlib.metadata
import threading
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import structlog
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.sdk.version import __version__ as sdk_version

from passlight.compat import otel
from passlight.recorder.identity import random_id
from passlight.version import __version__
from passlight_exporters._sdk import logs_api, logs_export, logs_sdk
from passlight_exporters.lines import to_attributes

SCOPE = "passlight"
SEVERITIES = {
    "info": logs_api.SeverityNumber.INFO,
    "warning": logs_api.SeverityNumber.WARN,
    "error": logs_api.SeverityNumber.ERROR,
}
_NO_LIMIT = 1 << 30
_MEASURED_KINDS = frozenset(("op", "delegate", "kernel"))

Ids = tuple[int, int]
"""A trace id and a span id."""


def span_context(
    ids: Ids, sampled: bool = True, remote: bool = False, state: trace.TraceState | None = None
) -> trace.SpanContext:
    """Converts a pair of ids to the SDK's span context."""
    return trace.SpanContext(*ids, remote, trace.TraceFlags(int(sampled)), state)


def parse_trace_state(header: str | None) -> trace.TraceState | None:
    """Parses the value of `TRACESTATE`. A value that is not valid gives an empty state."""
    if not header:
        return None
    return trace.TraceState.from_header([header])


def context_under(ids: Ids | None, sampled: bool = True, remote: bool = False) -> Context:
    """Returns a new context whose current span has these ids, whatever the host's span is."""
    parent: trace.Span = trace.INVALID_SPAN
    if ids:
        parent = trace.NonRecordingSpan(span_context(ids, sampled, remote))
    return trace.set_span_in_context(parent, Context())


def compile_links(fields: Mapping[str, Any]) -> list[trace.Link]:
    """Returns the link from a load span to the span that serialized its program, if known."""
    if not fields.get("compile_trace_id"):
        return []
    ids = int(fields["compile_trace_id"], 16), int(fields["compile_span_id"], 16)
    return [trace.Link(span_context(ids))]


def instance_id(root_id: int) -> str:
    """Returns a run's `service.instance.id`, which tells its metrics from those of other runs."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"passlight:{root_id:016x}"))


def make_resource(root_id: int, more: Mapping[str, str] | None = None) -> Resource:
    """Builds a run's resource from the versions in use, `more`, and the standard variables."""
    # `Resource.create` starts a thread pool, which fails in an exit handler.
    attributes = {
        "service.name": "passlight",
        "service.instance.id": instance_id(root_id),
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": sdk_version,
        "passlight.version": __version__,
    }
    for package in ("torch", "executorch"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            attributes[f"{package}.version"] = importlib.metadata.version(package)
    return Resource(attributes | dict(more or {})).merge(OTELResourceDetector().detect())


class _Ids(IdGenerator, threading.local):
    """Gives the SDK the ids that this thread has reserved, or else random ones."""

    reserved: Ids | None = None

    def generate_trace_id(self) -> int:
        if self.reserved:
            return self.reserved[0]
        return random_id(16)

    def generate_span_id(self) -> int:
        if self.reserved:
            return self.reserved[1]
        return random_id(8)


class _StartAndEnd(SpanProcessor):
    """Exports a span as it starts and as it ends, so that a crash shows what was running."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def on_start(self, span: ReadableSpan, parent_context: Context | None = None) -> None:
        if (span.attributes or {}).get("passlight.kind") not in _MEASURED_KINDS:
            self._exporter.export((span,))

    def on_end(self, span: ReadableSpan) -> None:
        self._exporter.export((span,))


class Pipeline:
    """Makes SDK spans and log records, and hands each to the exporters at once."""

    def __init__(self, resource: Resource, prepare: list[Callable[..., Any]]) -> None:
        """Builds the providers. `prepare` lists the structlog processors to run on each event."""
        self._ids = _Ids()
        limits = SpanLimits(
            max_links=_NO_LIMIT, max_span_attributes=_NO_LIMIT, max_span_attribute_length=_NO_LIMIT
        )
        self.spans = TracerProvider(
            ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids, span_limits=limits
        )
        self.logs = logs_sdk.LoggerProvider(
            resource,
            shutdown_on_exit=False,
            log_record_limits=logs_sdk.LogRecordLimits(
                max_log_record_attributes=_NO_LIMIT, max_log_record_attribute_length=_NO_LIMIT
            ),
        )
        # OTEL_SDK_DISABLED must stop only what goes to collectors, and not the run folder.
        # The SDK has no argument for that, so these providers are switched on by hand.
        otel.enable(self.spans)
        otel.enable(self.logs)
        self._tracer = self.spans.get_tracer(SCOPE, __version__)
        self._logger = self.logs.get_logger(SCOPE, __version__)
        self.log: Any = structlog.BoundLogger(structlog.ReturnLogger(), [*prepare, self._emit], {})

    def add_exporters(self, spans: SpanExporter, logs: logs_export.LogRecordExporter) -> None:
        """Adds a destination, which is called in the thread that makes the record."""
        self.spans.add_span_processor(_StartAndEnd(spans))
        self.logs.add_log_record_processor(logs_export.SimpleLogRecordProcessor(logs))

    def start_span(
        self,
        name: str,
        fields: Mapping[str, Any],
        parent: Ids | None,
        at: int,
        ids: Ids | None = None,
    ) -> Any:
        """Begins an SDK span. `ids` are the span's trace id and span id, if already chosen."""
        self._ids.reserved = ids
        return self._tracer.start_span(
            name,
            context_under(parent),
            attributes=to_attributes(fields),
            links=compile_links(fields),
            start_time=at,
        )

    @staticmethod
    def end_span(span: trace.Span, fields: Mapping[str, Any], error: str | None, at: int) -> None:
        """Ends an SDK span with these further fields, as failed if `error` names an exception."""
        if fields:
            span.set_attributes(to_attributes(fields))
        if error is not None:
            span.set_status(trace.StatusCode.ERROR, error)
        span.end(at)

    def _emit(self, _: object, level: str, event: Mapping[str, Any]) -> NoReturn:
        """Turns an event into a log record. This is the last structlog processor."""
        self._logger.emit(
            timestamp=event["at"],
            context=context_under(event["ids"]),
            severity_number=SEVERITIES[level],
            severity_text=level.upper(),
            event_name=event["event"],
            body=event["event"],
            attributes=to_attributes(event["fields"]),
        )
        raise structlog.DropEvent
