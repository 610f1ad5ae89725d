"""Converts a run to a Chrome trace, which Perfetto opens."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from passlight.events import CheckFailure, Event, Failure, Fallback, GraphDumped, RunWarning, Span
from passlight.events.common import JsonObject
from passlight.events.fields import ENVELOPE
from passlight.store import run_folder
from passlight.store.runs import Run
from passlight.store.span_pairs import start_ns
from passlight_exporters.lines import parse_time

_FACTS: tuple[type[Event], ...] = (Failure, RunWarning, Fallback, CheckFailure, GraphDumped)


class _Slice(NamedTuple):
    end_ns: int
    span_id: str


def _track_for(span: Span, stacks: list[list[_Slice]]) -> int:
    """Picks the parent's track if the span fits there, or else a free track, or a new one."""
    end = parse_time(span.time)
    for track, stack in enumerate(stacks):
        if stack and stack[-1].span_id == span.parent_span_id and stack[-1].end_ns >= end:
            return track
    return next((track for track, stack in enumerate(stacks) if not stack), len(stacks))


def _tracks(run: Run) -> dict[str, int]:
    """Assigns each span a track. Spans on a track must nest, so overlapping siblings are apart."""
    tracks: dict[str, int] = {}
    by_process: dict[str, list[list[_Slice]]] = defaultdict(list)
    for span in sorted(run.spans, key=lambda span: (start_ns(span), -span.duration_ns)):
        start = start_ns(span)
        stacks = by_process[span.process]
        for stack in stacks:
            while stack and stack[-1].end_ns <= start:
                stack.pop()
        track = tracks[span.span_id] = _track_for(span, stacks)
        if track == len(stacks):
            stacks.append([])
        stacks[track].append(_Slice(parse_time(span.time), span.span_id))
    return tracks


def _process_name(run: Run, file_name: str, number: int) -> JsonObject:
    """Returns the metadata event that names a process in the trace."""
    title = file_name
    if run.root and file_name == run_folder.OWNER_EVENTS:
        title = run.root.name
    return {
        "ph": "M",
        "name": "process_name",
        "pid": number,
        "tid": 1,
        "ts": 0,
        "args": {"name": title},
    }


def _trace_events(run: Run) -> Iterator[JsonObject]:
    # Times are floats of microseconds, and only small ones keep their nanoseconds.
    zero_ns = min(map(start_ns, run.spans), default=0)
    tracks = _tracks(run)
    events = [*run.spans, *(fact for event_class in _FACTS for fact in run.events(event_class))]
    files = dict.fromkeys(event.process for event in events)
    processes = {name: number for number, name in enumerate(files, 1)}
    for name, number in processes.items():
        yield _process_name(run, name, number)
    for event in events:
        at = start_ns(event) if isinstance(event, Span) else parse_time(event.time)
        common = {
            "ts": (at - zero_ns) / 1e3,
            "pid": processes[event.process],
            "tid": tracks.get(event.span_id, 0) + 1,
            "args": {
                key: value for key, value in run.saved_line(event).items() if key not in ENVELOPE
            },
        }
        if isinstance(event, Span):
            length = event.duration_ns / 1e3
            yield common | {"ph": "X", "name": event.name, "cat": event.kind, "dur": length}
        else:
            yield common | {"ph": "i", "s": "t", "name": event.NAME, "cat": "event"}


def chrome_trace(run: Run) -> JsonObject:
    """Returns the trace, in which spans are slices and other events are instants.

    The run must have been opened with `keep_lines`.
    """
    return {"displayTimeUnit": "ns", "traceEvents": list(_trace_events(run))}
