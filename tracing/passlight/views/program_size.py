"""Where a program's bytes go."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from passlight import text
from passlight.errors import InputError
from passlight.store.parts import FilePart
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.coverage import Missing


def _content(part: FilePart) -> str:
    """What the headline counts a part under."""
    if part.kind == "weight":
        return f"{part.dtype} weights" if part.dtype else "weights"
    return "delegates" if part.kind == "delegate" else part.kind


@dataclass(frozen=True)
class Size:
    """The parts of one program's file, or why they are not known."""

    parts: Sequence[FilePart]
    missing: Missing | None = None
    programs: int = 1
    """How many programs the run serialized."""

    @classmethod
    def of(cls, run: Run, program: int | None = None) -> "Size":
        """For that lowering, or else for the last program that the run serialized."""
        spans = run.serialized
        chosen = [span for span in spans if program in (None, span.program)]
        if spans and not chosen:
            raise InputError(f"this run serialized no program {program}")
        if not chosen:
            return cls((), coverage.from_compiling(run, "sizes", "ops", "serializing a program"))
        source_map = run.source_map(chosen[-1].fingerprint)
        if source_map is not None and source_map.parts:
            return cls(source_map.parts, programs=len(spans))
        if not run.recorded("ops"):
            return cls((), coverage.not_recorded("sizes", "ops"))
        return cls((), Missing("Not recorded", "what fills the file. Name the .pte itself"))

    @functools.cached_property
    def total(self) -> int:
        """The file's size."""
        return sum(each.bytes for each in self.parts)

    @property
    def weights(self) -> list[FilePart]:
        """The parts that are weights."""
        return [each for each in self.parts if each.kind == "weight"]

    @property
    def duplicated(self) -> int:
        """The bytes that storing each weight once would save."""
        return sum(each.bytes for each in self.parts if each.duplicate_of)

    @property
    def headline(self) -> str:
        """The size, and the largest kinds of content."""
        kinds = Counter[str]()
        for part in self.parts:
            kinds[_content(part)] += part.bytes
        largest = ", ".join(f"{text.size(count)} of {kind}" for kind, count in kinds.most_common(4))
        return f"{text.size(self.total)}: {largest}."


class WeightChange(NamedTuple):
    """A weight's bytes in two programs, and one of its parts, for its place."""

    name: str
    old: int
    new: int
    part: FilePart


def grown_weights(old: Size, new: Size) -> list[WeightChange]:
    """Each weight whose bytes differ, by growth. Nameless ones go by dtype and shape."""
    are_named = all(any(part.name for part in each.weights) for each in (old, new))
    before, after, examples = Counter[str](), Counter[str](), {}
    for totals, size in ((before, old), (after, new)):
        for part in size.weights:
            shape = f"{part.dtype or 'bytes'}{list(part.sizes or ())}"
            name = part.name if are_named and part.name else shape
            totals[name] += part.bytes
            examples[name] = part
    found = (WeightChange(name, before[name], after[name], part) for name, part in examples.items())
    return sorted((each for each in found if each.old != each.new), key=lambda c: c.old - c.new)
