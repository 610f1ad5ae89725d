"""Groups a run's op times by op, line, module or input shape, and counts nothing twice."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable

from passlight.events import Durations, OpTiming
from passlight.profiling.replays import REPLAY
from passlight.views.rows import Row
from passlight.views.run_time import OpTime, RunTime, merged

FIGURES = ("calls", "total_ns", "share", "p50_ns", "p90_ns", "p99_ns", "max_ns")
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


def column_value(op: OpTime, key: str) -> Hashable:
    """Returns the value that an op has in one of the columns that rows are grouped by."""
    if key == "shape":
        return op.shape
    return _COLUMN_VALUES[key](op.timing)


def statistics_row(figures: Durations) -> Row:
    """Returns the calls, total and percentiles as columns of a row."""
    return {name: getattr(figures, name) for name in FIGURES if name != "share"}


def _figures(ops: list[OpTime], time: RunTime, run_ns: int) -> Row:
    """Returns the columns of figures for a group of ops."""
    total = sum(op.ns for op in ops)
    row = Row()
    # Of a delegate's own time, and of an op's time at one shape, only the sum is known.
    if all(op.ns == op.timing.total_ns for op in ops):
        row = statistics_row(merged([op.timing for op in ops]))
    elif not any(op.shape and op.timing.shape_ns for op in ops):
        row = {"calls": sum(op.timing.calls for op in ops)}
    return row | {
        "total_ns": total,
        "share": total / run_ns if run_ns else 0.0,
        "per_call_ns": time.per_call_ns(ops),
    }


def grouped_rows(time: RunTime, keys: list[str]) -> list[Row]:
    """Groups the ops by the columns in `keys`, and returns the rows, the slowest first."""
    groups = defaultdict(list)
    is_replayed = any(op.timing.derived_from == REPLAY for op in time.ops)
    for op in time.ops:
        # A delegate that was split by a replay has no time of its own to show.
        if is_replayed and op.timing.kind == "delegate" and not op.ns:
            continue
        groups[tuple(column_value(op, key) for key in keys)].append(op)
    run_ns = time.op_ns
    rows = []
    for values, group in groups.items():
        row = dict(zip(keys, values, strict=True)) | _figures(group, time, run_ns)
        heaviest = max(group, key=lambda op: op.ns).timing
        if heaviest.derived_from:
            row["derived_from"] = heaviest.derived_from
        if "model_line" in keys:
            row["line_from"] = heaviest.place.line_from
        if "name" not in keys:
            row["op"] = heaviest.place.op or _COLUMN_VALUES["name"](heaviest)
            row["model_code"] = heaviest.place.model_code if "model_line" in keys else None
        rows.append(row)
    return sorted(rows, key=lambda row: -row["total_ns"])
