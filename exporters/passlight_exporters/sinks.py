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
        kept = [self._sink(span_line(span)) for span in spans]
        return SpanExportResult.SUCCESS if all(kept) else SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 0) -> bool:
        return True


class SinkLogExporter(logs_export.LogRecordExporter):
    """Gives each log record to a sink, and fails if the sink did not keep one."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def export(self, batch: Sequence[Any]) -> logs_export.LogRecordExportResult:
        kept = [self._sink(log_line(item.log_record)) for item in batch]
        result = logs_export.LogRecordExportResult
        return result.SUCCESS if all(kept) else result.FAILURE

    def force_flush(self, timeout_millis: int = 0) -> bool:
        return True

    def shutdown(self, timeout_millis: float = 0) -> None:
        pass
