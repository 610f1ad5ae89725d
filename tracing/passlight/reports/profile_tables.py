"""Run time by op, line, module or input shape, with nothing counted twice."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from passlight import text
from passlight.reports.tables import ReportTable
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.caller_lines import caller_notes
from passlight.views.rows import Row, grouping_keys
from passlight.views.run_time import RunTime
from passlight.views.time_groups import FIGURES, column_value, grouped_rows, statistics_row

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
_CELLS: dict[str, Callable[[Row], str]] = {
    "line": lambda row: text.qualified_place(row) or "(no model line)",
    "module": lambda row: row.get("module") or "(root, or unknown)",
    "op": lambda row: "" if row.get("op") == row.get("name") else row.get("op") or "",
    "model_code": lambda row: text.shorten(row.get("model_code") or "", 50),
}


def shapes_table(time: RunTime) -> ReportTable:
    """Whole calls, with a row for each input shape of each method, the costliest first."""
    parts = sorted(time.split_by_shape().methods, key=lambda each: -each.figures.total_ns)
    run_ns = sum(each.figures.total_ns for each in parts)
    rows = [
        statistics_row(each.figures)
        | {"method": each.name, "shape": each.shape, "delegated_share": each.delegated_share}
        | {"share": each.figures.total_ns / run_ns if run_ns else 0.0}
        for each in parts
    ]
    notes = []
    if any(each.shape is None for each in parts):
        notes.append("This input does not say which shapes its calls had.")
    if any(each.shape == "other" for each in parts):
        notes.append("other holds the calls of every shape after a method's first few dozen.")
    columns = ["method", "shape", *FIGURES, "delegated_share"]
    return ReportTable(columns, rows, notes=notes)


def _mixture_notes(time: RunTime, keys: Sequence[str]) -> list[str]:
    notes = []
    if "shape" not in keys and any(len(each.shapes) > 1 for each in time.methods):
        notes.append("Rows mix input shapes; --shape picks one, and --by shape,line splits them.")
    if "method" not in keys and len({each.id[1] for each in time.methods if each.ops}) > 1:
        notes.append("Rows mix methods; --method picks one.")
    return notes


def profile_table(time: RunTime, by: str = "op") -> ReportTable:
    """The times grouped by the words of `--by`, the slowest group first.

    A row for a line or a module has no name of its own, so it shows its heaviest op or its code.
    It holds several kernels, whose median would say nothing, so people see its time a call.
    """
    keys = grouping_keys(by, _GROUPINGS)
    if keys == list(_GROUPINGS["shape"]):
        return shapes_table(time)
    if "shape" in keys:
        time = time.split_by_shape()
    keys = [k for k in keys if k not in _OPTIONAL or any(column_value(op, k) for op in time.ops)]
    rows, notes = grouped_rows(time, keys), _mixture_notes(time, keys) if time.ops else []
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
        shown += [*FIGURES, "per_call_ns"] if time.ops and time.ops[0].shape else FIGURES
        return ReportTable([*keys, *FIGURES, *added], rows, shown, lead, notes, _CELLS)
    if any(row["per_call_ns"] is not None for row in rows):
        notes.insert(0, "per call is the row's mean time in one call of its method.")
    if places and all(each.timing.instruction is None for each in time.ops):
        notes.append(str(coverage.cannot_tell("a kernel log holds no model lines; an ETDump does")))
    elif places and not any(each.model_line or each.module for each in places):
        notes.append("No model lines: that needs the source map of a traced compile (--map).")
    extra = ["op", "model_code"] if "model_line" in keys else ["op"]
    shown += ["per_call_ns", "total_ns", "share", extra[-1]]
    return ReportTable([*keys, *FIGURES, *extra, *added], rows, shown, lead, notes, _CELLS)


def profile_answer(time: RunTime, by: str | None, run: Run | None) -> ReportTable:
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
