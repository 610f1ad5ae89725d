"""A run's times, by method and by input shape: one view for every report that shows them.

Whole calls are timed by `method.timing` and `shape.timing`, and the ops in them by `op.timing`.
Processes that ran the same method of the same program are added together here.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from passlight import text
from passlight.errors import InputError
from passlight.events import Durations, MethodTiming, OpTiming, ShapeTiming
from passlight.profiling.ranks import percentiles
from passlight.store.runs import Run

MethodId = tuple[str | None, str | None]
"""A program's fingerprint, and one of its methods."""


def method_id(timing: OpTiming | MethodTiming | ShapeTiming) -> MethodId:
    """The method that was timed."""
    return timing.fingerprint, timing.method


def own_ns(timing: OpTiming) -> int:
    """The time of all calls. A delegate's leaves out its kernels, which have their own timings."""
    return timing.total_ns if timing.self_ns is None else timing.self_ns


def merged(timings: Sequence[Durations]) -> Durations:
    """The statistics of all of these timings together. There must be at least one."""
    durations = Counter[int]()
    for timing in timings:
        durations.update(timing.durations or {timing.p50_ns: timing.calls})
    return Durations(
        calls=sum(each.calls for each in timings),
        total_ns=sum(each.total_ns for each in timings),
        durations=durations,
        **percentiles(durations, max(each.max_ns for each in timings)),
    )


@dataclass(frozen=True)
class OpTime:
    """An op's own time in some calls of its method: in all of them, or in those of one shape."""

    timing: OpTiming
    ns: int
    shape: str | None = None


def delegated_share(ops: Sequence[OpTime]) -> float | None:
    """The fraction of op time that delegates took. None for a log, which has only their kernels."""
    total = sum(each.ns for each in ops)
    if not total or all(each.timing.instruction is None for each in ops):
        return None
    return sum(each.ns for each in ops if each.timing.kind != "op") / total


@dataclass(frozen=True)
class Latency:
    """Some calls of one method: all of them, or those with one shape of input."""

    id: MethodId
    name: str
    """The method's. Where several programs have one of that name, they are numbered."""
    shape: str | None
    figures: Durations
    ops: Sequence[OpTime]
    shapes: Sequence["Latency"] = ()
    """For all calls, their parts by shape, the costliest first. Empty if none was recorded."""

    @property
    def label(self) -> str:
        """Such as `forward [1, 100]`."""
        if self.shape == "other":
            return f"{self.name}, other shapes"
        return f"{self.name} {text.shorten(self.shape, 40)}" if self.shape else self.name

    @property
    def delegated_share(self) -> float | None:
        """The fraction of these calls' op time that delegates took."""
        return delegated_share(self.ops)

    @functools.cached_property
    def timed_calls(self) -> int:
        """How many of the calls have op timings. An ETDump that the script keeps may miss some."""
        return min(self.figures.calls, max((each.timing.calls for each in self.ops), default=0))

    def __str__(self) -> str:
        calls, median = text.plural(self.figures.calls, "call"), text.duration(self.figures.p50_ns)
        if (share := self.delegated_share) is None:
            return f"{self.label}: {calls}, median {median}"
        # A method with a fallback never reads as 100%.
        shown = share if share == 1 else min(share, 0.99)
        return f"{self.label}: {calls}, median {median}; {shown:.0%} of op time in delegates"


def _by_shape(whole: Latency, timings: Sequence[ShapeTiming]) -> list[Latency]:
    groups = defaultdict(list)
    shapes_of_process = defaultdict(list)
    for timing in timings:
        groups[timing.shape].append(timing)
        shapes_of_process[timing.process].append(timing.shape)
    ops = defaultdict(list)
    for op in whole.ops:
        # An op's time is only split by shape once its process has seen a second one.
        seen = shapes_of_process[op.timing.process]
        split = op.timing.shape_ns or ({seen[0]: op.ns} if len(seen) == 1 else {})
        for shape, ns in split.items():
            ops[shape].append(OpTime(op.timing, ns, shape))
    parts = [
        Latency(whole.id, whole.name, shape, merged(group), ops[shape])
        for shape, group in groups.items()
    ]
    return sorted(parts, key=lambda part: -part.figures.total_ns)


@dataclass(frozen=True)
class RunTime:
    """All that was timed."""

    ops: Sequence[OpTime]
    methods: Sequence[Latency] = ()
    """The costliest first."""

    @classmethod
    def of(cls, run: Run) -> "RunTime":
        """Reads it from a run."""
        return cls.from_timings(timings_of(run))

    @classmethod
    def from_timings(cls, timings: Iterable[OpTiming | MethodTiming | ShapeTiming]) -> "RunTime":
        """The same from the last record of each thing that was timed."""
        ops: dict[MethodId, list[OpTime]] = defaultdict(list)
        wholes: dict[MethodId, list[MethodTiming]] = defaultdict(list)
        shapes: dict[MethodId, list[ShapeTiming]] = defaultdict(list)
        for timing in timings:
            if isinstance(timing, OpTiming):
                ops[method_id(timing)].append(OpTime(timing, own_ns(timing)))
            elif isinstance(timing, MethodTiming):
                wholes[method_id(timing)].append(timing)
            else:
                shapes[method_id(timing)].append(timing)
        methods, seen = [], Counter[str]()
        for key, group in wholes.items():
            name = key[1] or "execute"
            seen[name] += 1
            numbered = f"{name} #{seen[name]}" if seen[name] > 1 else name
            whole = Latency(key, numbered, None, merged(group), ops[key])
            parts = _by_shape(whole, shapes[key])
            methods.append(Latency(key, numbered, None, whole.figures, whole.ops, parts))
        methods.sort(key=lambda each: -each.figures.total_ns)
        return cls([op for group in ops.values() for op in group], methods)

    @functools.cached_property
    def op_ns(self) -> int:
        """The time of all ops, with nothing counted twice. Shares of run time are of this."""
        return sum(each.ns for each in self.ops)

    def per_call_ns(self, ops: Sequence[OpTime]) -> int | None:
        """The mean time of these ops in one call of the methods that they ran in."""
        ran_in = {(method_id(each.timing), each.shape) for each in ops}
        calls = sum(each.timed_calls for each in self.methods if (each.id, each.shape) in ran_in)
        return round(sum(each.ns for each in ops) / calls) if calls else None

    @property
    def latencies(self) -> list[Latency]:
        """Each method, or each of its shapes where it has several: no median is of a mixture."""
        parts = (each.shapes if len(each.shapes) > 1 else [each] for each in self.methods)
        return [latency for part in parts for latency in part]

    def lines(self, most: int) -> list[str]:
        """At most this many lines on the latencies, the costliest first."""
        found = sorted(self.latencies, key=lambda each: -each.figures.total_ns)
        if len(found) <= most:
            return list(map(str, found))
        rest = f"and {len(found) - most + 1} more: passlight profile --by shape"
        return [*map(str, found[: most - 1]), rest]

    def split_by_shape(self) -> "RunTime":
        """The same times, in which each shape of a method stands in for the method."""
        if not any(each.shapes for each in self.methods):
            return self
        parts = [part for each in self.methods for part in each.shapes or [each]]
        return RunTime([op for part in parts for op in part.ops], parts)

    def only_shape(self, wanted: str) -> "RunTime":
        """The calls with this shape, which may be written as `1x256`. Raises InputError if none."""
        parts = [part for each in self.methods for part in each.shapes]
        if not parts:
            raise InputError("--shape: no input shapes were recorded here")
        for spelling in (lambda shape: "".join(shape.split()), _sizes):
            found = [part for part in parts if spelling(part.shape or "") == spelling(wanted)]
            if found:
                return RunTime([op for part in found for op in part.ops], found)
        known = text.some(dict.fromkeys(repr(part.shape) for part in parts), 6)
        raise InputError(f"no call had the shape {wanted!r}; there are {known}")


def _sizes(shape: str) -> str:
    return " ".join(re.findall(r"\d+", shape)) or shape


def timings_of(run: Run) -> list[OpTiming | MethodTiming | ShapeTiming]:
    """The last record of each thing that the run timed."""
    return [*run.events(OpTiming), *run.events(MethodTiming), *run.events(ShapeTiming)]
