"""Run time by op, line, module or input shape, with nothing counted twice."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from passlight import text
from passlight.events import Durations, OpTiming
from passlight.reports import coverage
from passlight.reports.blocks import caller_notes
from passlight.reports.runtime import OpTime, RunTime, merged
from passlight.reports.tables import Row, Table, grouping_keys
from passlight.store.runs import Run

_WORKGROUPS = ("global_workgroup", "local_workgroup")
_LINE = ("model_file", "model_line")
_GROUPINGS = {
    "op": ("name", "kind", "op", *_WORKGROUPS),
    "line": _LINE,
    "module": ("module",),
    "shape": ("method", "shape"),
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
    "line": lambda row: text.qualified_place(row) or "(no model line)",
    "module": lambda row: row.get("module") or "(root, or unknown)",
    "op": lambda row: "" if row.get("op") == row.get("name") else row.get("op") or "",
    "model_code": lambda row: text.shorten(row.get("model_code") or "", 50),
}


def _value(op: OpTime, key: str) -> Hashable:
    return op.shape if key == "shape" else _COLUMN_VALUES[key](op.timing)


def _spread(figures: Durations) -> Row:
    return {name: getattr(figures, name) for name in _FIGURES if name != "share"}


def _figures(ops: list[OpTime], time: RunTime, run_ns: int) -> Row:
    total, row = sum(each.ns for each in ops), Row()
    # Of a delegate's own time, and of an op's time at one shape, only the sum is known.
    if all(each.ns == each.timing.total_ns for each in ops):
        row = _spread(merged([each.timing for each in ops]))
    elif not any(each.shape and each.timing.shape_ns for each in ops):
        row = {"calls": sum(each.timing.calls for each in ops)}
    return row | {
        "total_ns": total,
        "share": total / run_ns if run_ns else 0.0,
        "per_call_ns": time.per_call_ns(ops),
    }


def _rows(time: RunTime, keys: list[str]) -> list[Row]:
    groups = defaultdict(list)
    for op in time.ops:
        groups[tuple(_value(op, key) for key in keys)].append(op)
    run_ns, rows = time.op_ns, []
    for values, group in groups.items():
        row = dict(zip(keys, values, strict=True)) | _figures(group, time, run_ns)
        heaviest = max(group, key=lambda each: each.ns).timing
        if "model_line" in keys:
            row["line_from"] = heaviest.place.line_from
        if "name" not in keys:
            row["op"] = heaviest.place.op or _COLUMN_VALUES["name"](heaviest)
            row["model_code"] = heaviest.place.model_code if "model_line" in keys else None
        rows.append(row)
    return sorted(rows, key=lambda row: -row["total_ns"])


def shapes_table(time: RunTime) -> Table:
    """Whole calls, with a row for each input shape of each method, the costliest first."""
    parts = sorted(time.split_by_shape().methods, key=lambda each: -each.figures.total_ns)
    run_ns = sum(each.figures.total_ns for each in parts)
    rows = [
        _spread(each.figures)
        | {"method": each.name, "shape": each.shape, "delegated_share": each.delegated_share}
        | {"share": each.figures.total_ns / run_ns if run_ns else 0.0}
        for each in parts
    ]
    notes = []
    if any(each.shape is None for each in parts):
        notes.append("This input does not say which shapes its calls had.")
    if any(each.shape == "other" for each in parts):
        notes.append("other holds the calls of every shape after a method's first few dozen.")
    columns = ["method", "shape", *_FIGURES, "delegated_share"]
    return Table(columns, rows, notes=notes)


def _mixture_notes(time: RunTime, keys: Sequence[str]) -> list[str]:
    notes = []
    if "shape" not in keys and any(len(each.shapes) > 1 for each in time.methods):
        notes.append("Rows mix input shapes; --shape picks one, and --by shape,line splits them.")
    if "method" not in keys and len({each.id[1] for each in time.methods if each.ops}) > 1:
        notes.append("Rows mix methods; --method picks one.")
    return notes


def profile_table(time: RunTime, by: str = "op") -> Table:
    """The times grouped by the words of `--by`, the slowest group first.

    A row for a line or a module has no name of its own, so it shows its heaviest op or its code.
    It holds several kernels, whose median would say nothing, so people see its time a call.
    """
    keys = grouping_keys(by, _GROUPINGS)
    if keys == list(_GROUPINGS["shape"]):
        return shapes_table(time)
    if "shape" in keys:
        time = time.split_by_shape()
    keys = [k for k in keys if k not in _OPTIONAL or any(_value(op, k) for op in time.ops)]
    rows, notes = _rows(time, keys), _mixture_notes(time, keys) if time.ops else []
    is_split = len(time.latencies) > 1 or any(each.shape for each in time.methods)
    lead = time.lines(4) if is_split else []
    if any(row.get("kind") == "delegate" for row in rows):
        notes.append("A delegate's row is its time outside its own kernels.")
    places = [each.timing.place for each in time.ops]
    added = ["per_call_ns"]
    if "model_line" in keys:
        added.append("line_from")
        notes += caller_notes(places)
    shown = ["line" if key == "model_file" else key for key in keys if key != "model_line"]
    if "name" in keys:
        shown += [*_FIGURES, "per_call_ns"] if time.ops and time.ops[0].shape else _FIGURES
        return Table([*keys, *_FIGURES, *added], rows, shown, lead, notes, _CELLS)
    if any(row["per_call_ns"] is not None for row in rows):
        notes.insert(0, "per call is the row's mean time in one call of its method.")
    if places and all(each.timing.instruction is None for each in time.ops):
        notes.append(str(coverage.cannot_tell("a kernel log holds no model lines; an ETDump does")))
    elif places and not any(each.model_line or each.module for each in places):
        notes.append("No model lines: that needs the source map of a traced compile (--map).")
    extra = ["op", "model_code"] if "model_line" in keys else ["op"]
    shown += ["per_call_ns", "total_ns", "share", extra[-1]]
    return Table([*keys, *_FIGURES, *extra, *added], rows, shown, lead, notes, _CELLS)


def profile_answer(time: RunTime, by: str | None, run: Run | None) -> Table:
    """The table, with why it lacks what it does. `run` is None for a device's file.

    Without `by`, it is by op, or by shape where only whole calls were timed.
    """
    is_whole_calls = by is not None and grouping_keys(by, _GROUPINGS) == list(_GROUPINGS["shape"])
    table = profile_table(time, by or ("shape" if time.methods and not time.ops else "op"))
    if time.methods if is_whole_calls else time.ops:
        return table
    what, word = ("method timings", "latency") if is_whole_calls else ("op timings", "runtime")
    if run is None:
        return replace(table, missing=coverage.cannot_tell(f"this device's file holds no {what}"))
    return replace(table, missing=coverage.from_executing(run, what, word))
