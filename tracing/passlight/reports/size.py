"""Where a program's bytes go."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import codec
from passlight.reports import coverage
from passlight.reports.coverage import Missing
from passlight.reports.tables import Row, Table
from passlight.store import layout, sourcemap
from passlight.store.parts import FilePart
from passlight.store.runs import Run

_COLUMNS = [
    "bytes",
    "share",
    "kind",
    "name",
    "dtype",
    "sizes",
    "module",
    "model_file",
    "model_line",
]
_COLUMNS += ["method", "backend", "delegate_index", "duplicate_of", "name_from", "key"]
_GROUPINGS = {
    "kind": ("kind",),
    "dtype": ("kind", "dtype"),
    "parameter": ("kind", "name"),
    "module": ("kind", "module"),
    "line": ("kind", "model_file", "model_line"),
    "delegate": ("method", "backend", "delegate_index"),
    "backend": ("backend",),
    "method": ("method",),
}
_CELLS: dict[str, Callable[[Row], str]] = {
    "name": lambda row: row.get("name") or text.shorten(row.get("key") or "", 20),
    "backend": lambda row: row.get("backend") or "",
}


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
        spans = [s for s in run.spans if s.name == "serialize" and s.fingerprint and not s.internal]
        chosen = [span for span in spans if program in (None, span.program)]
        if spans and not chosen:
            raise InputError(f"this run serialized no program {program}")
        if not chosen:
            return cls((), coverage.from_compiling(run, "sizes", "ops", "serializing a program"))
        path = f"{layout.MAPS}/{chosen[-1].fingerprint}.json"
        parts = sourcemap.load(run.file(path)).parts if (run.folder / path).exists() else ()
        if parts:
            return cls(parts, programs=len(spans))
        if not run.recorded("ops"):
            return cls((), coverage.not_recorded("sizes", "ops"))
        return cls((), Missing("Not recorded", "what fills the file. Name the .pte itself"))

    @property
    def total(self) -> int:
        """The file's size."""
        return sum(each.bytes for each in self.parts)

    @property
    def duplicated(self) -> int:
        """The bytes that storing each weight once would save."""
        return sum(each.bytes for each in self.parts if each.duplicate_of)

    @property
    def headline(self) -> str:
        """The size, and the largest kinds of content."""
        kinds = Counter[str]()
        for part in self.parts:
            plural = (
                "weights"
                if part.kind == "weight"
                else "delegates"
                if part.kind == "delegate"
                else part.kind
            )
            kinds[f"{part.dtype} {plural}" if part.dtype and part.kind == "weight" else plural] += (
                part.bytes
            )
        largest = ", ".join(f"{text.size(count)} of {kind}" for kind, count in kinds.most_common(4))
        return f"{text.size(self.total)}: {largest}."


def _keys(by: str) -> list[str]:
    words = [word.strip().lower() for word in by.split(",")]
    for word in words:
        if word not in _GROUPINGS:
            raise InputError(
                f"--by: unknown word {word!r}; did you mean {nearest(word, _GROUPINGS)!r}?"
            )
    return list(dict.fromkeys(key for word in words for key in _GROUPINGS[word]))


def _grouped(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(key) for key in keys)].append(row)
    return [
        {key: group[0].get(key) for key in keys} | {"bytes": sum(row["bytes"] for row in group)}
        for group in groups.values()
    ]


def size_table(size: Size, by: str | None = None) -> Table:
    """A row for each part, or for each group of `--by`, the largest first."""
    rows = list(map(codec.fields_of, size.parts))
    shown = ["kind", "name", "dtype", "sizes", "backend", "line", "duplicate_of"]
    if by is not None:
        rows = _grouped(rows, keys := _keys(by))
        shown = ["line" if key == "model_file" else key for key in keys if key != "model_line"]
    if size.missing:
        return Table(_COLUMNS, [], missing=size.missing)
    rows = [row | {"share": row["bytes"] / size.total} for row in rows]
    lead, notes = [size.headline], []
    if size.duplicated:
        lead.append(f"{text.size(size.duplicated)} of that are copies of other weights.")
    weights = [each for each in size.parts if each.kind == "weight"]
    if weights and not any(each.name for each in weights):
        notes.append(
            "Weights have no names: that needs the source map of a traced compile (--map)."
        )
    if any(each.name_from for each in weights):
        notes.append(
            "A weight that was quantized or fused is named after the module that reads it."
        )
    if size.programs > 1:
        notes.append(f"The run made {size.programs} programs; --program picks one.")
    rows.sort(key=lambda row: -row["bytes"])
    return Table(_COLUMNS, rows, ["bytes", "share", *shown], lead, notes, _CELLS)


def grown_weights(old: Size, new: Size) -> list[tuple[str, int, int, FilePart]]:
    """Each weight whose bytes differ, with both figures. Nameless ones go by dtype and shape."""
    are_named = all(
        any(part.name for part in each.parts if part.kind == "weight") for each in (old, new)
    )
    totals, examples = (Counter[str](), Counter[str]()), {}
    for total, size in zip(totals, (old, new), strict=True):
        for part in (each for each in size.parts if each.kind == "weight"):
            shape = f"{part.dtype or 'bytes'}{list(part.sizes or ())}"
            total[name := part.name if are_named and part.name else shape] += part.bytes
            examples[name] = part
    changed = [
        (n, totals[0][n], totals[1][n], p)
        for n, p in examples.items()
        if totals[0][n] != totals[1][n]
    ]
    return sorted(changed, key=lambda each: each[1] - each[2])
