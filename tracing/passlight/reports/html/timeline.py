"""Lays out the timeline's bars, and picks the stretches of time that get a zoom button."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from passlight import text
from passlight.events import Span
from passlight.reports.html.links import Links
from passlight.store.runs import Run
from passlight.store.span_pairs import start_ns
from passlight.views import coverage
from passlight.views.run_time import RunTime

MAX_SPANS = 8000
_SLACK = 2
"""The percentage by which a bar may overlap the one before it, since clocks are rounded."""
LEGEND = {
    "run": "script",
    "stage": "stage",
    "pass": "pass",
    "partition": "partitioner",
    "preprocess": "backend compiling",
    "internal": "on a hidden graph",
    "load": "loading",
    "execute": "call",
    "delegate": "delegate",
    "kernel": "kernel in a delegate",
    "op": "portable op",
    "user": "your span",
    "trial": "experiment",
    "error": "failed",
}
"""What each style of bar stands for."""


class Bar(NamedTuple):
    """A span as `timeline.js` reads it. Times are in ns from the start of the axis."""

    start: int
    length: int
    row: int
    name: str
    style: str
    details: str
    change: str | None
    """The id of its diff."""
    line: str | None
    """The id of its model line."""


class Stretch(NamedTuple):
    """A part of the time axis that a button zooms to."""

    label: str
    start: int
    length: int


def _style(span: Span) -> str:
    if span.status == "error":
        return "error"
    if span.internal:
        return "internal"
    return span.kind


def _details(span: Span) -> str:
    """Words what the page shows when a bar is picked."""
    place = span.place
    parts = [text.duration(span.duration_ns), LEGEND.get(_style(span)), span.method, span.shape]
    if place.op != span.name:
        parts.append(place.op)
    if place.model_file:
        parts.append(text.model_line(place) + text.caveat(place.line_from))
    if span.changed is not None:
        parts.append("changed the graph" if span.changed else "changed nothing")
    parts.append("never ended" if span.unfinished else span.exception_type)
    return " · ".join(filter(None, parts))


def _rows(spans: Sequence[Span]) -> list[int]:
    """Puts each span in the first free row below its parent. Threads and GPU kernels overlap."""
    rows = dict[str | None, int]()
    busy_until = defaultdict[int, int](int)
    for span in spans:
        start = start_ns(span)
        row = rows.get(span.parent_span_id, -1) + 1
        while busy_until[row] > start + span.duration_ns * _SLACK // 100:
            row += 1
        rows[span.span_id] = row
        busy_until[row] = start + span.duration_ns
    return [rows[span.span_id] for span in spans]


def _stretch(label: str, spans: Sequence[Span], zero: int) -> Stretch:
    start = min(map(start_ns, spans))
    end = max(start_ns(span) + span.duration_ns for span in spans)
    return Stretch(label, start - zero, end - start)


def _stretches(run: Run, spans: Sequence[Span], zero: int) -> list[Stretch]:
    """Returns the stretches that get a button. The first is shown when the page opens."""
    calls = [span for span in spans if span.kind == "execute"]
    parts = {
        "Everything": spans,
        "Compiling": [span for span in spans if span.kind == "stage"],
        "Calls": calls,
        "One call": [span for span in calls if run.children(span)][-1:],
    }
    # The time that a device took to load a model would dwarf the calls that it was profiled for.
    first = calls if coverage.is_ingested(run) else spans
    ordered = sorted(parts.items(), key=lambda item: item[1] is not first)
    return [_stretch(label, part, zero) for label, part in ordered if part]


def _ops_note(run: Run, calls: Sequence[Span]) -> str | None:
    """Says how many of the calls have their ops drawn, if some do and others do not."""
    with_ops = sum(1 for call in calls if run.children(call))
    if not 0 < with_ops < len(calls):
        return None
    return (
        f"Ops are drawn for only {with_ops:,} of these {len(calls):,} calls. "
        "PASSLIGHT_RUNTIME_SPANS=all records their bars for every call."
    )


def _notes(run: Run, shown: Sequence[Span], left_out: int) -> list[str]:
    if not shown:
        subject = "a .pte" if coverage.is_program(run) else "this file"
        return [str(coverage.cannot_tell(f"{subject} holds no times at which things began"))]
    notes = []
    if left_out:
        notes.append(f"The shortest {left_out:,} spans are left out.")
    calls = sum(method.figures.calls for method in RunTime.of(run).methods)
    drawn = sum(span.kind == "execute" for span in shown)
    if drawn < calls:
        notes.append(f"Only {drawn:,} of the {calls:,} calls have a bar. Time counts them all.")
    if note := _ops_note(run, [span for span in shown if span.kind == "execute"]):
        notes.append(note)
    if coverage.is_kernel_log(run):
        notes.append("A log has no start times, so its kernels are laid end to end.")
    elif any(span.rebased for span in shown):
        notes.append("Inside a call, starts come from another clock; durations are exact.")
    return notes


@dataclass(frozen=True)
class Timeline:
    """The longest spans of a run, in order of their start."""

    spans: Sequence[Span]
    stretches: Sequence[Stretch]
    """The page opens zoomed to the first stretch."""
    notes: Sequence[str]

    @classmethod
    def of(cls, run: Run) -> "Timeline":
        """Picks a run's spans. An ingested run loses its root, which only times the reading."""
        spans = [] if coverage.is_program(run) else run.spans
        if coverage.is_ingested(run) and not coverage.has_compiled(run):
            spans = [span for span in spans if span.kind != "run"]
        longest = sorted(spans, key=lambda span: -span.duration_ns)[:MAX_SPANS]
        shown = sorted(longest, key=lambda span: (start_ns(span), len(run.ancestry(span))))
        zero = start_ns(shown[0]) if shown else 0
        return cls(shown, _stretches(run, shown, zero), _notes(run, shown, len(spans) - len(shown)))

    @property
    def legend(self) -> dict[str, str]:
        """The entries of `LEGEND` for the styles that this timeline uses."""
        styles = set(map(_style, self.spans))
        return {style: words for style, words in LEGEND.items() if style in styles}

    @property
    def ids(self) -> dict[str, str]:
        """The id of each bar, keyed by the id of its span."""
        return {span.span_id: f"span-{number}" for number, span in enumerate(self.spans)}

    def bars(self, changes: Mapping[str, str], links: Links) -> list[Bar]:
        """Returns a bar for each span. `changes` maps a span's id to the id of its diff."""
        zero = min(map(start_ns, self.spans), default=0)
        return [
            Bar(
                start_ns(span) - zero,
                span.duration_ns,
                row,
                span.name,
                _style(span),
                _details(span),
                changes.get(span.span_id),
                links.line(span.place),
            )
            for span, row in zip(self.spans, _rows(self.spans), strict=True)
        ]
