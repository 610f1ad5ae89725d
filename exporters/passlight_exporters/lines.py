"""Converts a span or a log record to a flat dictionary, called a line, and back to attributes."""

import functools
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

FORMAT_VERSION = 1
PREFIX = "passlight."
SPAN_START = "span.start"
SPAN_END = "span.end"

Line = dict[str, Any]

_ENVELOPE = frozenset(("v", "time", "level", "event", "trace_id", "span_id"))
_SPAN_ENVELOPE = _ENVELOPE | {"name", "parent_span_id", "duration_ns", "status"}


@functools.lru_cache(maxsize=64)
def _second_text(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%S")


@functools.lru_cache(maxsize=64)
def _second(text: str) -> int:
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def format_time(unix_ns: int) -> str:
    """Formats a time as RFC 3339 in UTC, with all nine digits, which `datetime` cannot hold."""
    second, nanoseconds = divmod(unix_ns, 10**9)
    return f"{_second_text(second)}.{nanoseconds:09d}Z"


def parse_time(text: str) -> int:
    """Parses a time that `format_time` wrote, and returns it in Unix nanoseconds."""
    return _second(text[:19]) * 10**9 + int(text[20:-1].ljust(9, "0"))


def to_attributes(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Prefixes our own keys. A dotted key is a semantic convention and keeps its name."""
    return {key if "." in key else PREFIX + key: value for key, value in fields.items()}


def attributes_of(line: Line) -> dict[str, Any]:
    """Returns the OpenTelemetry attributes that a line was made from."""
    envelope = _SPAN_ENVELOPE if line["event"] in (SPAN_START, SPAN_END) else _ENVELOPE
    return to_attributes({key: value for key, value in line.items() if key not in envelope})


def _line(time_ns: int, level: str, event: str, trace_id: int, span_id: int) -> Line:
    return {
        "v": FORMAT_VERSION,
        "time": format_time(time_ns),
        "level": level,
        "event": event,
        "trace_id": f"{trace_id:032x}",
        "span_id": f"{span_id:016x}",
    }


def _with_attributes(line: Line, attributes: Any) -> Line:
    # The SDK's own mapping is slow to walk, and its copy is a plain dict.
    if attributes:
        for key, value in attributes.copy().items():
            line.setdefault(key.removeprefix(PREFIX), value)
    return line


def span_line(span: Any) -> Line:
    """Returns the line for an SDK span: `span.end` if it has ended, and otherwise `span.start`."""
    level = "info"
    status = "ok"
    if not span.status.is_ok:
        level = status = "error"
    context = span.context
    if span.end_time is None:
        line = _line(span.start_time, level, SPAN_START, context.trace_id, context.span_id)
    else:
        line = _line(span.end_time, level, SPAN_END, context.trace_id, context.span_id)
    line["name"] = span.name
    line["parent_span_id"] = f"{span.parent.span_id:016x}" if span.parent else None
    if span.end_time is not None:
        line["duration_ns"] = max(0, span.end_time - span.start_time)
        line["status"] = status
    return _with_attributes(line, span.attributes)


def log_line(record: Any) -> Line:
    """Returns the line for a log record of the OpenTelemetry API."""
    line = _line(
        record.timestamp or record.observed_timestamp,
        (record.severity_text or "info").lower(),
        record.event_name or str(record.body),
        record.trace_id or 0,
        record.span_id or 0,
    )
    return _with_attributes(line, record.attributes)
