"""Hands our spans to the host application's TracerProvider, whenever it sets one."""

from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import Decision

from passlight import text
from passlight.compat import otel
from passlight.events import SpanDetails
from passlight.recorder.core import Recorder
from passlight.recorder.pipeline import (
    Ids,
    Pipeline,
    context_under,
    parse_trace_state,
    span_context,
)
from passlight_exporters._sdk import logs_sdk
from passlight_exporters.mirror import SpanEventMirror, copy_span


class _ToHost(SpanProcessor):
    """Passes each ended span to the host's processors, with the host's resource and trace state."""

    def __init__(
        self, provider: TracerProvider, states: dict[int, trace.TraceState | None]
    ) -> None:
        self._provider = provider
        self._states = states

    def on_end(self, span: ReadableSpan) -> None:
        resource = span.resource.merge(self._provider.resource)
        attributes = {
            key: value
            for key, value in (span.attributes or {}).items()
            if key != "passlight.resource"
        }
        if span.status.description:
            attributes["error.type"] = span.status.description
        ids = span.context.trace_id, span.context.span_id
        context = span_context(ids, state=self._states.pop(ids[1], None))
        hosted = copy_span(span, context=context, resource=resource, attributes=attributes)
        otel.span_processor(self._provider).on_end(hosted)


class HostForwarder(SpanProcessor, logs_sdk.LogRecordProcessor):
    """Forwards passlight's spans to the application that it runs in, which is called the host.

    The spans are made by passlight's own provider, so that the run folder gets them all. Those that
    the host's sampler wants then also go through the host's processors, with the same ids.
    """

    def __init__(self, given: object, recorder: Recorder, on_found: Callable[[], None]) -> None:
        self.given = given
        self._recorder = recorder
        self._root = recorder.root
        self._on_found = on_found
        self._provider: Any = None
        self._mirror: SpanEventMirror | None = None
        self._sampled: dict[int, bool] = {}
        """For each of our open spans, whether the host gets it."""
        self._states: dict[int, trace.TraceState | None] = {}
        """The trace state of each open span that the host gets."""
        self._root_wanted = False

    def attach(self, pipeline: Pipeline) -> None:
        """Sees the spans and log records of our own providers from now on."""
        pipeline.spans.add_span_processor(self)
        pipeline.logs.add_log_record_processor(self)

    def _find(self) -> Any:
        """Returns the host's provider, or None if the host has no SDK provider that is enabled."""
        provider: Any = self.given or trace.get_tracer_provider()
        if provider is not self._provider:
            if otel.span_processor(provider) is None or otel.is_disabled(provider):
                if self.given is not None and otel.is_disabled(provider) is None:
                    text.say(
                        f"{type(provider).__name__} is no SDK TracerProvider, and gets no spans"
                    )
                self.given = None
                return None
            self._provider = provider
            self._mirror = SpanEventMirror(_ToHost(provider, self._states))
            self._on_found()
        return provider

    def current(self) -> Ids | None:
        """Returns the ids of the host's current span, or None if it has none."""
        context = trace.get_current_span().get_span_context()
        if not context.is_valid or self._find() is None:
            return None
        return context.trace_id, context.span_id

    def is_recording(self) -> bool:
        """Whether the host has a current span that is recording."""
        with self._recorder.guard("host"):
            return trace.get_current_span().is_recording() and self.current() is not None
        return False

    def _is_sampled(self, provider: TracerProvider, span: Span) -> bool:
        """Whether the host wants a span: as it wanted the span's parent, or as its sampler says."""
        parent = span.parent.span_id if span.parent else None
        if parent in self._sampled:
            return self._sampled[parent]
        context: Context | None = None
        if parent != trace.get_current_span().get_span_context().span_id:
            recorder = self._recorder
            context = context_under(recorder.root_parent, recorder.identity.sampled)
        result = provider.sampler.should_sample(context, span.context.trace_id, span.name)
        return result.decision is Decision.RECORD_AND_SAMPLE

    def _trace_state(self, trace_id: int) -> trace.TraceState | None:
        hosts = trace.get_current_span().get_span_context()
        if hosts.trace_id == trace_id:
            return hosts.trace_state
        return parse_trace_state(self._recorder.identity.trace_state)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        """Decides whether the host gets the span, and if so tells the host's processors."""
        provider = self._find()
        is_root = span.context.span_id == self._root.ids[1]
        if provider is None or (is_root and self._root.host_ids is None):
            return
        span.set_attribute("passlight.hosted", True)
        sampled = self._sampled[span.context.span_id] = self._is_sampled(provider, span)
        if sampled:
            self._states[span.context.span_id] = self._trace_state(span.context.trace_id)
            self._root_wanted |= bool(span.parent and span.parent.span_id == self._root.ids[1])
            with self._recorder.guard("host"):
                otel.span_processor(provider).on_start(span, parent_context)

    def on_emit(self, log_record: logs_sdk.ReadWriteLogRecord) -> None:
        """Holds a log record, to add it to its span if the host gets that span."""
        span_id = log_record.log_record.span_id
        if self._mirror is not None and self._sampled.get(span_id, span_id == self._root.ids[1]):
            self._mirror.on_emit(log_record)

    def on_end(self, span: ReadableSpan) -> None:
        """Hands an ended span to the host, if the host wanted it."""
        if self._sampled.pop(span.context.span_id, False) and self._mirror is not None:
            with self._recorder.guard("host"):
                self._mirror.on_end(span)

    def finish(self) -> None:
        """Ends the root span. If it began before the host did, the host gets it only as
        a parent.
        """
        root_id = self._root.ids[1]
        if self._mirror is not None and root_id not in self._sampled:
            self._sampled[root_id] = self._root_wanted
            self._root.add(SpanDetails(hosted=self._root_wanted or None))
            self._states[root_id] = self._trace_state(self._root.ids[0])
            if not self._root_wanted:
                self._mirror.forget(root_id)
        self._root.end()
        if self._mirror is not None:
            self._mirror.shutdown()

    def force_flush(self, timeout_millis: int = 0) -> bool:
        """Does nothing, because no span is queued here."""
        return True

    def shutdown(self, timeout_millis: float = 0) -> None:
        """Does nothing, because the host owns its processors."""
