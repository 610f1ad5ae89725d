"""A run's fallbacks, with the run time of each, grouped and ranked.

A report starts from one `FallbackGroup` of them all, and splits it by what it wants to tell apart.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

from passlight.events import Fallback, OpTiming, Place, Verdict
from passlight.store import finding, sourcemap
from passlight.store.runs import OP_KINDS, Run, method_key
from passlight.views.coverage import has_compiled
from passlight.views.rows import Row
from passlight.views.run_time import OpTime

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

    def where(self, wanted: Callable[[Fallback], object]) -> "FallbackGroup":
        """Those that `wanted` is true of."""
        return FallbackGroup(member for member in self._members if wanted(member.fallback))

    def by_subject(self) -> list["FallbackGroup"]:
        """One group for each torch function, and one for all constant work, which has one cure."""
        return self.split(lambda each: True if each.constant else each.origin)

    def by_reason(self) -> list["FallbackGroup"]:
        """Groups that each have one deciding verdict, and the hint that belongs to it."""
        return self.split(lambda each: (each.backend, each.cause, each.reason, each.hint))

    def by_line(self) -> list["FallbackGroup"]:
        """One group a model line. Those without a line are one more."""
        return self.split(lambda each: (each.place.model_file, each.place.model_line))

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
    def is_constant(self) -> bool:
        """Whether none of them depends on an input."""
        return all(each.constant for each in self.fallbacks)

    @property
    def subject(self) -> str:
        """What a group of `by_subject` is called."""
        if self.is_constant:
            return f"{'ops that depend' if len(self) > 1 else 'work that depends'} on no input"
        return self.first.origin or "an unknown function"

    @property
    def hint(self) -> str | None:
        """What to try. It fits every member only in a group of `by_reason`."""
        return _commonest(each.hint for each in self.fallbacks)

    def verdicts(self, everything: bool = False) -> list[str]:
        """For a group of `by_reason`: the deciding verdict, then the others that add something.

        Another partitioner's adds nothing if it has the same reason, or was only told to leave the
        op alone. `everything` keeps those too. A backend is named where several had a say.
        """
        first = self.first
        deciding = Verdict(backend=first.backend, cause=first.cause, reason=first.reason)
        given = [verdict for each in self.fallbacks for verdict in each.verdicts]
        shown: dict[Hashable, Verdict] = {}
        for verdict in (deciding, *given):
            if everything:
                shown.setdefault((verdict.backend, verdict.reason), verdict)
            elif verdict is deciding or verdict.cause != "excluded":
                shown.setdefault(verdict.reason, verdict)
        if len({verdict.backend for verdict in (deciding, *given)}) == 1:
            return [verdict.reason for verdict in shown.values()]
        return [f"{verdict.backend}: {verdict.reason}" for verdict in shown.values()]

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
            line_from=_commonest(place.line_from for place in places),
        )

    @property
    def subject_partitions(self) -> int | None:
        """The extra partitions of a group of `by_subject`. Constant work has no one figure."""
        return None if self.is_constant else self._partitions(lambda each: each.origin_partitions)

    def _partitions(self, figure: Callable[[Fallback], int | None]) -> int | None:
        """Sums a count of partitions over methods: each fallback has its whole group's figure."""
        known = {method_key(each): n for each in self.fallbacks if (n := figure(each)) is not None}
        return sum(known.values()) if known else None

    def row(self) -> Row:
        """The group as a row of a table. Its reason and hint are those of one and the same op."""
        main = self.by_reason()[0].first
        return {
            "event": Fallback.NAME,
            "origin": _commonest(each.origin for each in self.fallbacks),
            "cause": main.cause,
            "backend": main.backend,
            "reason": main.reason,
            "hint": main.hint,
            "constant": self.is_constant,
            **asdict(self.place),
            "count": len(self),
            "ops": self.ops,
            "extra_partitions": self._partitions(lambda each: each.extra_partitions),
            "total_ns": self.total_ns,
        }


def _commonest(values: Iterable[T | None]) -> T | None:
    counts = Counter(value for value in values if value is not None)
    return counts.most_common(1)[0][0] if counts else None


def compile_run(run: Run) -> Run:
    """The run itself, or if it only executed a program, the neighbouring run that compiled it."""
    if has_compiled(run):
        return run
    names = {span.compile_run for span in run.spans}
    found = finding.runs_in(run.folder.resolve().parent, names)
    return Run(found[0], skip_kinds=OP_KINDS) if len(found) == 1 else run


def _source(event: Fallback | OpTiming) -> Hashable:
    return event.method, event.place.module, event.place.model_file, event.place.model_line


def timed_fallbacks(compiled: Run, ops: Sequence[OpTime]) -> FallbackGroup:
    """All fallbacks of `compiled`, each with its part of these times.

    Nodes are renamed on their way to the `.pte`, so a time is found by op and source, and is shared
    evenly among fallbacks that have the same.
    """
    lowerings = {
        sourcemap.structure_of(span.fingerprint): (span.process, span.program)
        for span in compiled.serialized
        if span.fingerprint
    }
    times = Counter[Hashable]()
    for op in ops:
        timing = op.timing
        if timing.kind == "op":
            lowering = lowerings.get(sourcemap.structure_of(timing.fingerprint or ""))
            times[lowering, timing.edge_op, _source(timing)] += op.ns
    fallbacks = compiled.events(Fallback)
    keys = [((each.process, each.program), each.place.op, _source(each)) for each in fallbacks]
    sharing = Counter(keys)
    return FallbackGroup(
        TimedFallback(fallback, times[key] / sharing[key] if key in times else None)
        for fallback, key in zip(fallbacks, keys, strict=True)
    )
