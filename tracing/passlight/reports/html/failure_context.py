"""Gathers what the page shows beside a failure: its traceback, and the graph that went in."""

import itertools
import os
from dataclasses import dataclass

from passlight.errors import InputError
from passlight.events import Failure, Span
from passlight.graphs.places import frames_of
from passlight.reports.html import usable_dumps
from passlight.reports.html.usable_dumps import Excerpt
from passlight.store.runs import Run
from passlight.views import saved_graphs
from passlight.views.commands import command_on

_DUMP_LINES = 400


@dataclass(frozen=True)
class FailureContext:
    """The traceback, graph dump and span of one failure.

    `traceback` holds the steps, the model's frames and Python's frames, as far as the run has them.
    """

    traceback: list[str]
    dump: Excerpt | None
    span_id: str | None
    own_code: str | None
    """The code of the line of the user's own pass that raised."""


def _failed_span(run: Run, failure: Failure) -> Span | None:
    """Finds the step that failed. The failure names it, but is recorded on the outermost step."""
    outermost = next((span for span in run.spans if span.span_id == failure.span_id), None)
    named = (
        span for span in run.spans if span.status == "error" and span.name == failure.failed_in
    )
    return next((span for span in named if outermost in run.ancestry(span)), outermost)


def _traceback(run: Run, failure: Failure, span: Span | None) -> list[str]:
    lines = []
    if span:
        lines.append(f"In {' > '.join(step.name for step in run.ancestry(span))}")
    if failure.file:
        lines += ["Raised in your own code:", f'  File "{failure.file}", line {failure.line}']
    if frames := frames_of(failure.place):
        lines.append("The model's frames, outermost first:")
    for frame in frames:
        function = f", in {frame.function}" if frame.function else ""
        lines.append(f'  File "{frame.file}", line {frame.line}{function}')
        if frame.code:
            lines.append(f"    {frame.code}")
    return lines + _python_lines(failure)


def _python_lines(failure: Failure) -> list[str]:
    """Returns Python's frames, and last the exception that they led to."""
    seen = f"{failure.exception_type}: {failure.exception_message}"
    if not failure.stacktrace:
        return [seen]
    stack = failure.stacktrace.splitlines()
    heading = "Traceback (most recent call last):"
    # Frames are indented. Any other line is the real exception, which upstream then wrapped.
    if all(line.startswith(" ") for line in stack):
        return [heading, *stack, seen]
    return [f"Your script got it wrapped, as {seen}", heading, *stack]


def _own_code(failure: Failure) -> str | None:
    """Finds the code of the user's line in the recorded frames. The file itself is not read."""
    frame = f'  File "{failure.file}", line {failure.line},'
    for line, following in itertools.pairwise((failure.stacktrace or "").splitlines()):
        if line.startswith(frame) and following.startswith("    "):
            return following.strip()
    return None


def _dump(run: Run, path: str) -> Excerpt:
    command = command_on(run, "graph", os.path.basename(path))
    try:
        return Excerpt.of(saved_graphs.read(run, path).splitlines(), _DUMP_LINES, command)
    except InputError as error:
        return Excerpt(note=usable_dumps.unreadable(error))


def context_of(run: Run, failure: Failure) -> FailureContext:
    """Gathers a failure's context, and reads its dump if it has one."""
    span = _failed_span(run, failure)
    dump = _dump(run, failure.dump) if failure.dump else None
    span_id = span.span_id if span else None
    return FailureContext(_traceback(run, failure, span), dump, span_id, _own_code(failure))
