"""A run's fallbacks, with the run time of each, grouped and ranked.

A report starts from one `FallbackGroup` of them all, and splits it by what it wants to tell apart.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

from passlight.events import Fallback, OpTiming, Place, Verdict
from passlight.store import locating, run_folder
from passlight.store.run_folder import structure_of
from passlight.store.runs import OP_KINDS, Run, method_key
from passlight.views.coverage import has_compiled
from passlight.views.programs import with_programs_made_by
from passlight.views.rows import Row
from passlight.views.run_time import OpTime

T = TypeVar("T")

_PLAIN_NAMES = {"__getitem__": "slicing", "__setitem__": "assigning to a slice"}
"""What users call the torch functions that they write as syntax."""


@dataclass(frozen=True)
class TimedFallback:
    """A fallback, and the time of its kernel over all calls where the run has that."""

    fallback: Fallback
    total_ns: float | None = None


class FallbackGroup:
    """A set of fallbacks that is described as one.

    Where the members differ, a property gives their commonest value.
    """

    def __init__(self, members: Iterable[TimedFallback]) -> None:
        self._members = list(members)
        self.fallbacks = [member.fallback for member in self._members]

    @classmethod
    def untimed(cls, fallbacks: Iterable[Fallback]) -> "FallbackGroup":
        """Makes a group without times. When it is split, its parts are ranked by size alone."""
        return cls(map(TimedFallback, fallbacks))

    def __len__(self) -> int:
        return len(self.fallbacks)

    def split(self, key: Callable[[Fallback], Hashable]) -> list["FallbackGroup"]:
        """Splits the group by a key. The slowest part comes first, or without times the largest."""
        parts = defaultdict(list)
        for member in self._members:
            parts[key(member.fallback)].append(member)
        groups = map(FallbackGroup, parts.values())
        return sorted(groups, key=lambda group: (-(group.total_ns or 0), -len(group)))

    def where(self, wanted: Callable[[Fallback], object]) -> "FallbackGroup":
        """Returns a group of the fallbacks for which `wanted` is true."""
        return FallbackGroup(member for member in self._members if wanted(member.fallback))

    def by_subject(self) -> list["FallbackGroup"]:
        """Splits the group by torch function.

        All ops that depend on no input make one part, since constant folding removes them all.
        """
        return self.split(lambda fallback: True if fallback.constant else fallback.origin)

    def by_reason(self) -> list["FallbackGroup"]:
        """Splits the group so that each part has one deciding verdict and one hint."""
        return self.split(
            lambda fallback: (fallback.backend, fallback.cause, fallback.reason, fallback.advice)
        )

    def by_line(self) -> list["FallbackGroup"]:
        """Splits the group by model line. The fallbacks without a line make one more part."""
        return self.split(lambda fallback: (fallback.place.model_file, fallback.place.model_line))

    def by_origin_and_line(self) -> list["FallbackGroup"]:
        """Splits the group into the parts that are a table's rows and the page's cards."""
        return self.split(
            lambda fallback: (
                fallback.origin,
                fallback.cause,
                fallback.place.model_file,
                fallback.place.model_line,
            )
        )

    @property
    def first(self) -> Fallback:
        """The fallback that was recorded first."""
        return self.fallbacks[0]

    @property
    def total_ns(self) -> int | None:
        """The total time of the fallbacks' kernels, or None if no kernel was timed."""
        times = [member.total_ns for member in self._members if member.total_ns is not None]
        if not times:
            return None
        return round(sum(times))

    @property
    def ops(self) -> dict[str, int]:
        """How often each op occurs, the commonest first."""
        return dict(Counter(fallback.place.op or "" for fallback in self.fallbacks).most_common())

    @property
    def is_constant(self) -> bool:
        """Whether no fallback in the group depends on an input of the model."""
        return all(fallback.constant for fallback in self.fallbacks)

    @property
    def subject(self) -> str:
        """The name of a group that `by_subject` made, such as `layer_norm` or `slicing`."""
        if not self.is_constant:
            origin = self.first.origin or "an unknown function"
            return _PLAIN_NAMES.get(origin, origin)
        if len(self) > 1:
            return "ops that depend on no input"
        return "work that depends on no input"

    @property
    def hint(self) -> str | None:
        """The commonest hint. It fits every member only in a group that `by_reason` made."""
        return _commonest(fallback.hint for fallback in self.fallbacks)

    def main_reasons(self, everything: bool = False) -> list["FallbackGroup"]:
        """Picks the reasons to show. Constant work shows none, since it has one cure for all."""
        if everything:
            return self.by_reason()
        return [] if self.is_constant else self.by_reason()[:2]

    def shared_hint(self, everything: bool = False) -> str | None:
        """Returns the hint to show once, after the main reasons, if all of those have it."""
        shown = self.main_reasons(everything) or [self]
        is_shared = len({part.first.advice for part in shown}) == 1
        return shown[0].hint if is_shared else None

    def verdicts(self, everything: bool = False) -> list[str]:
        """Lists the deciding verdict of a group from `by_reason`, then the other partitioners'.

        Another partitioner's verdict is left out if it has the same reason, or if that partitioner
        was told to leave the op alone. `everything` keeps those too. Each verdict names its backend
        if several backends gave one.
        """
        first = self.first
        deciding = Verdict(backend=first.backend, cause=first.cause, reason=first.reason)
        given = [verdict for fallback in self.fallbacks for verdict in fallback.verdicts]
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
        places = [fallback.place for fallback in self.fallbacks]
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
        """How many extra partitions a group from `by_subject` causes. None for constant work."""
        if self.is_constant:
            return None
        return self._partitions(lambda fallback: fallback.origin_partitions)

    def _partitions(self, figure: Callable[[Fallback], int | None]) -> int | None:
        """Sums a count of partitions over the methods.

        The count on a fallback is already the total for all fallbacks of its torch function in
        its method. So only one count is taken from each method.
        """
        known = {
            method_key(fallback): count
            for fallback in self.fallbacks
            if (count := figure(fallback)) is not None
        }
        if not known:
            return None
        return sum(known.values())

    def row(self) -> Row:
        """Returns the group as a table's row. The reason and the hint come from the same op."""
        main = self.by_reason()[0].first
        return {
            "event": Fallback.NAME,
            "origin": _commonest(fallback.origin for fallback in self.fallbacks),
            "cause": main.cause,
            "backend": main.backend,
            "reason": main.reason,
            "hint": main.hint,
            "constant": self.is_constant,
            **asdict(self.place),
            "count": len(self),
            "ops": self.ops,
            "extra_partitions": self._partitions(lambda fallback: fallback.extra_partitions),
            "total_ns": self.total_ns,
        }


def _commonest(values: Iterable[T | None]) -> T | None:
    """Returns the commonest value that is not None."""
    counts = Counter(value for value in values if value is not None)
    return max(counts, key=counts.__getitem__, default=None)


def compile_run(run: Run) -> Run:
    """Returns the run that compiled this run's program: a run beside it, or else itself."""
    if has_compiled(run):
        return run
    names = {span.compile_run for span in run.spans}
    folders = locating.runs_in(run.folder.resolve().parent, names)
    if len(folders) != 1:
        return run
    compiled = Run(folders[0], skip_kinds=OP_KINDS)
    # Where `trace` blocks share a folder, only the block that made the program counts.
    made_by = {span.compile_span_id for span in run.spans}
    files = [span.process for span in compiled.serialized if span.span_id in made_by]
    blocks = set(map(run_folder.block_of, files))
    if len(blocks) == 1 and (block := blocks.pop()):
        compiled = Run(folders[0], skip_kinds=OP_KINDS, block=block)
    return with_programs_made_by(compiled, made_by)


def _source(event: Fallback | OpTiming) -> Hashable:
    """Returns the method, module and model line that a fallback or a timing comes from."""
    return event.method, event.place.module, event.place.model_file, event.place.model_line


def timed_fallbacks(compiled: Run, ops: Sequence[OpTime]) -> FallbackGroup:
    """Returns all fallbacks of the run `compiled`, each with its part of the times in `ops`.

    Nodes are renamed on their way to the `.pte`, so a time is matched by op and model line.
    Fallbacks with the same op and line share their time evenly.
    """
    lowerings = {
        structure_of(span.fingerprint): (span.process, span.program)
        for span in compiled.serialized
        if span.fingerprint
    }
    times = Counter[Hashable]()
    for op in ops:
        timing = op.timing
        if timing.kind == "op":
            lowering = lowerings.get(structure_of(timing.fingerprint or ""))
            times[lowering, timing.edge_op, _source(timing)] += op.ns
    fallbacks = compiled.events(Fallback)
    keys = [
        ((fallback.process, fallback.program), fallback.place.op, _source(fallback))
        for fallback in fallbacks
    ]
    sharing = Counter(keys)
    return FallbackGroup(
        TimedFallback(fallback, times[key] / sharing[key] if key in times else None)
        for fallback, key in zip(fallbacks, keys, strict=True)
    )
