"""Run time by op, line or module, with nothing counted twice."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import Durations, OpTiming
from passlight.profiling.statistics import percentiles
from passlight.reports.tables import Row, Table, how_to_record

_WORKGROUPS = ("global_workgroup", "local_workgroup")
_LINE = ("model_file", "model_line")
_GROUPINGS = {
    "op": ("name", "kind", "op", *_WORKGROUPS),
    "line": _LINE,
    "module": ("module",),
    "instruction": (
        *("name", "kind", "op", "method", "instruction", "position", "detail", *_WORKGROUPS),
        *(*_LINE, "module"),
    ),
}
_OPTIONAL = (*_WORKGROUPS, "detail")
_FIGURES = ("calls", "total_ns", "share", "p50_ns", "p90_ns", "p99_ns", "max_ns")
_COLUMN_VALUES: dict[str, Callable[[OpTiming], Hashable]] = {
    # A backend may number its kernels of one kind: "Add (ND) #3".
    "name": lambda timing: re.sub(r" #\d+$", "", timing.name),
    "kind": lambda timing: timing.kind,
    "op": lambda timing: timing.place.op,
    "method": lambda timing: timing.method,
    "instruction": lambda timing: timing.instruction,
    "position": lambda timing: timing.position,
    "detail": lambda timing: timing.detail,
    "global_workgroup": lambda timing: timing.global_workgroup,
    "local_workgroup": lambda timing: timing.local_workgroup,
    "model_file": lambda timing: timing.place.model_file,
    "model_line": lambda timing: timing.place.model_line,
    "module": lambda timing: timing.place.module,
}
_CELLS: dict[str, Callable[[Row], str]] = {
    "line": lambda row: text.place(row) or "(no model line)",
    "module": lambda row: row.get("module") or "(root, or unknown)",
    "op": lambda row: "" if row.get("op") == row.get("name") else row.get("op") or "",
    "model_code": lambda row: text.shorten(row.get("model_code") or "", 50),
}


def own_ns(timing: OpTiming) -> int:
    """The time of all calls. A delegate's leaves out its kernels, which have their own timings."""
    return timing.total_ns if timing.self_ns is None else timing.self_ns


def merged_durations(timings: Iterable[Durations]) -> Counter[int]:
    """How often each duration occurred, in all of these timings together."""
    durations = Counter[int]()
    for timing in timings:
        durations.update(timing.durations)
    return durations


def _figures(timings: list[OpTiming], run_ns: int) -> Row:
    total = sum(map(own_ns, timings))
    row: Row = {"calls": sum(each.calls for each in timings), "total_ns": total}
    # Only the sum of a delegate's own time is known, not how it spreads over calls.
    if all(own_ns(each) == each.total_ns for each in timings):
        row |= percentiles(merged_durations(timings), max(each.max_ns for each in timings))
    return row | {"share": total / run_ns if run_ns else 0.0}


def _keys(by: str) -> list[str]:
    words = [word.strip().lower() for word in by.split(",")]
    for word in words:
        if word not in _GROUPINGS:
            raise InputError(
                f"--by: unknown word {word!r}; did you mean {nearest(word, _GROUPINGS)!r}?"
            )
    return list(dict.fromkeys(key for word in words for key in _GROUPINGS[word]))


def delegated_share(timings: Sequence[OpTiming]) -> float | None:
    """The fraction of op time that delegates took, or None if nothing was timed."""
    run_ns = sum(map(own_ns, timings))
    return sum(own_ns(each) for each in timings if each.kind != "op") / run_ns if run_ns else None


def _rows(timings: Sequence[OpTiming], keys: list[str]) -> list[Row]:
    groups = defaultdict(list)
    for timing in timings:
        groups[tuple(_COLUMN_VALUES[key](timing) for key in keys)].append(timing)
    run_ns, rows = sum(map(own_ns, timings)), []
    for values, group in groups.items():
        row = dict(zip(keys, values, strict=True)) | _figures(group, run_ns)
        if "name" not in keys:
            heaviest = max(group, key=own_ns)
            row["op"] = heaviest.place.op or _COLUMN_VALUES["name"](heaviest)
            row["model_code"] = heaviest.place.model_code if "model_line" in keys else None
        rows.append(row)
    return sorted(rows, key=lambda row: -row["total_ns"])


def profile_table(timings: Sequence[OpTiming], by: str = "op") -> Table:
    """The timings grouped by the words of `--by`, the slowest group first.

    A row for a line or a module has no name of its own, so it shows its heaviest op or its code.
    """
    keys = [k for k in _keys(by) if k not in _OPTIONAL or any(map(_COLUMN_VALUES[k], timings))]
    rows = _rows(timings, keys)
    notes = [] if timings else [how_to_record("op timings", "runtime")]
    if any(row.get("kind") == "delegate" for row in rows):
        notes.append("A delegate's row is its time outside its own kernels.")
    shown = ["line" if key == "model_file" else key for key in keys if key != "model_line"]
    if "name" in keys:
        return Table([*keys, *_FIGURES], rows, [*shown, *_FIGURES], (), notes, _CELLS)
    if timings and not any(each.place.model_line or each.place.module for each in timings):
        notes.append("No model lines: that needs the source map of a traced compile (--map).")
    extra = ["op", "model_code"] if "model_line" in keys else ["op"]
    shown += [*_FIGURES[:4], extra[-1]]
    return Table([*keys, *_FIGURES, *extra], rows, shown, (), notes, _CELLS)
