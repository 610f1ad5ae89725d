"""A run's fallbacks, with the run time of each, grouped and ranked.

A report starts from one `FallbackGroup` of them all, and splits it by what it wants to tell apart.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

from passlight.events import Fallback, OpTiming, Place
from passlight.reports.profile import own_ns
from passlight.reports.tables import Row
from passlight.store import finding, sourcemap
from passlight.store.runs import OP_KINDS, Run, method_key

T = TypeVar("T")


@dataclass(frozen=True)
class TimedFallback:
    """A fallback, and the time of its kernel over all calls where the run has that."""

    fallback: Fallback
    total_ns: float | None = None


class FallbackGroup:
    """Some fallbacks, described as one. Where they differ, a property gives the commonest value."""

    def __init__(self, members: Iterable[TimedFallback]) -> None:
        self._members = list(members)
        self.fallbacks = [member.fallback for member in self._members]

    @classmethod
    def untimed(cls, fallbacks: Iterable[Fallback]) -> "FallbackGroup":
        """A group whose parts are ranked by their size alone."""
        return cls(map(TimedFallback, fallbacks))

    def __len__(self) -> int:
        return len(self.fallbacks)

    def split(self, key: Callable[[Fallback], Hashable]) -> list["FallbackGroup"]:
        """One group a key: the slowest first where times are known, and otherwise the largest."""
        parts = defaultdict(list)
        for member in self._members:
            parts[key(member.fallback)].append(member)
        groups = map(FallbackGroup, parts.values())
        return sorted(groups, key=lambda group: (-(group.total_ns or 0), -len(group)))

    def by_origin(self) -> list["FallbackGroup"]:
        """One group for each torch function."""
        return self.split(lambda each: each.origin)

    def by_origin_and_line(self) -> list["FallbackGroup"]:
        """The groups that are a table's rows and the page's cards."""
        return self.split(
            lambda each: (each.origin, each.cause, each.place.model_file, each.place.model_line)
        )

    @property
    def first(self) -> Fallback:
        """The one that was recorded first."""
        return self.fallbacks[0]

    @property
    def total_ns(self) -> int | None:
        """The time of their kernels, or None if none was timed."""
        times = [member.total_ns for member in self._members if member.total_ns is not None]
        return round(sum(times)) if times else None

    @property
    def ops(self) -> dict[str, int]:
        """How often each op occurs, the commonest first."""
        return dict(Counter(each.place.op or "" for each in self.fallbacks).most_common())

    @property
    def hint(self) -> str | None:
        """What to try."""
        return _commonest(each.hint for each in self.fallbacks)

    @property
    def place(self) -> Place:
        """The op and the model line, with the module if all share one."""
        places = [each.place for each in self.fallbacks]
        modules = {place.module for place in places}
        return Place(
            op=_commonest(place.op for place in places),
            model_file=_commonest(place.model_file for place in places),
            model_line=_commonest(place.model_line for place in places),
            model_code=_commonest(place.model_code for place in places),
            module=modules.pop() if len(modules) == 1 else None,
        )

    def partitions(self, figure: Callable[[Fallback], int | None]) -> int | None:
        """Sums a count of partitions over methods: each fallback has its whole group's figure."""
        known = {method_key(each): n for each in self.fallbacks if (n := figure(each)) is not None}
        return sum(known.values()) if known else None

    def row(self) -> Row:
        """The group as a row of a table."""
        return {
            "event": Fallback.NAME,
            "origin": _commonest(each.origin for each in self.fallbacks),
            "cause": _commonest(each.cause for each in self.fallbacks),
            "backend": _commonest(each.backend for each in self.fallbacks),
            "reason": _commonest(each.reason for each in self.fallbacks),
            "hint": self.hint,
            **asdict(self.place),
            "count": len(self),
            "ops": self.ops,
            "extra_partitions": self.partitions(lambda each: each.extra_partitions),
            "total_ns": self.total_ns,
        }


def _commonest(values: Iterable[T | None]) -> T | None:
    counts = Counter(value for value in values if value is not None)
    return counts.most_common(1)[0][0] if counts else None


def compile_run(run: Run) -> Run:
    """The run itself, or if it only executed a program, the neighbouring run that compiled it."""
    if any(span.kind in ("stage", "partition") for span in run.spans):
        return run
    names = {span.compile_run for span in run.spans}
    found = finding.runs_in(run.folder.resolve().parent, names)
    return Run(found[0], skip_kinds=OP_KINDS) if len(found) == 1 else run


def _source(event: Fallback | OpTiming) -> Hashable:
    return event.method, event.place.module, event.place.model_file, event.place.model_line


def timed_fallbacks(compiled: Run, timings: Sequence[OpTiming]) -> FallbackGroup:
    """All fallbacks of `compiled`, each with its part of these timings.

    Nodes are renamed on their way to the `.pte`, so a time is found by op and source, and is shared
    evenly among fallbacks that have the same.
    """
    lowerings = {
        sourcemap.structure_of(span.fingerprint): (span.process, span.program)
        for span in compiled.spans
        if span.name == "serialize" and span.fingerprint is not None
    }
    times = Counter[Hashable]()
    for timing in timings:
        if timing.kind == "op":
            lowering = lowerings.get(sourcemap.structure_of(timing.fingerprint or ""))
            times[lowering, timing.edge_op, _source(timing)] += own_ns(timing)
    fallbacks = compiled.events(Fallback)
    keys = [((each.process, each.program), each.place.op, _source(each)) for each in fallbacks]
    sharing = Counter(keys)
    return FallbackGroup(
        TimedFallback(fallback, times[key] / sharing[key] if key in times else None)
        for fallback, key in zip(fallbacks, keys, strict=True)
    )
