"""Presents the run time by op, line, module or input shape, for `passlight profile`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from passlight import text
from passlight.reports.tables import ReportTable, shown_keys
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.caller_lines import caller_notes
from passlight.views.delegate_times import delegate_notes
from passlight.views.rows import Row, grouping_keys
from passlight.views.run_time import RunTime, is_opaque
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
    """Builds a table of whole calls, with a row for each method and input shape."""
    parts = sorted(time.split_by_shape().methods, key=lambda method: -method.figures.total_ns)
    run_ns = sum(part.figures.total_ns for part in parts)
    rows = [
        statistics_row(part.figures)
        | {"method": part.name, "shape": part.shape, "delegated_share": part.delegated_share}
        | {"share": part.figures.total_ns / run_ns if run_ns else 0.0}
        for part in parts
    ]
    notes = []
    if any(part.shape is None for part in parts):
        notes.append("This input does not say which shapes its calls had.")
    if any(part.shape == "other" for part in parts):
        notes.append("other holds the calls of every shape after a method's first few dozen.")
    if any(part.loading_calls and not part.is_all_loading for part in parts):
        notes.append("A first call that loaded its method is in the total, and in no percentile.")
    if untimed := [part.label for part in parts if part.is_all_loading]:
        notes.append(f"The times of {text.some(untimed, 3)} include loading the method.")
    columns = ["method", "shape", *FIGURES, "delegated_share"]
    return ReportTable(columns, rows, notes=notes)


def _mixture_notes(time: RunTime, keys: Sequence[str]) -> list[str]:
    """Warns if the rows add up several input shapes or several methods."""
    notes = []
    if "shape" not in keys and any(len(method.shapes) > 1 for method in time.methods):
        notes.append("Rows mix input shapes; --shape picks one, and --by shape,line splits them.")
    if "method" not in keys and len({method.id[1] for method in time.methods if method.ops}) > 1:
        notes.append("Rows mix methods; --method picks one.")
    return notes


def _grouping_notes(time: RunTime, keys: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Explains what the rows add up, and what they leave out."""
    if not time.ops:
        return []
    notes = _mixture_notes(time, keys)
    delegates = [op.timing for op in time.ops if op.timing.kind == "delegate"]
    if any(row.get("kind") == "delegate" for row in rows) and not all(map(is_opaque, delegates)):
        notes.append("A delegate's row is its time outside its own kernels.")
    notes += delegate_notes(time)
    if "model_line" in keys:
        notes += caller_notes(op.timing.place for op in time.ops)
    return notes


def _no_line_notes(time: RunTime) -> list[str]:
    """Explains why no op has a model line or a module, if that is so."""
    if not time.ops:
        return []
    if all(op.timing.instruction is None for op in time.ops):
        return [str(coverage.cannot_tell("a kernel log holds no model lines; an ETDump does"))]
    if not any(op.timing.place.model_line or op.timing.place.module for op in time.ops):
        return [
            "No model lines: that needs the source map of a traced compile "
            "(passlight profile --map, or passlight ingest --map)."
        ]
    return []


def _grouped_table(time: RunTime, keys: list[str]) -> ReportTable:
    """Builds the rows and notes, with only the grouping columns chosen for people."""
    rows = grouped_rows(time, keys)
    lead = []
    if len(time.latencies) > 1 or any(method.shape for method in time.methods):
        lead = time.lines(4)
    columns = [*keys, *FIGURES]
    if "name" not in keys:
        columns += _example_columns(keys)
    columns.append("per_call_ns")
    if "model_line" in keys:
        columns.append("line_from")
    if any(row.get("derived_from") for row in rows):
        columns.append("derived_from")
    notes = _grouping_notes(time, keys, rows)
    return ReportTable(columns, rows, shown_keys(keys), lead, notes, _CELLS)


def _example_columns(keys: Sequence[str]) -> list[str]:
    """A row for a line or a module has no name, so these show its heaviest op and its code."""
    if "model_line" in keys:
        return ["op", "model_code"]
    return ["op"]


def _with_figures(table: ReportTable, time: RunTime, keys: Sequence[str]) -> ReportTable:
    """Chooses the figures that people see: percentiles for ops, and a mean for other groups."""
    marks = [column for column in table.columns if column == "derived_from"]
    if "name" in keys:
        shown = [*table.for_people, *FIGURES, *marks]
        if time.ops and time.ops[0].shape:
            shown.append("per_call_ns")
        return replace(table, for_people=shown)
    # A line or a module holds several kernels, and the median of those would say nothing.
    shown = [*table.for_people, "per_call_ns", "total_ns", "share", *marks]
    shown.append(_example_columns(keys)[-1])
    notes = [*table.notes, *_no_line_notes(time)]
    if any(row["per_call_ns"] is not None for row in table.rows):
        notes.insert(0, "per call is the row's mean time in one call of its method.")
    return replace(table, for_people=shown, notes=notes)


def profile_table(time: RunTime, by: str = "op") -> ReportTable:
    """Builds a table of the times, grouped by the words of `--by`, the slowest group first."""
    keys = grouping_keys(by, _GROUPINGS)
    if keys == list(_GROUPINGS["shape"]):
        return shapes_table(time)
    if "shape" in keys:
        time = time.split_by_shape()
    keys = [
        key for key in keys if key not in _OPTIONAL or any(column_value(op, key) for op in time.ops)
    ]
    return _with_figures(_grouped_table(time, keys), time, keys)


def _why_untimed(run: Run | None, what: str, word: str) -> coverage.Missing:
    if run is None:
        return coverage.cannot_tell(f"this device's file holds no {what}")
    return coverage.from_executing(run, what, word)


def profile_answer(time: RunTime, by: str | None, run: Run | None) -> ReportTable:
    """Builds the profile table, with an explanation if the timings for it are missing.

    `run` is None for a device's file. Without `by`, the table is by op, or by input shape if only
    whole calls were timed.
    """
    is_whole_calls = by is not None and grouping_keys(by, _GROUPINGS) == list(_GROUPINGS["shape"])
    if not by and time.methods and not time.ops:
        by = "shape"
    table = profile_table(time, by or "op")
    if is_whole_calls and not time.methods:
        return replace(table, missing=_why_untimed(run, "method timings", "latency"))
    if not is_whole_calls and not time.ops:
        return replace(table, missing=_why_untimed(run, "op timings", "runtime"))
    return table
