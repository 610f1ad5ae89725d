"""What the page offers beside a failure: the way there, and the graph that went in."""

import os
import shlex
from dataclasses import dataclass

from passlight.errors import InputError
from passlight.events import Failure, Span
from passlight.graphs.places import frames_of
from passlight.reports.html import usable_dumps
from passlight.reports.html.usable_dumps import Excerpt
from passlight.store.runs import Run
from passlight.views import saved_graphs

_DUMP_LINES = 400


@dataclass(frozen=True)
class FailureContext:
    """`traceback` has the steps, the model's frames and Python's own, as far as a run has them."""

    traceback: list[str]
    dump: Excerpt | None
    span_id: str | None


def _failed_span(run: Run, failure: Failure) -> Span | None:
    """A failure is recorded on the outermost step, and names the one inside it that is to blame."""
    outermost = next((each for each in run.spans if each.span_id == failure.span_id), None)
    named = (
        each for each in run.spans if each.status == "error" and each.name == failure.failed_in
    )
    return next((each for each in named if outermost in run.ancestry(each)), outermost)


def _traceback(run: Run, failure: Failure, span: Span | None) -> list[str]:
    lines = [f"In {' > '.join(each.name for each in run.ancestry(span))}"] if span else []
    if failure.file:
        lines += ["Raised in your own code:", f'  File "{failure.file}", line {failure.line}']
    if frames := frames_of(failure.place):
        lines.append("The model's frames, outermost first:")
    for frame in frames:
        function = f", in {frame.function}" if frame.function else ""
        lines.append(f'  File "{frame.file}", line {frame.line}{function}')
        if frame.code:
            lines.append(f"    {frame.code}")
    if failure.stacktrace:
        lines += ["Traceback (most recent call last):", *failure.stacktrace.splitlines()]
    return [*lines, f"{failure.exception_type}: {failure.exception_message}"]


def _dump(run: Run, path: str) -> Excerpt:
    command = f"passlight graph {shlex.quote(os.path.basename(path))}"
    try:
        return Excerpt.of(saved_graphs.read(run, path).splitlines(), _DUMP_LINES, command)
    except InputError as error:
        return Excerpt(note=usable_dumps.unreadable(error))


def context_of(run: Run, failure: Failure) -> FailureContext:
    """Reads the failure's dump, if it has one."""
    span, dump = _failed_span(run, failure), _dump(run, failure.dump) if failure.dump else None
    return FailureContext(_traceback(run, failure, span), dump, span.span_id if span else None)
