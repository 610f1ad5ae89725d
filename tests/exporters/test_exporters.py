"""The exporters on a plain OpenTelemetry SDK, with nothing else of passlight's."""

import json
from pathlib import Path

from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from passlight_exporters.console import ConsoleLogExporter, ConsoleSpanExporter
from passlight_exporters.jsonl import JsonLinesLogExporter, JsonLinesSpanExporter, LineFile
from passlight_exporters.lines import parse_time


def tracer_with(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider.get_tracer("test")


def logger_with(exporter):
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    return provider.get_logger("test")


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_spans_and_logs_are_in_the_file_at_once_with_their_ids_and_times():
    file = LineFile("both.jsonl")
    tracer = tracer_with(JsonLinesSpanExporter(file))
    with tracer.start_as_current_span("outer") as outer:
        logger_with(JsonLinesLogExporter(file)).emit(event_name="fact", attributes={"rows": 3})
        inner = tracer.start_span("inner", start_time=10**18, attributes={"passlight.kind": "pass"})
        inner.set_status(StatusCode.ERROR)
        inner.end(10**18 + 1234)
        fact, span = lines_of("both.jsonl")
    outer_id = f"{outer.get_span_context().span_id:016x}"
    assert (fact["event"], fact["rows"], fact["span_id"]) == ("fact", 3, outer_id)
    assert (span["name"], span["kind"], span["status"]) == ("inner", "pass", "error")
    assert (span["parent_span_id"], span["duration_ns"]) == (outer_id, 1234)
    assert span["time"] == "2001-09-09T01:46:40.000001234Z"
    assert parse_time(span["time"]) == 10**18 + 1234


def test_a_file_that_was_removed_is_begun_again_and_that_is_said():
    restarts = []
    file = LineFile("events.jsonl", on_restart=lambda: restarts.append(True))
    file({"n": 1})
    Path("events.jsonl").unlink()
    file({"n": 2})
    assert lines_of("events.jsonl") == [{"n": 2}] and restarts == [True]


def test_a_full_disk_is_reported_once_and_every_lost_line_is_counted():
    errors = []
    file = LineFile("/dev/full", on_error=errors.append)
    assert [file({"n": n}) for n in range(3)] == [False] * 3
    assert file.lost == 3 and len(errors) == 1


def test_the_console_gets_a_line_a_record_without_a_users_escape_codes(capfd):
    tracer_with(ConsoleSpanExporter()).start_span("step\x1b[2J").end()
    logger_with(ConsoleLogExporter()).emit(event_name="fact", attributes={"rows": 3})
    printed = capfd.readouterr()
    span, fact = printed.err.splitlines()
    assert "step" in span and "rows=3" in fact
    assert "\x1b" not in printed.err and printed.out == ""
