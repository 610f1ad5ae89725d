"""The view of where a program's bytes go."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from passlight import text
from passlight.events import Span
from passlight.store.parts import FilePart
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.coverage import Missing


def _content(part: FilePart) -> str:
    """Names the kind of content that the headline counts a part under."""
    if part.kind == "weight":
        return f"{part.dtype} weights" if part.dtype else "weights"
    if part.kind == "delegate":
        return "delegates"
    return part.kind


def _omits_data_files(run: Run, span: Span) -> bool:
    """Whether a program has `.ptd` files that its run, being an older one, did not measure."""
    if span.data_bytes is not None:
        return False
    source_map = run.source_map(span.fingerprint)
    return source_map is not None and any(needs.data_files for needs in source_map.demands.values())


def shipped_size(run: Run, span: Span) -> int | None:
    """Returns the bytes of a serialized program with its `.ptd` files, or None if not known."""
    if not span.size_bytes or _omits_data_files(run, span):
        return None
    return span.size_bytes + (span.data_bytes or 0)


@dataclass(frozen=True)
class Size:
    """The parts of one program and of its `.ptd` files, or why they are not known."""

    parts: Sequence[FilePart]
    missing: Missing | None = None
    programs: int = 1
    """How many programs the run serialized."""

    @classmethod
    def of(cls, run: Run) -> "Size":
        """Builds the view for the run's last program."""
        spans = run.serialized
        if not spans:
            return cls((), coverage.from_compiling(run, "sizes", "ops", "serializing a program"))
        if _omits_data_files(run, spans[-1]):
            return cls((), Missing("Not recorded", "the .ptd files' size. Name the .pte itself"))
        source_map = run.source_map(spans[-1].fingerprint)
        if source_map is not None and source_map.parts:
            return cls(source_map.parts, programs=len(spans))
        if not run.recorded("ops"):
            return cls((), coverage.not_recorded("sizes", "ops"))
        return cls((), Missing("Not recorded", "what fills the file. Name the .pte itself"))

    @functools.cached_property
    def total(self) -> int:
        """The size of the program and its `.ptd` files together."""
        return sum(part.bytes for part in self.parts)

    @property
    def weights(self) -> list[FilePart]:
        """The parts that are weights."""
        return [part for part in self.parts if part.kind == "weight"]

    @property
    def duplicated(self) -> int:
        """The bytes that storing each weight once would save."""
        return sum(part.bytes for part in self.parts if part.duplicate_of)

    @property
    def headline(self) -> str:
        """A sentence with the file's size and its largest kinds of content."""
        kinds = Counter[str]()
        for part in self.parts:
            kinds[_content(part)] += part.bytes
        largest = ", ".join(f"{text.size(count)} of {kind}" for kind, count in kinds.most_common(4))
        total = text.size(self.total)
        if apart := sum(part.bytes for part in self.parts if part.file):
            total += f" ({text.size(self.total - apart)} of .pte, {text.size(apart)} of .ptd)"
        return f"{total}: {largest}."


class WeightChange(NamedTuple):
    """A weight's bytes in an old and a new program. `part` says where in the model it is."""

    name: str
    old: int
    new: int
    part: FilePart


def _has_names(size: Size) -> bool:
    return any(part.name for part in size.weights)


def grown_weights(old: Size, new: Size) -> list[WeightChange]:
    """Lists the weights whose size differs, the most grown first.

    If either program has no weight names, the weights are matched by dtype and shape.
    """
    are_named = _has_names(old) and _has_names(new)
    before = Counter[str]()
    after = Counter[str]()
    examples = {}
    for totals, size in ((before, old), (after, new)):
        for part in size.weights:
            shape = f"{part.dtype or 'bytes'}{list(part.sizes or ())}"
            name = part.name if are_named and part.name else shape
            totals[name] += part.bytes
            examples[name] = part
    changes = (
        WeightChange(name, before[name], after[name], part) for name, part in examples.items()
    )
    return sorted(
        (change for change in changes if change.old != change.new),
        key=lambda change: change.old - change.new,
    )
