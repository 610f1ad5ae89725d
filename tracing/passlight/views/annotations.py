"""The view of a run by line of the model: time, backends, fallbacks, weights and error.

The figures come from the views behind `profile`, `why`, `size` and `numerics`. An op belongs to the
line that made it, and also counts towards each calling line in its `model_stack`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from passlight.events import Failure, Mismatch, Place, QuantizationSite
from passlight.graphs.places import Frame, frames_of
from passlight.store.runs import Run
from passlight.views.fallback_groups import FallbackGroup
from passlight.views.overview import Overview
from passlight.views.program_size import Size
from passlight.views.run_time import OpTime, RunTime
from passlight.views.saved_programs import program_or_run
from passlight.views.source_files import Function, SourceFile

PORTABLE = "portable"


@dataclass
class LineFacts:
    """What a run knows about one line of the model.

    The fields that begin with `own_` leave out the helpers and modules that the line calls.
    """

    frame: Frame
    line_from: str | None = None
    digests: set[str] = field(default_factory=set)
    """The digests of source files that the line's records hold."""
    ops: list[OpTime] = field(default_factory=list)
    own_ops: list[OpTime] = field(default_factory=list)
    bytes: int = 0
    own_bytes: int = 0
    runs_in: set[str] = field(default_factory=set)
    """The backends of its own ops, and `portable` for those outside any delegate."""
    fallbacks: FallbackGroup = field(default_factory=lambda: FallbackGroup(()))
    mismatches: list[Mismatch] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    sites: list[QuantizationSite] = field(default_factory=list)

    @property
    def ns(self) -> int:
        """The line's time over all calls, including what the line calls."""
        return sum(op.ns for op in self.ops)

    @property
    def own_ns(self) -> int:
        """The line's time over all calls, without what the line calls."""
        return sum(op.ns for op in self.own_ops)

    @property
    def faults(self) -> int:
        """The number of mismatches and failures at this line."""
        return len(self.mismatches) + len(self.failures)

    @property
    def is_own(self) -> bool:
        """Whether the line makes an op itself, and does not only call others."""
        return bool(self.runs_in or self.own_bytes or self.faults or self.sites)

    @property
    def sqnr_db(self) -> float | None:
        """The output's SQNR under the line's worst mismatch or quantization site."""
        figures = [mismatch.sqnr_db for mismatch in self.mismatches]
        figures += [site.output_sqnr_db or site.sqnr_db for site in self.sites]
        return min((figure for figure in figures if figure is not None), default=None)


@dataclass(frozen=True)
class AnnotatedFunction:
    """A function of the model, with the lines that the run has facts on, in file order."""

    path: str
    source: SourceFile
    function: Function
    lines: Sequence[LineFacts]

    @property
    def own_ns(self) -> int:
        """The time of the ops that the function makes itself."""
        return sum(line.own_ns for line in self.lines)

    @property
    def rank(self) -> tuple[int, ...]:
        """The key that sorts functions: by faults, then time, then fallbacks and weights."""
        return (
            sum(line.faults for line in self.lines),
            self.own_ns,
            sum(len(line.fallbacks) for line in self.lines),
            sum(line.own_bytes for line in self.lines),
            max(line.ns for line in self.lines),
        )


class _Lines:
    """Gathers facts by file and line."""

    def __init__(self) -> None:
        self.facts: dict[tuple[str, int | None], LineFacts] = {}

    def of(self, place: Place) -> list[LineFacts]:
        """Returns the facts of each line that calls the place, and last of the place's own line.

        The list is empty if the place has no line.
        """
        frames = frames_of(place)
        for frame in frames:
            facts = self.facts.setdefault((frame.file, frame.line), LineFacts(frame))
            facts.digests.update(place.source_digests or ())
            known = facts.frame
            facts.frame = frame._replace(
                function=known.function or frame.function, code=known.code or frame.code
            )
        innermost_first = dict.fromkeys((frame.file, frame.line) for frame in reversed(frames))
        return [self.facts[key] for key in reversed(innermost_first)]

    def add_time(self, op: OpTime) -> None:
        """Adds an op's time to its own line and to the lines that call it."""
        timing = op.timing
        lines = self.of(timing.place)
        if not lines:
            return
        for facts in lines:
            facts.ops.append(op)
        own_line = lines[-1]
        own_line.own_ops.append(op)
        if timing.kind == "op":
            own_line.runs_in.add(PORTABLE)
        else:
            own_line.runs_in.add(timing.backend or "delegate")

    def add_weight(self, place: Place, count: int) -> None:
        """Adds a weight's bytes to the line that reads it and to the lines that call that one."""
        for facts in (lines := self.of(place)):
            facts.bytes += count
        if lines:
            lines[-1].own_bytes += count

    def add_problems(self, overview: Overview) -> None:
        """Adds each fallback, mismatch, failure and quantization site to its own line."""
        for group in overview.answer.fallbacks.by_line():
            facts = self.own(group.first.place)
            facts.fallbacks = group
            facts.line_from = group.place.line_from
            facts.runs_in.add(PORTABLE)
        for mismatch in overview.accuracy.mismatches:
            self.own(mismatch.place).mismatches.append(mismatch)
        for failure in overview.failures:
            self.own(failure.first.place).failures.append(failure.first)
        for site in overview.accuracy.sites:
            self.own(site.place).sites.append(site)

    def own(self, place: Place) -> LineFacts:
        """Returns the facts of the place's own line, or a throwaway if the place has no line."""
        lines = self.of(place)
        if not lines:
            return LineFacts(Frame("", None, "", None))
        return lines[-1]


def _delegated_places(compiled: Run) -> Iterator[tuple[str, Place]]:
    """Yields the backend and place of each node inside a delegate, from the source maps."""
    for fingerprint in {span.fingerprint for span in compiled.serialized}:
        if (source_map := compiled.source_map(fingerprint)) is None:
            continue
        for method, sources in source_map.methods.items():
            if compiled.method in (None, method):
                yield from (
                    (source.name, node.place) for source in sources for node in source.nodes
                )


def _gathered(overview: Overview, size: Size) -> list[LineFacts]:
    """Puts each time, weight, fallback and error of the run on its model line."""
    lines = _Lines()
    for op in overview.time.ops:
        lines.add_time(op)
    for part in size.weights:
        lines.add_weight(part.place, part.bytes)
    for backend, place in _delegated_places(overview.compiled):
        lines.own(place).runs_in.add(backend)
    lines.add_problems(overview)
    for facts in lines.facts.values():
        if facts.own_ops:
            slowest = max(facts.own_ops, key=lambda op: op.ns)
            facts.line_from = slowest.timing.place.line_from
    return list(lines.facts.values())


def _functions(path: str, lines: list[LineFacts]) -> list[AnnotatedFunction]:
    """Reads one source file, and groups its annotated lines by function."""
    digests = {digest for line in lines for digest in line.digests}
    source = SourceFile.read(path, (line.frame for line in lines), digests)
    grouped = defaultdict(list)
    for facts in sorted(lines, key=lambda line: line.frame.line or 0):
        grouped[source.function_at(facts.frame)].append(facts)
    return [AnnotatedFunction(path, source, function, own) for function, own in grouped.items()]


@dataclass(frozen=True)
class Annotations:
    """The model's functions with the run's facts on their lines, the costliest first."""

    overview: Overview
    size: Size
    functions: Sequence[AnnotatedFunction]

    @classmethod
    def of(cls, overview: Overview) -> "Annotations":
        """Builds the view. It reads each model file that is still as the run saw it."""
        size = Size.of(program_or_run(overview.compiled))
        by_file = defaultdict(list)
        for facts in _gathered(overview, size):
            by_file[facts.frame.file].append(facts)
        functions = [
            function for path, lines in by_file.items() for function in _functions(path, lines)
        ]
        return cls(
            overview, size, sorted(functions, key=lambda function: function.rank, reverse=True)
        )

    @property
    def time(self) -> RunTime:
        """The run's times, which the figures of the lines are part of."""
        return self.overview.time

    def share(self, ns: int) -> float:
        """Returns `ns` as a fraction of the time of all ops."""
        if not self.time.op_ns:
            return 0.0
        return ns / self.time.op_ns
