"""Keeps the statistics of methods that are running, cheaply enough to leave on.

An ETDump holds a batch of executions, of any of a program's methods and in any order. Its blocks
do not name their method, so the caller says whose each one is. A batch whose blocks all fit their
methods' templates is read through them; any other is decoded, and teaches the templates. Either
way each block counts once. Durations wait in lists, and are folded into the statistics in bulk.
Nothing here takes a lock: the caller holds one, except to append to `Calls.durations`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from passlight.profiling.event_layout import EXECUTE, LOAD, entries_of
from passlight.profiling.methods import EventLayout, MethodProfile, Timing, record_spans
from passlight.profiling.sampling import MAX_SHAPES, OTHER_SHAPES, Sampler
from passlight.profiling.templates import Blocks, Template
from passlight.readers import etdump
from passlight.readers.etdump import Ints
from passlight.recorder.core import Recorder
from passlight.recorder.open_spans import OpenSpan

_FOLD_EXECUTIONS = 256
"""The waiting durations of ops are folded into the statistics after this many executions."""
_FOLD_EVENTS = 1 << 17
"""They are folded sooner once they hold this many events, which bounds memory."""
_MAX_LAYOUTS = 64
"""The most sequences of events that are remembered for one method."""


@dataclass(frozen=True)
class OpTimes:
    """When each event of one execution began, on the runtime's clock, and how long it took."""

    layout: EventLayout
    starts: Ints
    durations: Ints

    def record(self, recorder: Recorder, span: OpenSpan, began: int, ended: int) -> None:
        """Adds the op spans, in the middle of the call that the host timed."""
        first = self.layout.whole or [s.event for s in self.layout.slots if s.parent is None]
        if first:
            origin = int(self.starts[first].min())
            length = int((self.starts + self.durations)[first].max()) - origin
            shift = began + max(0, ended - began - length) // 2 - origin
            starts = [start + shift for start in self.starts.tolist()]
            record_spans(recorder, span, self.layout.slots, starts, self.durations.tolist())


@dataclass
class _Tally:
    """The durations of one layout's executions, until they are folded into the statistics."""

    layout: EventLayout
    durations: dict[str, list[Ints]] = field(default_factory=lambda: defaultdict(list))
    """The waiting durations, by the shape of the inputs."""

    def add(self, shape: str, starts: Ints, ends: Ints) -> OpTimes:
        """Adds executions, one to a line of the arrays, and returns the last one's times."""
        durations = self.layout.nanoseconds(ends - starts)
        self.durations[shape].append(durations)
        return OpTimes(self.layout, starts[-1], durations[-1])


@dataclass(frozen=True)
class _Match:
    """Blocks that fit one template, and their times."""

    tally: _Tally
    last_block: int
    starts: Ints
    ends: Ints


class Calls:
    """The executions of one method whose inputs have one shape."""

    def __init__(self, method: "LiveProfile", shape: str) -> None:
        self.method = method
        self.shape = shape
        self.durations: list[int] = []
        """The durations that are not yet in the statistics."""
        self.pace = method.sampler.paces[shape]

    def fold(self) -> None:
        """Moves the waiting durations into the statistics, while another thread may append more."""
        durations = self.durations.copy()
        del self.durations[: len(durations)]
        if durations:
            self.method.profile.add_whole(durations)
            self.method.profile.add_shape(self.shape, durations)


class LiveProfile:
    """One method's statistics and sampler, while the method runs."""

    def __init__(self, profile: MethodProfile, span_limit: float | None) -> None:
        self.profile = profile
        self.sampler = Sampler(span_limit)
        self.events_per_execution = 0
        """The event count of the newest layout. It is 0 until a block has been read."""
        self._tallies: dict[tuple[tuple[str, ...], bytes], _Tally] = {}
        self._templates: dict[int, list[tuple[Template, _Tally]]] = {}
        """The templates, by the size of their blocks."""
        self._calls: dict[str, Calls] = {}
        self._unfolded = 0

    def calls_of(self, shape: str) -> Calls:
        """Returns the `Calls` that counts executions with inputs of this shape."""
        if shape not in self._calls and len(self._calls) >= MAX_SHAPES:
            shape = OTHER_SHAPES
        return self._calls.setdefault(shape, Calls(self, shape))

    def _add_ops(self, tally: _Tally, shape: str, starts: Ints, ends: Ints) -> OpTimes:
        """Counts the ops of executions, one to a line of the arrays. Returns the last's times."""
        last = tally.add(shape, starts, ends)
        self._unfolded += len(starts)
        events = self._unfolded * self.events_per_execution
        if self._unfolded >= _FOLD_EXECUTIONS or events >= _FOLD_EVENTS:
            self._fold_ops()
        return last

    def add_block(
        self, shape: str, events: etdump.Events, block: int, blocks: Blocks | None = None
    ) -> OpTimes:
        """Counts the ops of a decoded block. Given the ETDump's `blocks`, learns its template."""
        part = slice(events.bounds[block], events.bounds[block + 1])
        names = tuple(map(events.names.__getitem__, events.name[part].tolist()))
        key = names, events.instruction[part].tobytes()
        if key not in self._tallies:
            if len(self._tallies) >= _MAX_LAYOUTS:
                # Loops of varying length make new layouts without end.
                self._fold_ops()
                self._tallies = {}
                self._templates = {}
            self._tallies[key] = _Tally(self.profile.layout(entries_of(events, block)))
            self.events_per_execution = len(names)
        tally = self._tallies[key]
        if blocks is not None and (template := Template.of(blocks, events, block)):
            known = self._templates.setdefault(blocks.sizes[block], [])
            if not any(owner is tally and earlier.absorb(template) for earlier, owner in known):
                known.append((template, tally))
        return self._add_ops(tally, shape, events.start[None, part], events.end[None, part])

    def _match(self, blocks: Blocks, numbers: list[int]) -> list[_Match] | None:
        """Reads these blocks, which are of one size. None if any of them fits no template."""
        words = blocks.words(numbers)
        matches: list[_Match] = []
        for template, tally in self._templates.get(blocks.sizes[numbers[0]], ()):
            fits = template.fits(words)
            if fits.all():
                return [*matches, _Match(tally, numbers[-1], *template.times_in(words))]
            if fits.any():
                last = numbers[np.flatnonzero(fits)[-1]]
                matches.append(_Match(tally, last, *template.times_in(words[fits])))
                words = words[~fits]
                numbers = np.compress(~fits, numbers).tolist()
        return None

    def _fold_ops(self) -> None:
        """Moves the waiting durations of ops into the statistics."""
        self._unfolded = 0
        for tally in self._tallies.values():
            while tally.durations:
                shape, parts = tally.durations.popitem()
                joined = np.concatenate(parts)
                self.profile.add(tally.layout, joined)
                self.profile.add_shape_ops(shape, tally.layout, joined.sum(axis=0))

    def changed(self) -> Iterator[Timing]:
        """Returns the timing events that are due."""
        for calls in list(self._calls.values()):
            calls.fold()
        self._fold_ops()
        return self.profile.changed()


def execution_blocks(events: etdump.Events) -> list[int]:
    """Returns the numbers of the blocks that are not about loading."""

    def blocks_with(name: str) -> set[int]:
        number = events.names.index(name) if name in events.names else -1
        positions = np.flatnonzero(events.name == number)
        return set((np.searchsorted(events.bounds, positions, "right") - 1).tolist())

    loads = blocks_with(LOAD) - blocks_with(EXECUTE)
    return [block for block in range(len(events.bounds) - 1) if block not in loads]


def _count_by_templates(blocks: Blocks, executions: Sequence[Calls]) -> OpTimes | None:
    """Counts every block and gives back the last, or else counts none."""
    groups = defaultdict(list)
    for block, key in enumerate(zip(executions, blocks.sizes, strict=True)):
        groups[key].append(block)
    matches = []
    for (calls, _), numbers in groups.items():
        group_matches = calls.method._match(blocks, numbers)
        if group_matches is None:
            return None
        matches += [(calls, match) for match in group_matches]
    last = None
    for calls, match in sorted(matches, key=lambda pair: pair[1].last_block):
        last = calls.method._add_ops(match.tally, calls.shape, match.starts, match.ends)
    return last


def count_batch(data: bytes, executions: Sequence[Calls], at_end: bool) -> OpTimes | None:
    """Counts the ops of a batch of executions, and gives back the last execution's.

    `executions` has the method and shape of each, in running order. Their blocks are the first in
    the ETDump `data`, or with `at_end` the last. Any other block, such as a failed call's, is
    ignored.
    """
    blocks = Blocks.of(data)
    if blocks and len(blocks.sizes) == len(executions):
        last = _count_by_templates(blocks, executions)
        if last is not None:
            return last
    events = etdump.decode(data)
    last = None
    numbers = execution_blocks(events)
    if at_end:
        numbers = numbers[-len(executions) :]
    for calls, block in zip(executions, numbers, strict=False):
        last = calls.method.add_block(calls.shape, events, block, blocks)
    return last


def write_timings(recorder: Recorder, profiles: Sequence[LiveProfile]) -> None:
    """Writes the statistics that have changed."""
    due = [event for profile in profiles for event in profile.changed()]
    with recorder.at_root():
        for timing in due:
            recorder.emit(timing)
