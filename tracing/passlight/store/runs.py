"""Reads a saved run, whether complete or cut short, as typed events.

All files are read once, when the `Run` is made. Some records replace earlier ones: statistics are
cumulative, so the last of each wins, and a program that is lowered again gets new fallbacks. That
is settled here, so that no report can count a thing twice. So are the hints that trials disproved.
"""

import copy
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from passlight.errors import InputError
from passlight.events import (
    Event,
    Fallback,
    MethodTiming,
    OpsCounted,
    OpTiming,
    ShapeTiming,
    Span,
    SpanStart,
    Trial,
    UserEvent,
)
from passlight.store import old_records, records, run_folder
from passlight.store.disproved import without_disproved_hint
from passlight.store.records import Record
from passlight.store.span_pairs import OpenSpans, start_ns
from passlight_exporters.lines import SPAN_END, SPAN_START, Line

if TYPE_CHECKING:
    from passlight.store.sourcemap import SourceMap

E = TypeVar("E", bound=Event)
K = TypeVar("K")

OP_KINDS = ("op", "delegate", "kernel")
"""The kinds of span inside an execution. They can be most of a run, and few reports need them."""
_TIMINGS = (OpTiming, MethodTiming, ShapeTiming)
_MAX_DEPTH = 1000
"""Spans are followed to their parents this far, since a damaged run may have a cycle."""


class MethodKey(NamedTuple):
    """Tells one method of one lowering from every other in a run."""

    process: str
    program: int | None
    method: str | None


def method_key(event: Event) -> MethodKey:
    """Returns the key of the method that an event is about."""
    return MethodKey(event.process, event.program, event.method)


def _what_is_timed(timing: OpTiming | MethodTiming | ShapeTiming) -> Hashable:
    """Returns a key that is equal for the timings that replace one another."""
    method = timing.process, timing.fingerprint, timing.method
    if isinstance(timing, MethodTiming):
        return method
    if isinstance(timing, ShapeTiming):
        return method, timing.shape
    op = timing.instruction, timing.position, timing.kind, timing.name, timing.place.op
    return method, op, timing.detail, timing.global_workgroup, timing.local_workgroup


def _is_among(line: Line, kinds: Collection[str]) -> bool:
    """Whether the line is a span of one of these kinds, or an event with one of these names."""
    name = line.get("event")
    if name in (SPAN_START, SPAN_END):
        return line.get("kind") in kinds
    return name in kinds


def _filtered(
    groups: Mapping[K, list[Event]], is_kept: Callable[[Event], bool]
) -> dict[K, list[Event]]:
    return defaultdict(list, {key: list(filter(is_kept, group)) for key, group in groups.items()})


class Run:
    """The events of one run folder. Raises InputError if it holds none.

    Args:
        folder: A run's folder, as `locating.find` gives it.
        skip_kinds: The kinds of span, and the names of events, that the caller has no use for.
        keep_lines: Whether `saved_line` will be called.
        block: The tag of a `trace` block inside the run, to read only that block's records.
    """

    def __init__(
        self,
        folder: Path,
        skip_kinds: tuple[str, ...] = (),
        keep_lines: bool = False,
        block: str = "",
    ) -> None:
        self.folder = folder
        self.block = block
        self.program_file: Path | None = None
        """The `.pte` that the run was made of, if a command was given one."""
        self.method: str | None = None
        """The one method whose events are given, after `about`."""
        self.left_out: str | None = None
        """Says which compiles `with_only` has left out, if the user did not ask for that."""
        self.wanted_program: str | None = None
        """The value of `--program` that the run was opened with."""
        self.skipped_lines = 0
        """How many lines held no whole record."""
        self._line_counts = Counter[str]()
        self._root_lines = 0
        self._events: dict[type[Event], list[Event]] = defaultdict(list)
        self._timings: dict[Hashable, Event] = {}
        self._fallbacks: dict[MethodKey, list[Event]] = defaultdict(list)
        self._maps: dict[str, SourceMap | None] = {}
        self._kept: dict[int, Record] | None = {} if keep_lines else None
        open_spans = OpenSpans()
        paths = run_folder.event_files(folder, block)
        for path in paths:
            self._read(path, skip_kinds, open_spans)
        if not open_spans.last_time:
            raise InputError(f"{folder} holds no records: {records.first_fault(paths[0])}")
        for record in open_spans.unfinished():
            self._add(record)
        self.last_time = open_spans.last_time
        self._settle()

    def _settle(self) -> None:
        """Revises the records whose meaning depends on others."""
        spans = cast(list[Span], self._events[Span])
        timings = self.events(OpTiming)
        for position, span in enumerate(spans):
            if span.kind == "run":
                spans[position] = old_records.completed_root(span, spans, timings)
                self._keep_line(span, spans[position])
        if trials := self.events(Trial):
            for group in (*self._events.values(), *self._fallbacks.values()):
                for position, event in enumerate(group):
                    group[position] = without_disproved_hint(event, trials)
                    self._keep_line(event, group[position])

    def _keep_line(self, event: Event, revised: Event) -> None:
        if self._kept is not None:
            self._kept[id(revised)] = Record(revised, self._kept[id(event)].line)

    def _read(self, path: Path, skip_kinds: tuple[str, ...], open_spans: OpenSpans) -> None:
        process = path.name
        old = old_records.OldRecords()
        for data in records.read_lines(path):
            self._line_counts[process] += 1
            line = records.decode(data)
            # The first record is never skipped, since it shows that this is a run.
            if line and skip_kinds and open_spans.last_time and _is_among(line, skip_kinds):
                continue
            record = records.to_record(line, process)
            if record is None:
                self.skipped_lines += 1
                continue
            record.line["process"] = process
            self._root_lines += record.line.get("kind") == "run"
            open_spans.see(record)
            event = old.completed(record.event)
            self._add(record if event is record.event else Record(event, record.line))

    def _add(self, record: Record) -> None:
        """Files a record by its class, in place of any earlier record that it replaces."""
        event = record.event
        if type(event) in (SpanStart, UserEvent):
            return
        if self._kept is not None:
            self._kept[id(event)] = record
        if isinstance(event, _TIMINGS):
            self._timings[_what_is_timed(event)] = event
        elif isinstance(event, Fallback):
            self._fallbacks[method_key(event)].append(event)
        else:
            self._events[type(event)].append(event)
            if isinstance(event, OpsCounted) and event.stage == "lowered":
                # A program that is lowered further gets new counts and new fallbacks.
                self._fallbacks.pop(method_key(event), None)

    def _of_class(self, event_class: type[Event]) -> list[Event]:
        if event_class is Fallback:
            return [event for events in self._fallbacks.values() for event in events]
        if event_class in _TIMINGS:
            return [event for event in self._timings.values() if type(event) is event_class]
        return [event for event in self._events.get(event_class, ()) if not event.internal]

    def events(self, event_class: type[E]) -> list[E]:
        """Returns the events of one class that are about the model, and were not replaced."""
        events = self._of_class(event_class)
        if self.method is not None:
            events = [event for event in events if event.method in (None, self.method)]
        return cast(list[E], events)

    @property
    def methods(self) -> set[str]:
        """The name of every method that a record is about."""
        groups = (*self._events.values(), *self._fallbacks.values(), self._timings.values())
        return {
            event.method
            for group in groups
            for event in group
            if event.method and not event.internal
        }

    def about(self, method: str | None) -> "Run":
        """Returns the same run without the events of other methods. All of the spans are kept."""
        narrowed = copy.copy(self)
        narrowed.method = method
        return narrowed

    def with_only(self, is_kept: Callable[[Event], bool]) -> "Run":
        """Returns the same run with only some of its events and spans."""
        narrowed = copy.copy(self)
        for cached in ("spans", "_spans_by_id", "_spans_by_parent", "_roots"):
            vars(narrowed).pop(cached, None)
        narrowed._events = _filtered(self._events, is_kept)
        narrowed._fallbacks = _filtered(self._fallbacks, is_kept)
        narrowed._timings = {key: one for key, one in self._timings.items() if is_kept(one)}
        return narrowed

    @functools.cached_property
    def spans(self) -> list[Span]:
        """Every span in order of its start, internal and unfinished ones included."""
        return sorted(cast(list[Span], self._events[Span]), key=start_ns)

    @functools.cached_property
    def _spans_by_id(self) -> dict[str | None, Span]:
        return {span.span_id: span for span in self.spans}

    @functools.cached_property
    def _spans_by_parent(self) -> dict[str | None, list[Span]]:
        children = defaultdict(list)
        for span in self.spans:
            children[span.parent_span_id].append(span)
        return children

    @property
    def root(self) -> Span | None:
        """The span of the whole script. A run that was edited may have none."""
        return next((span for span in self.spans if span.kind == "run"), None)

    @functools.cached_property
    def _roots(self) -> dict[str, Span]:
        """The root span of the run and of each `trace` block in it, by the block's tag."""
        roots = (span for span in reversed(self.spans) if span.kind == "run")
        return {run_folder.block_of(span.process): span for span in roots}

    @property
    def is_empty(self) -> bool:
        """Whether the run holds nothing but its own start and end."""
        return self._line_counts.total() == self._root_lines

    @property
    def missing_lines(self) -> int:
        """How many lines the run's end counts that its files do not hold."""
        due = Counter[str]()
        for root in self._roots.values():
            if root.lines is not None:
                # The line that holds the counts is not among them.
                due |= Counter(root.lines) + Counter([root.process])
        return (due - self._line_counts).total()

    def recorded_in(self, process: str, topic: str) -> bool:
        """Whether this verbosity word was on for one event file. A block has words of its own."""
        root = self._roots.get(run_folder.block_of(process), self.root)
        return root is None or root.verbose is None or topic in root.verbose

    def recorded_anywhere(self, topic: str) -> bool:
        """Whether the run, or any block in it, says that this verbosity word was on."""
        return any(topic in (root.verbose or ()) for root in self._roots.values())

    @property
    def serialized(self) -> list[Span]:
        """The spans that made the model's `.pte` files. Each has its program's fingerprint."""
        spans = (span for span in self.spans if span.name == "serialize" and not span.internal)
        return [span for span in spans if span.fingerprint is not None]

    def span_of(self, event: Event) -> Span | None:
        """Returns the span that an event belongs to, unless that was skipped in reading."""
        return self._spans_by_id.get(event.span_id)

    def children(self, span: Span) -> list[Span]:
        """Returns the spans directly inside `span`, in order of their start."""
        return self._spans_by_parent.get(span.span_id, [])

    def ancestry(self, span: Span) -> list[Span]:
        """Returns the spans from the root down to `span`."""
        path = [span]
        while (parent := self._spans_by_id.get(path[0].parent_span_id)) and len(path) < _MAX_DEPTH:
            path.insert(0, parent)
        return path

    def recorded(self, topic: str) -> bool:
        """Whether this verbosity word was on. True if the run does not say."""
        root = self.root
        return root is None or root.verbose is None or topic in root.verbose

    def saved_line(self, event: Event) -> Line:
        """Returns the line that an event was read from, with its file as `process`."""
        assert self._kept is not None, "the run was opened without keep_lines"
        return self._kept[id(event)].line

    def source_map(self, fingerprint: str | None) -> "SourceMap | None":
        """Returns the source map that the run saved for a program, or None. Each is read once."""
        # Importing this takes time, which most commands are spared.
        from passlight.store import sourcemap

        path = f"{run_folder.MAPS}/{fingerprint}.json"
        if path not in self._maps:
            is_saved = fingerprint is not None and (self.folder / path).exists()
            self._maps[path] = sourcemap.load(self.file(path)) if is_saved else None
        return self._maps[path]

    def file(self, relative: str) -> Path:
        """Returns the file that a record points to. Raises InputError for one outside the run."""
        return run_folder.file_inside(self.folder, relative)
