"""Pairs the calls of two runs by method and input shape, and finds the lines that got slower.

A median over several shapes hides the rare one, as decode steps hide a prefill. So each shape that
both runs have is a pair of its own, and all calls together are compared only where no shape can be.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from passlight.events import Place
from passlight.profiling.ranks import percentile
from passlight.views.run_time import Latency, OpTime, RunTime

MIN_CALLS = 5
_FLOOR_NS = 100_000
_LEAST_PART = 0.05
"""A line is named only if it accounts for this share of a slowdown."""
_MOST_LINES = 5


@dataclass(frozen=True)
class Pair:
    """The calls of one method, or of one input shape, in the old run and in the new run."""

    name: str
    old: Latency
    new: Latency
    remark: str | None = None

    @property
    def medians(self) -> tuple[int, int]:
        """The median duration in the old run and in the new run."""
        before = percentile(self.old.figures.durations, 50)
        after = percentile(self.new.figures.durations, 50)
        return before, after

    @property
    def has_enough_calls(self) -> bool:
        """Whether both runs have enough calls to tell a change from noise."""
        calls = (sum(side.figures.durations.values()) for side in (self.old, self.new))
        return min(calls) >= MIN_CALLS

    @property
    def has_changed(self) -> bool:
        """Whether the median really changed: the middle 80% of the runs' calls do not overlap."""
        before, after = self.medians
        fast, slow = (self.old, self.new) if before <= after else (self.new, self.old)
        is_apart = percentile(slow.figures.durations, 10) > percentile(fast.figures.durations, 90)
        return self.has_enough_calls and is_apart and abs(after - before) > _FLOOR_NS


@dataclass(frozen=True)
class Pairing:
    """The pairs that can be compared, and the labels of the calls that only one run has."""

    pairs: list[Pair]
    unpaired: list[str]


def _pair_whole(old: Latency, new: Latency) -> Pair:
    """Pairs a method that has at most one input shape in each run."""
    if old.shapes and new.shapes and old.shapes[0].shape != new.shapes[0].shape:
        remark = f"the input was {old.shapes[0].shape}, and is {new.shapes[0].shape}"
        return Pair(new.name, old, new, remark)
    return Pair(new.name, old, new)


def _pair_method(old: Latency, new: Latency) -> Pairing:
    """Pairs the calls of one method by their input shape."""
    before = {part.shape: part for part in old.shapes}
    after = {part.shape: part for part in new.shapes}
    if max(len(before), len(after)) <= 1:
        return Pairing([_pair_whole(old, new)], [])
    common = [shape for shape in after if shape in before]
    if "other" in common and before.keys() != after.keys():
        # "other" holds the shapes that got no entry of their own, and here those differ.
        common.remove("other")
    pairs = [Pair(after[shape].label, before[shape], after[shape]) for shape in common]
    if not any(pair.has_enough_calls for pair in pairs):
        pairs.append(Pair(new.name, old, new, "all input shapes together"))
    unpaired = [part.label for shape, part in (before | after).items() if shape not in common]
    return Pairing(pairs, unpaired)


def pair_up(old: RunTime, new: RunTime) -> Pairing:
    """Pairs the methods of two runs by name. The result is empty if one run has no timings."""
    before = {method.name: method for method in old.methods}
    after = {method.name: method for method in new.methods}
    if not before or not after:
        return Pairing([], [])
    pairs = []
    unpaired = sorted(before.keys() ^ after.keys())
    for name in after:
        if name in before:
            pairing = _pair_method(before[name], after[name])
            pairs += pairing.pairs
            unpaired += pairing.unpaired
    return Pairing(pairs, unpaired)


@dataclass(frozen=True)
class SlowerLine:
    """A model line, or an op that has none, with its mean time in one call of the method."""

    name: str
    place: Place
    old_ns: int
    new_ns: int


def _where(place: Place) -> tuple[str, int | None]:
    """Returns the file name and line number of a place."""
    return os.path.basename(place.model_file or ""), place.model_line


def _by_text(latency: Latency) -> dict[str, tuple[Place, int]]:
    """Returns each line's place and mean time, keyed by its code, which survives shifted lines."""
    groups: dict[str, list[OpTime]] = defaultdict(list)
    for op in latency.ops:
        place = op.timing.place
        where = "{}:{}".format(*_where(place)) if place.model_file else None
        groups[place.model_code or where or place.op or op.timing.name].append(op)
    return {
        name: (
            max(ops, key=lambda op: op.ns).timing.place,
            round(sum(op.ns for op in ops) / latency.timed_calls),
        )
        for name, ops in groups.items()
    }


def _lines(pair: Pair) -> Iterator[SlowerLine]:
    """Yields each line of the new run, with the time that it took in the old run."""
    old = _by_text(pair.old)
    new = _by_text(pair.new)
    # A line whose code was edited is matched by its file and number instead.
    edited = {
        _where(place): ns
        for name, (place, ns) in old.items()
        if name not in new and place.model_file
    }
    for name, (place, new_ns) in new.items():
        old_ns = old[name][1] if name in old else edited.get(_where(place), 0)
        yield SlowerLine(name, place, old_ns, new_ns)


def slower_lines(pair: Pair) -> list[SlowerLine]:
    """Returns the few lines that account for a slowdown, the largest first.

    The list is empty unless both runs have op timings.
    """
    if not pair.old.timed_calls or not pair.new.timed_calls:
        return []
    has_lines = (
        any(op.timing.place.model_file for op in side.ops) for side in (pair.old, pair.new)
    )
    if len(set(has_lines)) > 1:
        return []
    before, after = pair.medians
    lines = [
        line for line in _lines(pair) if line.new_ns - line.old_ns > _LEAST_PART * (after - before)
    ]
    return sorted(lines, key=lambda line: line.old_ns - line.new_ns)[:_MOST_LINES]
