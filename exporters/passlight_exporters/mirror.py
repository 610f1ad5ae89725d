"""Copies log records onto their spans as span events, for back ends that store no logs."""

import hashlib
import threading
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor
from opentelemetry.trace import SpanContext

from passlight_exporters._sdk import logs_sdk

OVERFLOW_SPAN = "more events"
MAX_EVENTS = 5000
MAX_BYTES = 1_000_000
MAX_DOCUMENTS = 9000
"""On OpenSearch, Jaeger stores an event, its name and each of its attributes as one nested document
each, and rejects a span that has over 10,000."""


def copy_span(span: ReadableSpan, **changes: Any) -> ReadableSpan:
    """Copies a span. `changes` replace the arguments of `ReadableSpan` with the same names."""
    names = ["name", "context", "parent", "resource", "attributes", "events", "links", "kind"]
    names += ["status", "start_time", "end_time", "instrumentation_scope"]
    return ReadableSpan(**{name: getattr(span, name) for name in names} | changes)


@dataclass
class _Held:
    """The events that are waiting for one span to end, with the log record of the first."""

    first: Any
    events: list[Event] = field(default_factory=list)
    size: int = 0
    documents: int = 0

    def has_room_for(self, documents: int) -> bool:
        """Whether one more event, of this many nested documents, still fits on the span."""
        has_bytes = len(self.events) < MAX_EVENTS and self.size < MAX_BYTES
        return has_bytes and self.documents + documents <= MAX_DOCUMENTS


class SpanEventMirror(SpanProcessor, logs_sdk.LogRecordProcessor):
    """Adds each log record to its span as a span event, and then passes the span to `target`.

    Add it to both a tracer provider and a logger provider. The SDK's cap of 128 events does not
    apply. Events that would make a span too large to send, or whose span never ends here, go out on
    a child span named "more events".
    """

    def __init__(self, target: SpanProcessor) -> None:
        self._target = target
        self._held: dict[int, _Held] = {}
        self._lock = threading.Lock()

    def on_emit(self, log_record: Any) -> None:
        """Holds a log record until its span ends."""
        record = log_record.log_record
        if not record.span_id:
            return
        attributes = dict(record.attributes or {})
        time_ns = record.timestamp or record.observed_timestamp
        documents = 2 + len(attributes)
        full = None
        with self._lock:
            held = self._held.get(record.span_id)
            if held is None or not held.has_room_for(documents):
                full = held
                held = _Held(log_record)
                self._held[record.span_id] = held
            held.events.append(Event(record.event_name or str(record.body), attributes, time_ns))
            held.size += len(repr(attributes))
            held.documents += documents
        if full is not None:
            self._overflow(full)

    def on_end(self, span: ReadableSpan) -> None:
        """Passes the span on, with the events that were held for it."""
        with self._lock:
            held = self._held.pop(span.context.span_id, None)
        if held:
            span = copy_span(span, events=[*span.events, *held.events])
        self._target.on_end(span)

    def forget(self, span_id: int) -> None:
        """Drops what is held for a span that will not be exported."""
        with self._lock:
            self._held.pop(span_id, None)

    def _overflow(self, held: _Held) -> None:
        """Sends held events on a made-up child of their span."""
        record = held.first.log_record
        start = held.events[0].timestamp
        # Derived, not random: sending the same records again gives the same id.
        digest = hashlib.blake2b(f"{record.span_id}:{start}".encode(), digest_size=8).digest()
        flags = record.trace_flags
        self._target.on_end(
            ReadableSpan(
                OVERFLOW_SPAN,
                SpanContext(record.trace_id, int.from_bytes(digest), False, flags),
                SpanContext(record.trace_id, record.span_id, False, flags),
                held.first.resource,
                events=held.events,
                start_time=start,
                end_time=max(event.timestamp for event in held.events),
                instrumentation_scope=held.first.instrumentation_scope,
            )
        )

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Flushes the target. Events whose span has not ended stay held."""
        return self._target.force_flush(timeout_millis)

    def shutdown(self, timeout_millis: float = 0) -> None:
        """Sends the events whose spans never ended, and shuts the target down."""
        with self._lock:
            left = self._held
            self._held = {}
        for held in left.values():
            self._overflow(held)
        self._target.shutdown()
