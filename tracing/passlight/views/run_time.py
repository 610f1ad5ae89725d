"""A run's times, by method and by input shape: one view for every report that shows them.

Whole calls are timed by `method.timing` and `shape.timing`, and the ops in them by `op.timing`.
Processes that ran the same method of the same program are added together here.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from passlight import text
from passlight.errors import InputError
from passlight.events import Durations, MethodTiming, OpTiming, ShapeTiming
from passlight.profiling.ranks import percentiles
from passlight.store.runs import Run

Timing = OpTiming | MethodTiming | ShapeTiming
MethodId = tuple[str | None, str | None]
"""A program's fingerprint, and one of its methods."""


def method_id(timing: Timing) -> MethodId:
    """Returns the id of the method that a timing is about."""
    return timing.fingerprint, timing.method


def own_ns(timing: OpTiming) -> int:
    """Returns an op's time over all calls. A delegate's kernels are left out, being timed apart."""
    if timing.self_ns is not None:
        return timing.self_ns
    return timing.total_ns


def merged(timings: Sequence[Durations]) -> Durations:
    """Returns the statistics of all of these timings together. There must be at least one."""
    durations = Counter[int]()
    for timing in timings:
        durations.update(timing.durations or {timing.p50_ns: timing.calls})
    return Durations(
        calls=sum(timing.calls for timing in timings),
        total_ns=sum(timing.total_ns for timing in timings),
        durations=durations,
        **percentiles(durations, max(timing.max_ns for timing in timings)),
    )


def _loading(timings: Sequence[ShapeTiming]) -> Counter[int]:
    """Counts the durations of the calls that also loaded their method."""
    return sum((Counter(timing.loading or {}) for timing in timings), Counter[int]())


def _without(figures: Durations, loading: Counter[int]) -> Durations:
    """Takes the calls that also loaded out of the percentiles, unless there is no other call."""
    if not 0 < loading.total() < figures.calls:
        return figures
    durations = Counter(figures.durations)
    for taken in loading.elements():
        # Durations may have been rounded since, so the nearest one stands for this call.
        distances = {duration: abs(duration - taken) for duration in durations}
        durations -= Counter([min(distances, key=distances.__getitem__)])
    longest = figures.max_ns if max(figures.durations) in durations else max(durations)
    return replace(figures, durations=durations, **percentiles(durations, longest))


def is_opaque(timing: OpTiming) -> bool:
    """Whether a timing is of a delegate call that has no kernels timed inside it."""
    return timing.kind == "delegate" and own_ns(timing) == timing.total_ns


@dataclass(frozen=True)
class OpTime:
    """An op's own time in some calls of its method: in all of them, or in those of one shape."""

    timing: OpTiming
    ns: int
    shape: str | None = None


def delegated_share(ops: Sequence[OpTime]) -> float | None:
    """Returns the fraction of op time that delegates took.

    Returns None for a backend's log, which holds only the kernels inside delegates.
    """
    total = sum(op.ns for op in ops)
    if not total or all(op.timing.instruction is None for op in ops):
        return None
    return sum(op.ns for op in ops if op.timing.kind != "op") / total


@dataclass(frozen=True)
class Latency:
    """The times of one method's calls: either all of them, or those with one input shape."""

    id: MethodId
    name: str
    """The method's name. It is numbered if several programs have a method of that name."""
    shape: str | None
    figures: Durations
    ops: Sequence[OpTime]
    shapes: Sequence["Latency"] = ()
    """These calls split by input shape, the costliest first. Empty if no shape was recorded."""
    loading_calls: int = 0
    """How many of the calls also loaded the method. The percentiles are those of the others."""

    @property
    def is_all_loading(self) -> bool:
        """Whether every call also loaded the method, so that no figure is a call's own time."""
        return self.loading_calls >= max(self.figures.calls, 1)

    @property
    def label(self) -> str:
        """The method's name with the input shape, such as `forward [1, 100]`."""
        if self.shape == "other":
            return f"{self.name}, other shapes"
        if self.shape:
            return f"{self.name} {text.shorten(self.shape, 40)}"
        return self.name

    @property
    def delegated_share(self) -> float | None:
        """The fraction of these calls' op time that delegates took."""
        return delegated_share(self.ops)

    @functools.cached_property
    def timed_calls(self) -> int:
        """How many of the calls have op timings. An ETDump that the script keeps may miss some."""
        return min(self.figures.calls, max((op.timing.calls for op in self.ops), default=0))

    def __str__(self) -> str:
        calls = text.plural(self.figures.calls, "call")
        median = text.duration(self.figures.p50_ns)
        if self.is_all_loading:
            return f"{self.label}: {calls}, not timed apart from loading ({median} with it)"
        if (share := self.delegated_share) is None:
            return f"{self.label}: {calls}, median {median}"
        # A method with a fallback never reads as 100%.
        shown = share if share == 1 else min(share, 0.99)
        return f"{self.label}: {calls}, median {median}; {shown:.0%} of op time in delegates"


def _by_shape(whole: Latency, timings: Sequence[ShapeTiming]) -> list[Latency]:
    """Splits a method's calls and op times by input shape, the costliest shape first."""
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
    parts = []
    for shape, group in groups.items():
        loading = _loading(group)
        figures = _without(merged(group), loading)
        parts.append(Latency(whole.id, whole.name, shape, figures, ops[shape], (), loading.total()))
    return sorted(parts, key=lambda part: -part.figures.total_ns)


@dataclass(frozen=True)
class RunTime:
    """The view of everything that a run timed: each op, and each method's whole calls."""

    ops: Sequence[OpTime]
    methods: Sequence[Latency] = ()
    """The whole calls of each method, the costliest method first."""

    @classmethod
    def of(cls, run: Run) -> "RunTime":
        """Builds the view from a run."""
        return cls.from_timings(timings_of(run))

    @classmethod
    def from_timings(cls, timings: Iterable[Timing]) -> "RunTime":
        """Builds the view from the last record of each thing that was timed."""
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
        methods = []
        seen = Counter[str]()
        for key, group in wholes.items():
            name = key[1] or "execute"
            seen[name] += 1
            numbered = f"{name} #{seen[name]}" if seen[name] > 1 else name
            loading = _loading(shapes[key])
            figures = _without(merged(group), loading)
            whole = Latency(key, numbered, None, figures, ops[key], (), loading.total())
            methods.append(replace(whole, shapes=_by_shape(whole, shapes[key])))
        methods.sort(key=lambda method: -method.figures.total_ns)
        return cls([op for group in ops.values() for op in group], methods)

    @functools.cached_property
    def op_ns(self) -> int:
        """The time of all ops, each counted once, of which a share of run time is a share."""
        return sum(op.ns for op in self.ops)

    def per_call_ns(self, ops: Sequence[OpTime]) -> int | None:
        """Returns the mean time of these ops in one call of the methods that they ran in."""
        ran_in = {(method_id(op.timing), op.shape) for op in ops}
        calls = sum(
            method.timed_calls for method in self.methods if (method.id, method.shape) in ran_in
        )
        if not calls:
            return None
        return round(sum(op.ns for op in ops) / calls)

    @property
    def latencies(self) -> list[Latency]:
        """One entry for each method, or for each of its input shapes, so no median mixes shapes."""
        parts = (method.shapes if len(method.shapes) > 1 else [method] for method in self.methods)
        return [latency for part in parts for latency in part]

    def lines(self, most: int) -> list[str]:
        """Describes the latencies in at most `most` lines, the costliest first."""
        latencies = sorted(self.latencies, key=lambda latency: -latency.figures.total_ns)
        if len(latencies) <= most:
            return list(map(str, latencies))
        rest = f"and {len(latencies) - most + 1} more: passlight profile --by shape"
        return [*map(str, latencies[: most - 1]), rest]

    def split_by_shape(self) -> "RunTime":
        """Returns the same times, with each input shape of a method treated as a method."""
        if not any(method.shapes for method in self.methods):
            return self
        parts = [part for method in self.methods for part in method.shapes or [method]]
        return RunTime([op for part in parts for op in part.ops], parts)

    def only_shape(self, wanted: str) -> "RunTime":
        """Returns the calls with a shape such as `1x256`. Raises InputError if none has it."""
        parts = [part for method in self.methods for part in method.shapes]
        if not parts:
            raise InputError("--shape: no input shapes were recorded here")
        for spelling in (lambda shape: "".join(shape.split()), _sizes):
            matches = [part for part in parts if spelling(part.shape or "") == spelling(wanted)]
            if matches:
                return RunTime([op for part in matches for op in part.ops], matches)
        known = text.some(dict.fromkeys(repr(part.shape) for part in parts), 6)
        raise InputError(f"no call had the shape {wanted!r}; there are {known}")


def _sizes(shape: str) -> str:
    """Reduces a shape to its numbers, so that `1x256` and `[1, 256]` are equal."""
    return " ".join(re.findall(r"\d+", shape)) or shape


def timings_of(run: Run) -> list[Timing]:
    """Returns the last record of each thing that the run timed."""
    return [*run.events(OpTiming), *run.events(MethodTiming), *run.events(ShapeTiming)]
