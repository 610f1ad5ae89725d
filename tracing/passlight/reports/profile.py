"""Run time by op, line or module, with nothing counted twice."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from passlight import schema, text
from passlight.errors import InputError, nearest
from passlight.profiling.layout import kernel_fields
from passlight.profiling.statistics import percentiles
from passlight.readers.shaders import Shader
from passlight.reports.tables import Table, how_to_record
from passlight.store import sourcemap
from passlight.store.runs import Record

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


def own_ns(timing: Record) -> int:
    """A delegate's own time leaves out its kernels, which have records of their own."""
    return int(timing["total_ns" if timing.get("self_ns") is None else "self_ns"])


def merged_durations(timings: Sequence[Record]) -> Counter[int]:
    durations = Counter[int]()
    for timing in timings:
        durations.update({int(ns): count for ns, count in (timing.get("durations") or {}).items()})
    return durations


def _row(timings: list[Record], everything: int) -> dict[str, Any]:
    total = sum(map(own_ns, timings))
    row = {"calls": sum(each["calls"] for each in timings), "total_ns": total}
    # Only the sum of a delegate's own time is known, not how it spreads over calls.
    if all(own_ns(each) == each["total_ns"] for each in timings):
        row |= percentiles(merged_durations(timings), max(each["max_ns"] for each in timings))
    return row | {"share": total / everything if everything else 0.0}


def _value(timing: Record, key: str) -> Any:
    # XNNPACK numbers its kernels of one kind: "Add (ND) #3".
    return re.sub(r" #\d+$", "", timing[key]) if key == "name" else timing.get(key)


def _keys(by: str) -> list[str]:
    words = [word.strip().lower() for word in by.split(",")]
    for word in words:
        if word not in _GROUPINGS:
            raise InputError(
                f"--by: unknown word {word!r}; did you mean {nearest(word, _GROUPINGS)!r}?"
            )
    return list(dict.fromkeys(key for word in words for key in _GROUPINGS[word]))


def delegated_share(timings: Sequence[Record]) -> float | None:
    everything = sum(map(own_ns, timings))
    return sum(own_ns(t) for t in timings if t["kind"] != "op") / everything if everything else None


def profile_table(timings: Sequence[Record], by: str = "op") -> Table:
    keys = [k for k in _keys(by) if k not in _OPTIONAL or any(t.get(k) for t in timings)]
    groups = defaultdict(list)
    for timing in timings:
        groups[tuple(_value(timing, key) for key in keys)].append(timing)
    everything = sum(map(own_ns, timings))
    rows = []
    for values, group in groups.items():
        row = dict(zip(keys, values, strict=True)) | _row(group, everything)
        if "name" not in keys:
            heaviest = max(group, key=own_ns)
            row["op"] = heaviest.get("op") or _value(heaviest, "name")
            row["model_code"] = heaviest.get("model_code") if "model_line" in keys else None
        rows.append(row)
    rows.sort(key=lambda row: -row["total_ns"])

    notes = [] if timings else [how_to_record("op timings", "runtime")]
    if any(row.get("kind") == "delegate" for row in rows):
        notes.append("A delegate's row is its time outside its own kernels.")
    if (
        timings
        and "name" not in keys
        and not any(t.get("model_line") or t.get("module") for t in timings)
    ):
        notes.append("No model lines: that needs the source map of a traced compile (--map).")
    extra = ["op", *["model_code"] * ("model_line" in keys)] if "name" not in keys else []
    shown = ["line" if key == "model_file" else key for key in keys if key != "model_line"]
    cells = {
        "line": lambda row: text.place(row) or "(no model line)",
        "module": lambda row: row.get("module") or "(root, or unknown)",
        "op": lambda row: "" if row.get("op") == row.get("name") else row.get("op") or "",
        "model_code": lambda row: text.shorten(row.get("model_code") or "", 50),
    }
    figures = _FIGURES if "name" in keys else _FIGURES[:4]
    return Table(
        [*keys, *_FIGURES, *extra], rows, [*shown, *figures, *extra[-1:]], (), notes, cells
    )


def with_map(timings: Sequence[Record], source_map: sourcemap.SourceMap) -> list[Record]:
    """The timings of the map's program, with the ops and model lines that it gives them."""
    structure = sourcemap.structure_of(source_map.fingerprint)
    calls = defaultdict(list)
    result = [dict(timing) for timing in timings]
    for timing in result:
        if sourcemap.structure_of(timing.get("fingerprint", "")) == structure:
            calls[
                timing["process"], timing.get("method", ""), timing.get("instruction", -1)
            ].append(timing)
    if not calls:
        raise InputError("the source map is of a program that this run did not execute")
    for (_, method, instruction), group in calls.items():
        steps = source_map.methods.get(method, [])
        step = steps[instruction] if 0 <= instruction < len(steps) else None
        kernels = sorted(
            (t for t in group if t["kind"] == "kernel"), key=lambda t: t.get("position", 0)
        )
        is_vulkan = step is not None and step.name == "VulkanBackend"
        names = [Shader(t["name"], t.get("op")) if is_vulkan else t["name"] for t in kernels]
        found = list(zip(kernels, kernel_fields(step, names), strict=True))
        found += [(t, step.fields) for t in group if t["kind"] != "kernel" and step]
        for timing, fields in found:
            if fields:
                timing.update(dict.fromkeys(schema.PLACE) | fields)
    return result
