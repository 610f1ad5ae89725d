"""Exporters that hand each span or log record, as a flat line, to one callable."""

from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from passlight_exporters._sdk import logs_export
from passlight_exporters.lines import Line, log_line, span_line

Sink = Callable[[Line], bool]
"""Takes a line and says whether it was kept."""


def both(first: Sink, second: Sink) -> Sink:
    """Feeds two sinks from one exporter, so that each line is made once."""
    return lambda line: first(line) & second(line)


class SinkSpanExporter(SpanExporter):
    """Gives each span to a sink, and fails if the sink did not keep one."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Gives the line of each span to the sink."""
        kept = [self._sink(span_line(span)) for span in spans]
        if all(kept):
            return SpanExportResult.SUCCESS
        return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 0) -> bool:
        """Does nothing, because no span is queued."""
        return True


class SinkLogExporter(logs_export.LogRecordExporter):
    """Gives each log record to a sink, and fails if the sink did not keep one."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def export(self, batch: Sequence[Any]) -> logs_export.LogRecordExportResult:
        """Gives the line of each log record to the sink."""
        kept = [self._sink(log_line(item.log_record)) for item in batch]
        if all(kept):
            return logs_export.LogRecordExportResult.SUCCESS
        return logs_export.LogRecordExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 0) -> bool:
        """Does nothing, because no log record is queued."""
        return True

    def shutdown(self, timeout_millis: float = 0) -> None:
        """Does nothing, because the caller owns the sink."""
