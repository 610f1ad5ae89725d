"""Keeps the statistics of a method that is running, cheaply enough to leave on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passlight.profiling.layout import EXECUTE, LOAD, entries_of
from passlight.profiling.methods import Layout, MethodProfile, record_spans
from passlight.profiling.sampling import Sampler
from passlight.profiling.templates import SEED_EXECUTIONS, Template
from passlight.readers import etdump
from passlight.readers.etdump import Ints
from passlight.recorder.core import Recorder, Span

_BATCH_EVENTS = 16384
_MOST_IN_BATCH = 64
_FOLD_EVERY = 256
_MAX_LAYOUTS = 64


@dataclass(frozen=True)
class Execution:
    layout: Layout
    starts: Ints
    durations: Ints

    def record(self, recorder: Recorder, span: Span, began: int, ended: int) -> None:
        """Adds the op spans, in the middle of the call that the host timed."""
        first = self.layout.whole or [s.event for s in self.layout.slots if s.parent is None]
        if first:
            origin = int(self.starts[first].min())
            length = int((self.starts + self.durations)[first].max()) - origin
            shift = began + max(0, ended - began - length) // 2 - origin
            starts = [start + shift for start in self.starts.tolist()]
            record_spans(recorder, span, self.layout.slots, starts, self.durations.tolist())


@dataclass
class _Pending:
    layout: Layout
    durations: list[Ints] = field(default_factory=list)

    def count(self, starts: Ints, ends: Ints) -> Execution:
        """Takes a line for each execution, and gives back the last."""
        self.durations.append(ends - starts)
        return Execution(self.layout, starts[-1], self.durations[-1][-1])


def execution_blocks(events: etdump.Events) -> list[int]:
    """The blocks that are not about loading."""

    def blocks_with(name: str) -> set[int]:
        number = events.names.index(name) if name in events.names else -1
        found = np.flatnonzero(events.name == number)
        return set((np.searchsorted(events.bounds, found, "right") - 1).tolist())

    loads = blocks_with(LOAD) - blocks_with(EXECUTE)
    return [block for block in range(len(events.bounds) - 1) if block not in loads]


class LiveProfile:
    def __init__(self, profile: MethodProfile, span_limit: float | None) -> None:
        self.profile = profile
        self.sampler = Sampler(span_limit)
        self._full_batch = 1
        self._had_a_batch = False
        self._templates: dict[tuple[int, int], tuple[Template, _Pending]] = {}
        self._seed: tuple[Template, _Pending] | None = None
        self._full: tuple[Template, _Pending] | None = None
        self._layouts: dict[Any, _Pending] = {}
        self._whole: list[int] = []

    @property
    def batch(self) -> int:
        """How many executions to drain together. The first batch is decoded, so it is short."""
        return self._full_batch if self._had_a_batch else min(self._full_batch, SEED_EXECUTIONS)

    def add_whole(self, durations: Sequence[int]) -> None:
        self._whole += durations
        if len(self._whole) >= min(_FOLD_EVERY, 8 * self._full_batch):
            self._fold()

    def add_dump(self, data: bytes, blocks: slice, count: int) -> Execution | None:
        """Counts the `count` executions in these blocks of a dump, and gives back the last."""
        key, recurs = (len(data), count), count in (1, self.batch)
        known = self._templates.get(key)
        known = known or (self._full if count == self._full_batch else self._stretched(count))
        if known is not None and (times := known[0].times_in(data)) is not None:
            return known[1].count(*times)
        events = etdump.decode(data)
        executions = [self.add_block(events, block) for block in execution_blocks(events)[blocks]]
        alike = len({id(execution.layout) for execution in executions}) == 1
        whole = len(events.bounds) == count + 1
        if alike and whole and recurs and (template := Template.of(data, events)):
            self._templates[key] = template, self._pending(events, 0)
            if count == SEED_EXECUTIONS:
                self._seed = self._templates[key]
                self._full = self._stretched(self._full_batch)
        self._had_a_batch |= count >= SEED_EXECUTIONS
        return executions[-1] if executions else None

    def _stretched(self, count: int) -> tuple[Template, _Pending] | None:
        if self._seed is None or (template := self._seed[0].stretched(count)) is None:
            return None
        return template, self._seed[1]

    def _pending(self, events: etdump.Events, block: int) -> _Pending:
        part = slice(events.bounds[block], events.bounds[block + 1])
        names = tuple(map(events.names.__getitem__, events.name[part].tolist()))
        key = names, events.instruction[part].tobytes()
        if key not in self._layouts:
            if len(self._layouts) >= _MAX_LAYOUTS:
                # Loops of varying length make new layouts without end.
                self._fold()
                self._layouts, self._templates = {}, {}
                self._seed = self._full = None
            self._layouts[key] = _Pending(self.profile.layout(entries_of(events, block)))
            self._full_batch = max(1, min(_MOST_IN_BATCH, _BATCH_EVENTS // (len(names) + 1)))
        return self._layouts[key]

    def add_block(self, events: etdump.Events, block: int) -> Execution:
        part = slice(events.bounds[block], events.bounds[block + 1])
        return self._pending(events, block).count(events.start[None, part], events.end[None, part])

    def _fold(self) -> None:
        self.profile.add_whole(self._whole)
        self._whole = []
        for pending in self._layouts.values():
            if pending.durations:
                self.profile.add(pending.layout, np.concatenate(pending.durations))
                pending.durations = []

    def changed(self) -> Iterator[tuple[str, dict[str, Any]]]:
        self._fold()
        return self.profile.changed()


def write_timings(recorder: Recorder, profiles: Sequence[LiveProfile | MethodProfile]) -> int:
    """Writes the statistics that have changed, and says how many records that took."""
    due = [event for profile in profiles for event in profile.changed()]
    with recorder.at_root():
        for name, fields in due:
            recorder.event(name, fields)
    return len(due)
