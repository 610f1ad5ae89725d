"""The running profile of one method: its statistics, and the spans of an execution."""

import collections
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlight.profiling.layout import EXECUTE, GPU_WORK, Entry, Slot, slots_of
from passlight.profiling.statistics import Statistics
from passlight.readers.etdump import Ints
from passlight.readers.pte import Method
from passlight.recorder.core import Recorder, Span
from passlight.store.sourcemap import InstructionSource


@dataclass(frozen=True)
class Layout:
    """One sequence of events. A method has one, or one for each way through its control flow."""

    slots: list[Slot]
    counted: Ints
    """The events that count in the statistics, and then the row of each."""
    rows: Ints
    kernels: Ints
    """The events of kernels, and then the row of the delegate of each."""
    delegate_rows: Ints
    on_gpu: Ints
    whole: list[int]
    """The events that time a whole execution."""


def _ints(values: Sequence[int]) -> Ints:
    return np.array(values, np.int64)


class MethodProfile:
    def __init__(
        self, fields: dict[str, Any], method: Method | None, steps: Sequence[InstructionSource]
    ) -> None:
        """`fields` names the method and its program, and goes on every record."""
        self.fields = fields
        self.method = method
        self.steps = steps
        self.statistics = Statistics()
        self._whole = _ints([self.statistics.row(EXECUTE, {"kind": "execute"})])

    def layout(self, entries: Sequence[Entry]) -> Layout:
        slots = slots_of(entries, self.method, self.steps)
        rows = {}
        for slot in (slot for slot in slots if slot.counted):
            key = tuple(map(slot.fields.get, ("kind", "instruction", "position", "name", "op")))
            rows[slot.event] = self.statistics.row(key, slot.fields)
        inner = {s.event: rows[s.parent] for s in slots if s.counted and s.parent is not None}
        return Layout(
            slots,
            _ints(list(rows)),
            _ints(list(rows.values())),
            _ints(list(inner)),
            _ints(list(inner.values())),
            _ints([slot.event for slot in slots if slot.on_gpu]),
            [index for index, entry in enumerate(entries) if entry.name == EXECUTE],
        )

    def add(self, layout: Layout, durations: Ints) -> None:
        """`durations` has a line for each execution, and a column for each event of `layout`."""
        self.statistics.add(layout.rows, durations[:, layout.counted])
        self.statistics.add_inner(layout.delegate_rows, durations[:, layout.kernels].sum(axis=0))

    def add_whole(self, durations: Sequence[int] | Ints) -> None:
        self.statistics.add(self._whole, np.asarray(durations, np.int64).reshape(-1, 1))

    def changed(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The timing events that are due."""
        for row in self.statistics.changed():
            if row["kind"] == "execute":
                yield "method.timing", self.fields | row | {"kind": None, "pid": os.getpid()}
            else:
                yield "op.timing", self.fields | row


def record_spans(
    recorder: Recorder, parent: Span, slots: Sequence[Slot], starts: list[int], durations: list[int]
) -> None:
    """Op, delegate and kernel spans of one execution, whose `starts` are Unix times."""
    inside = collections.defaultdict(list)
    for slot in slots:
        inside[slot.parent].append(slot)

    def begin(slot: Slot, under: Span, at: int) -> Span:
        fields = slot.fields
        return recorder.start(fields["name"], fields["kind"], fields | {"rebased": True}, at, under)

    for call in inside[None]:
        began, parts = starts[call.event], inside[call.event]
        span = begin(call, parent, began)
        # A GPU, or any delegate, may keep its own clock. Such events keep their spacing.
        foreign = {
            part.event
            for part in parts
            if part.on_gpu or not began <= starts[part.event] <= began + durations[call.event]
        }
        anchor = next((starts[p.event] for p in parts if p.fields["name"] == GPU_WORK), began)
        shift = anchor - min((starts[event] for event in foreign), default=anchor)
        for part in parts:
            at = starts[part.event] + shift * (part.event in foreign)
            begin(part, span, at).end(at + durations[part.event])
        span.end(began + durations[call.event])
