"""A run's fallbacks, with the run time of each, grouped and ranked."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from passlight.reports.profile import own_ns
from passlight.store import runs, sourcemap
from passlight.store.runs import Record, Run

_SOURCE = ("method", "module", "model_file", "model_line")


@dataclass(frozen=True)
class Group:
    records: list[Record]

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def total_ns(self) -> int | None:
        times = [record["total_ns"] for record in self.records if "total_ns" in record]
        return round(sum(times)) if times else None

    @property
    def ops(self) -> dict[str, int]:
        return dict(Counter(record["op"] for record in self.records).most_common())

    def commonest(self, key: str) -> Any:
        values = Counter(record[key] for record in self.records if record.get(key) is not None)
        return values.most_common(1)[0][0] if values else None

    def partitions(self, key: str) -> int | None:
        """Each record has its whole group's figure, and each method has its own."""
        known = {runs.method_key(r): r[key] for r in self.records if r.get(key) is not None}
        return sum(known.values()) if known else None

    def row(self) -> dict[str, Any]:
        keys = ("origin", "cause", "backend", "op", "reason", "hint", "model_code")
        modules = {record.get("module") for record in self.records}
        return {
            "event": "op.fallback",
            **{key: self.commonest(key) for key in (*keys, "model_file", "model_line")},
            "module": modules.pop() if len(modules) == 1 else None,
            "count": len(self.records),
            "ops": self.ops,
            "extra_partitions": self.partitions("extra_partitions"),
            "total_ns": self.total_ns,
        }


def grouped(records: Iterable[Record], *keys: str) -> list[Group]:
    """The slowest first where times are known, and otherwise the largest."""
    groups = defaultdict(list)
    for record in records:
        groups[tuple(map(record.get, keys))].append(record)
    return sorted(map(Group, groups.values()), key=lambda g: (-(g.total_ns or 0), -len(g.records)))


def compile_run(run: Run) -> Run:
    """The run itself, or if it only executed a program, the neighbouring run that compiled it."""
    if any(span["kind"] in ("stage", "partition") for span in run.spans):
        return run
    names = {span.get("compile_run") for span in run.spans}
    folders = [folder for folder in run.folder.resolve().parent.iterdir() if folder.name in names]
    found = [folder for folder in folders if runs.event_files(folder)]
    return Run(found[0], skip_kinds=("op", "kernel", "delegate")) if len(found) == 1 else run


def timed_fallbacks(compiled: Run, timings: Sequence[Record]) -> list[Record]:
    """Nodes are renamed on their way to the `.pte`, so a time is found by op and source, and is
    shared evenly among fallbacks that have the same."""
    lowerings = {
        sourcemap.structure_of(span["fingerprint"]): (span["process"], span.get("program"))
        for span in compiled.spans
        if span["name"] == "serialize" and "fingerprint" in span
    }
    times = Counter[Any]()
    for timing in (each for each in timings if each["kind"] == "op"):
        lowering = lowerings.get(sourcemap.structure_of(timing.get("fingerprint", "")))
        times[lowering, timing.get("edge_op"), *map(timing.get, _SOURCE)] += own_ns(timing)
    records = compiled.events("op.fallback")
    keys = [((r["process"], r.get("program")), r["op"], *map(r.get, _SOURCE)) for r in records]
    sharing = Counter(keys)
    return [
        record | {"total_ns": times[key] / sharing[key]} if key in times else record
        for record, key in zip(records, keys, strict=True)
    ]


def fallbacks_table_rows(records: Iterable[Record]) -> list[dict[str, Any]]:
    return [
        group.row() for group in grouped(records, "origin", "cause", "model_file", "model_line")
    ]
