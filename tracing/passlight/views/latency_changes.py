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
_MOST_LINES = 5


@dataclass(frozen=True)
class Pair:
    """The same calls in the old run and in the new."""

    name: str
    old: Latency
    new: Latency
    remark: str | None = None

    @property
    def medians(self) -> tuple[int, int]:
        """The old and the new."""
        return percentile(self.old.figures.durations, 50), percentile(
            self.new.figures.durations, 50
        )

    @property
    def has_enough_calls(self) -> bool:
        """Whether a change could be told from noise at all."""
        calls = (sum(each.figures.durations.values()) for each in (self.old, self.new))
        return min(calls) >= MIN_CALLS

    @property
    def has_changed(self) -> bool:
        """A median has changed only when the middle 80% of the two runs' calls do not overlap."""
        before, after = self.medians
        fast, slow = (self.old, self.new) if before <= after else (self.new, self.old)
        is_apart = percentile(slow.figures.durations, 10) > percentile(fast.figures.durations, 90)
        return self.has_enough_calls and is_apart and abs(after - before) > _FLOOR_NS


@dataclass(frozen=True)
class Pairing:
    """What can be compared, and the labels of the calls that only one run has."""

    pairs: list[Pair]
    unpaired: list[str]


def _pair_method(old: Latency, new: Latency) -> Pairing:
    before, after = ({part.shape: part for part in each.shapes} for each in (old, new))
    if max(len(before), len(after)) <= 1:
        differ = before and after and before.keys() != after.keys()
        remark = (
            f"the input was {old.shapes[0].shape}, and is {new.shapes[0].shape}" if differ else None
        )
        return Pairing([Pair(new.name, old, new, remark)], [])
    common = [shape for shape in after if shape in before]
    if "other" in common and before.keys() != after.keys():
        # It holds what did not fit, which is then not the same in both runs.
        common.remove("other")
    pairs = [Pair(after[shape].label, before[shape], after[shape]) for shape in common]
    if not any(pair.has_enough_calls for pair in pairs):
        pairs.append(Pair(new.name, old, new, "all input shapes together"))
    return Pairing(pairs, [p.label for shape, p in (before | after).items() if shape not in common])


def pair_up(old: RunTime, new: RunTime) -> Pairing:
    """Methods pair by name. With no timings in one run, there is nothing to list."""
    before, after = ({each.name: each for each in time.methods} for time in (old, new))
    pairs, unpaired = [], sorted(before.keys() ^ after.keys()) if before and after else []
    for name in (name for name in after if name in before):
        found = _pair_method(before[name], after[name])
        pairs += found.pairs
        unpaired += found.unpaired
    return Pairing(pairs, unpaired)


@dataclass(frozen=True)
class SlowerLine:
    """A model line, or an op that has none, with its mean time in one call of the method."""

    name: str
    place: Place
    old_ns: int
    new_ns: int


def _where(place: Place) -> tuple[str, int | None]:
    return os.path.basename(place.model_file or ""), place.model_line


def _by_text(latency: Latency) -> dict[str, tuple[Place, int]]:
    """Keyed by a line's text, which stays when lines shift."""
    groups: dict[str, list[OpTime]] = defaultdict(list)
    for op in latency.ops:
        place = op.timing.place
        where = "{}:{}".format(*_where(place)) if place.model_file else None
        groups[place.model_code or where or place.op or op.timing.name].append(op)
    return {
        name: (
            max(ops, key=lambda each: each.ns).timing.place,
            round(sum(each.ns for each in ops) / latency.timed_calls),
        )
        for name, ops in groups.items()
    }


def _lines(pair: Pair) -> Iterator[SlowerLine]:
    old, new = _by_text(pair.old), _by_text(pair.new)
    edited = {_where(at): ns for name, (at, ns) in old.items() if name not in new and at.model_file}
    for name, (place, ns) in new.items():
        yield SlowerLine(
            name, place, old[name][1] if name in old else edited.get(_where(place), 0), ns
        )


def slower_lines(pair: Pair) -> list[SlowerLine]:
    """The few lines that account for a slowdown, the largest first. Both runs need op timings."""
    if not pair.old.timed_calls or not pair.new.timed_calls:
        return []
    has_lines = (
        any(op.timing.place.model_file for op in each.ops) for each in (pair.old, pair.new)
    )
    if len(set(has_lines)) > 1:
        return []
    before, after = pair.medians
    lines = [e for e in _lines(pair) if e.new_ns - e.old_ns > _LEAST_PART * (after - before)]
    return sorted(lines, key=lambda each: each.old_ns - each.new_ns)[:_MOST_LINES]
