"""Turns saved records back into OpenTelemetry spans and log records, ids and times unchanged."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import orjson
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Status, StatusCode, TraceState

from passlight.events import Event, Span, SpanStart
from passlight.recorder import pipeline
from passlight.store.records import Record, first_event
from passlight.store.span_pairs import OpenSpans, start_ns
from passlight.version import __version__
from passlight_exporters._sdk import logs_api, logs_sdk
from passlight_exporters.lines import Line, attributes_of, parse_time
from passlight_exporters.mirror import OVERFLOW_SPAN, SpanEventMirror

SCOPE = InstrumentationScope(pipeline.SCOPE, __version__)


@dataclass(frozen=True)
class RunHeader:
    """What the start of a run's root span says about all of the run."""

    resource: Resource
    root: SpanStart | None

    @classmethod
    def of(cls, folder: Path) -> "RunHeader":
        """Reads the run's first record. `OTEL_RESOURCE_ATTRIBUTES` is laid over its resource."""
        first = first_event(folder)
        root = first if isinstance(first, SpanStart) else None
        attributes: Any = root and root.resource
        root_id = int(first.span_id, 16) if first else 0
        saved = Resource(attributes) if attributes else pipeline.make_resource(root_id)
        # A run of the first release has no instance id.
        instance = Resource({"service.instance.id": pipeline.instance_id(root_id)})
        return cls(instance.merge(saved).merge(OTELResourceDetector().detect()), root)

    def trace_state(self, trace_id: str) -> TraceState | None:
        """Returns the trace state that the run was handed, if this is the trace that it
        continues.
        """
        if self.root is None or self.root.trace_id != trace_id:
            return None
        return pipeline.parse_trace_state(self.root.trace_state)


class Encoder(Protocol):
    """Turns records into the items of one signal."""

    skipped: int
    """Records that were left out on purpose."""

    def feed(self, records: Sequence[Record]) -> list[Any]:
        """Takes the next records, and returns the items that are ready to send."""

    def finish(self) -> list[Any]:
        """Returns the items that were held back, once the run has no more records."""


def _ids(event: Event) -> pipeline.Ids:
    return int(event.trace_id, 16), int(event.span_id, 16)


def _parent_ids(span: SpanStart) -> pipeline.Ids | None:
    if not span.parent_span_id:
        return None
    return int(span.trace_id, 16), int(span.parent_span_id, 16)


def _attributes(line: Line, flat: bool) -> dict[str, Any]:
    """Returns a line's attributes. With `flat`, maps and lists become JSON text, for Zipkin."""
    attributes = {
        key: value for key, value in attributes_of(line).items() if key != "passlight.resource"
    }
    if flat:
        for key, value in attributes.items():
            if isinstance(value, dict | list):
                attributes[key] = orjson.dumps(value).decode()
    return attributes


def _status(span: Span) -> Status:
    if span.status != "error":
        return Status()
    if span.unfinished:
        return Status(StatusCode.ERROR, "unfinished")
    return Status(StatusCode.ERROR, span.exception_type or "error")


def _log_record(record: Record, resource: Resource) -> Any:
    at = parse_time(record.event.time)
    name = record.line["event"]
    level = record.line["level"]
    fact = logs_api.LogRecord(
        timestamp=at,
        observed_timestamp=at,
        context=pipeline.context_under(_ids(record.event)),
        severity_text=level.upper(),
        severity_number=pipeline.SEVERITIES.get(level),
        body=name,
        event_name=name,
        attributes=_attributes(record.line, flat=False),
    )
    return logs_sdk.ReadableLogRecord(fact, resource, SCOPE)


class LogEncoder:
    """Makes a log record of each event that is not a span."""

    def __init__(self, header: RunHeader) -> None:
        self._resource = header.resource
        self.skipped = 0

    def feed(self, records: Sequence[Record]) -> list[Any]:
        """Returns the log records for these records."""
        facts = (record for record in records if not isinstance(record.event, SpanStart))
        return [_log_record(fact, self._resource) for fact in facts]

    def finish(self) -> list[Any]:
        """Returns nothing, because no log record is ever held back."""
        return []


def saved_spans(batch: Sequence[ReadableSpan]) -> int:
    """Counts the spans that have a `span.end` in the run, and were not made up for delivery."""
    made_up = (
        span.name == OVERFLOW_SPAN or "passlight.unfinished" in (span.attributes or {})
        for span in batch
    )
    return len(batch) - sum(made_up)


class SpanEncoder(SpanProcessor):
    """Makes an SDK span of each span that has ended, with its events on it as span events."""

    def __init__(self, header: RunHeader, flat: bool, skip_hosted: bool, sample: bool) -> None:
        self._header = header
        self._flat = flat
        self._skip_hosted = skip_hosted
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler if sample else ALWAYS_ON
        self._is_sampled = functools.lru_cache(1024)(self._ask_sampler)
        self._mirror = SpanEventMirror(self)
        self._open_spans = OpenSpans()
        self._roots: list[Record] = []
        self._ready: list[ReadableSpan] = []
        self.skipped = 0

    def _ask_sampler(self, trace_id: str) -> bool:
        root = self._header.root
        parent = _parent_ids(root) if root and root.trace_id == trace_id else None
        sampled = root is None or root.sampled is not False
        context = pipeline.context_under(parent, sampled, remote=True)
        result = self._sampler.should_sample(context, int(trace_id, 16), "run")
        return result.decision is Decision.RECORD_AND_SAMPLE

    def on_end(self, span: ReadableSpan) -> None:
        """Takes a span back from the mirror, which has added its events."""
        self._ready.append(span)

    def _end(self, record: Record) -> None:
        """Rebuilds an ended span and passes it to the mirror, unless it is not to be delivered."""
        span = record.event
        assert isinstance(span, Span)
        if (self._skip_hosted and span.hosted) or not self._is_sampled(span.trace_id):
            if not span.unfinished:
                self.skipped += 1
            self._mirror.forget(_ids(span)[1])
            return
        parent = _parent_ids(span)
        state = self._header.trace_state(span.trace_id)
        attributes = _attributes(record.line, self._flat)
        if (status := _status(span)).description:
            attributes["error.type"] = status.description
        self._mirror.on_end(
            ReadableSpan(
                span.name,
                pipeline.span_context(_ids(span), state=state),
                parent and pipeline.span_context(parent),
                self._header.resource,
                attributes,
                links=pipeline.compile_links(record.line),
                status=status,
                start_time=start_ns(span),
                end_time=parse_time(span.time),
                instrumentation_scope=SCOPE,
            )
        )

    def feed(self, records: Sequence[Record]) -> list[Any]:
        """Takes the next records, and returns the spans that they complete."""
        for record in records:
            self._open_spans.see(record)
            event = record.event
            if isinstance(event, Span) and event.kind == "run":
                # The root goes last, since any process may still have facts for it.
                self._roots.append(record)
            elif isinstance(event, Span):
                self._end(record)
            elif not isinstance(event, SpanStart) and self._is_sampled(event.trace_id):
                self._mirror.on_emit(_log_record(record, self._header.resource))
        ready = self._ready
        self._ready = []
        return ready

    def finish(self) -> list[Any]:
        """Returns the spans that never ended, and last the root."""
        for record in [*reversed(self._open_spans.unfinished()), *self._roots]:
            self._end(record)
        self._mirror.shutdown()
        return self._ready
