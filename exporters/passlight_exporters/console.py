"""Prints spans and log records as readable lines on stderr, with structlog's console renderer."""

import sys

from structlog.dev import ConsoleRenderer

from passlight_exporters.lines import Line
from passlight_exporters.sinks import SinkLogExporter, SinkSpanExporter
from passlight_exporters.terminal import printable, wants_colour, write_stderr

_NOT_SHOWN = frozenset(("v", "time", "trace_id", "span_id", "parent_span_id"))


def print_line(line: Line, lead: str = "") -> bool:
    """Prints `line` after `lead`, in colour when stderr is a terminal and NO_COLOR is unset."""
    renderer = ConsoleRenderer(colors=wants_colour(sys.stderr), sort_keys=False)
    # The renderer gives these keys a meaning of its own, and a user's value may bear them.
    special = ("timestamp", "logger", "logger_name", "stack", "exception", "exc_info")
    shown = {
        f"{key}_" if key in special else printable(key): printable(value)
        for key, value in line.items()
        if key not in _NOT_SHOWN
    }
    write_stderr(f"{lead}{renderer(None, '', shown).rstrip()}\n")
    return True


class ConsoleSpanExporter(SinkSpanExporter):
    """Prints one line for each span."""

    def __init__(self) -> None:
        super().__init__(print_line)


class ConsoleLogExporter(SinkLogExporter):
    """Prints one line for each log record."""

    def __init__(self) -> None:
        super().__init__(print_line)
