"""The memory plan: arenas, the peak, and the largest tensors live at it."""

from passlight import text
from passlight.events import MemoryPlanned, codec
from passlight.reports.tables import ReportTable
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.caller_lines import caller_notes
from passlight.views.rows import Row

_COLUMNS = ["kind", "method", "program", "arena", "nbytes", "op", "node", "dtype", "sizes"]
_COLUMNS += ["offset", "model_file", "model_line", "module"]


def headline(plan: MemoryPlanned) -> str:
    """One line on a method's planned bytes, and how many of them are live at the peak."""
    arenas = " + ".join(f"{size:,}" for size in plan.arenas) or "0"
    return (
        f"{plan.method}: {text.size(sum(plan.arenas))} planned "
        f"({text.plural(len(plan.arenas), 'arena')}: {arenas} bytes); "
        f"at the peak {text.size(plan.peak_bytes)} is live"
    )


def memory_table(run: Run) -> ReportTable:
    """For each method, a row an arena, one for the peak, and one for each tensor listed at it."""
    plans, rows = run.events(MemoryPlanned), list[Row]()
    for plan in plans:
        about = {"method": plan.method, "program": plan.program}
        for arena, size in enumerate(plan.arenas, 1):
            rows.append(about | {"kind": "arena", "arena": arena, "nbytes": size})
        rows.append(about | {"kind": "peak", "nbytes": plan.peak_bytes})
        rows += [about | {"kind": "tensor", **codec.fields_of(each)} for each in plan.tensors]
    shown = ["kind", "nbytes", "op", "dtype", "sizes", "line", "module"]
    if len(plans) > 1:
        shown.insert(1, "method")
    note = (
        "Tensors are the largest live at the peak. A delegate's inner tensors are its own affair."
    )
    if not plans:
        missing = coverage.from_compiling(run, "memory plans", "ops", "serializing a program")
        return ReportTable(_COLUMNS, rows, shown, missing=missing)
    notes = [note, *caller_notes(each.place for plan in plans for each in plan.tensors)]
    return ReportTable(_COLUMNS, rows, shown, list(map(headline, plans)), notes)
