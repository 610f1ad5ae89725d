"""What a run knows of each line of the model: time, backends, fallbacks, weights and error.

The figures are those of the views behind `profile`, `why`, `size` and `numerics`, by line.
An op counts as its own line's, and is included in that of each line in its `model_stack`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from passlight.events import Failure, Mismatch, Place, QuantizationSite
from passlight.graphs.places import Frame, frames_of
from passlight.store.runs import Run
from passlight.views.fallback_groups import FallbackGroup
from passlight.views.program_size import Size
from passlight.views.run_findings import Findings
from passlight.views.run_time import OpTime, RunTime
from passlight.views.source_files import Function, SourceFile
from passlight_exporters.lines import parse_time

PORTABLE = "portable"


@dataclass
class LineFacts:
    """One line of the model. `own_…` leaves out the helpers and modules that the line calls."""

    frame: Frame
    line_from: str | None = None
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
        """Its time over all calls."""
        return sum(each.ns for each in self.ops)

    @property
    def own_ns(self) -> int:
        """The same without what it calls."""
        return sum(each.ns for each in self.own_ops)

    @property
    def faults(self) -> int:
        """How many mismatches and failures it has."""
        return len(self.mismatches) + len(self.failures)

    @property
    def is_own(self) -> bool:
        """Whether the line makes an op itself, and does not only call others."""
        return bool(self.runs_in or self.own_bytes or self.faults or self.sites)

    @property
    def sqnr_db(self) -> float | None:
        """How close the output stays under its worst mismatch or quantization site."""
        figures = [each.sqnr_db for each in self.mismatches]
        figures += [each.output_sqnr_db or each.sqnr_db for each in self.sites]
        return min((each for each in figures if each is not None), default=None)


@dataclass(frozen=True)
class AnnotatedFunction:
    """The lines of one function that the run knows something of, in the order of the file."""

    path: str
    source: SourceFile
    function: Function
    lines: Sequence[LineFacts]

    @property
    def own_ns(self) -> int:
        """The time of the ops that it makes itself."""
        return sum(each.own_ns for each in self.lines)

    @property
    def rank(self) -> tuple[int, ...]:
        """Faults come first, then time. Fallbacks and weights decide in an untimed run."""
        return (
            sum(each.faults for each in self.lines),
            self.own_ns,
            sum(len(each.fallbacks) for each in self.lines),
            sum(each.own_bytes for each in self.lines),
            max(each.ns for each in self.lines),
        )


class _Lines:
    """Gathers facts by file and line."""

    def __init__(self) -> None:
        self.facts: dict[tuple[str, int | None], LineFacts] = {}

    def of(self, place: Place) -> list[LineFacts]:
        """The place's callers, each once, and last its own line. Empty if it has no line."""
        frames = frames_of(place)
        for frame in frames:
            facts = self.facts.setdefault((frame.file, frame.line), LineFacts(frame))
            known = facts.frame
            facts.frame = frame._replace(
                function=known.function or frame.function, code=known.code or frame.code
            )
        innermost_first = dict.fromkeys((each.file, each.line) for each in reversed(frames))
        return [self.facts[key] for key in reversed(innermost_first)]

    def add_time(self, op: OpTime) -> None:
        timing = op.timing
        for facts in (lines := self.of(timing.place)):
            facts.ops.append(op)
        if lines:
            lines[-1].own_ops.append(op)
            lines[-1].runs_in.add(PORTABLE if timing.kind == "op" else timing.backend or "delegate")

    def add_weight(self, place: Place, count: int) -> None:
        for facts in (lines := self.of(place)):
            facts.bytes += count
        if lines:
            lines[-1].own_bytes += count

    def own(self, place: Place) -> LineFacts:
        """The place's own line. Facts of a place without one go to a line that nothing shows."""
        lines = self.of(place)
        return lines[-1] if lines else LineFacts(Frame("", None, "", None))


def _delegated_places(compiled: Run) -> Iterator[tuple[str, Place]]:
    """Each node inside a delegate, with its backend. Only the source maps know them all."""
    for fingerprint in {span.fingerprint for span in compiled.serialized}:
        if (source_map := compiled.source_map(fingerprint)) is None:
            continue
        for method, sources in source_map.methods.items():
            if compiled.method in (None, method):
                yield from ((each.name, node.place) for each in sources for node in each.nodes)


def _gathered(found: Findings, size: Size) -> list[LineFacts]:
    lines = _Lines()
    for op in found.time.ops:
        lines.add_time(op)
    for part in size.weights:
        lines.add_weight(part.place, part.bytes)
    for backend, place in _delegated_places(found.compiled):
        lines.own(place).runs_in.add(backend)
    for group in found.answer.fallbacks.by_line():
        facts = lines.own(group.first.place)
        facts.fallbacks, facts.line_from = group, group.place.line_from
        facts.runs_in.add(PORTABLE)
    for mismatch in found.accuracy.mismatches:
        lines.own(mismatch.place).mismatches.append(mismatch)
    for failure in found.failures:
        lines.own(failure.first.place).failures.append(failure.first)
    for site in found.accuracy.sites:
        lines.own(site.place).sites.append(site)
    for facts in lines.facts.values():
        if facts.own_ops:
            facts.line_from = max(facts.own_ops, key=lambda op: op.ns).timing.place.line_from
    return list(lines.facts.values())


def _functions(path: str, lines: list[LineFacts], recorded_at: float) -> list[AnnotatedFunction]:
    source = SourceFile.read(path, (each.frame for each in lines), recorded_at)
    grouped = defaultdict(list)
    for facts in sorted(lines, key=lambda each: each.frame.line or 0):
        grouped[source.function_at(facts.frame)].append(facts)
    return [AnnotatedFunction(path, source, function, own) for function, own in grouped.items()]


@dataclass(frozen=True)
class Annotations:
    """The functions of the model, the hottest first."""

    found: Findings
    size: Size
    functions: Sequence[AnnotatedFunction]

    @classmethod
    def of(cls, found: Findings) -> "Annotations":
        """Reads the model's files, where they are still what the run saw."""
        size, by_file = Size.of(found.compiled), defaultdict(list)
        for facts in _gathered(found, size):
            by_file[facts.frame.file].append(facts)
        recorded_at = parse_time(found.compiled.last_time) / 1e9
        functions = [
            each for path, lines in by_file.items() for each in _functions(path, lines, recorded_at)
        ]
        return cls(found, size, sorted(functions, key=lambda each: each.rank, reverse=True))

    @property
    def time(self) -> RunTime:
        """The calls that the times are of."""
        return self.found.time

    def share(self, ns: int) -> float:
        """The fraction of run time that this is."""
        return ns / total if (total := self.time.op_ns) else 0.0
