"""Presents the memory plan: the arenas, the peak, and the largest tensors live at the peak."""

from passlight import text
from passlight.events import MemoryPlanned, codec
from passlight.reports.tables import ReportTable
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.caller_lines import caller_notes
from passlight.views.memory_use import how_to_shrink
from passlight.views.rows import Row

_COLUMNS = ["kind", "method", "program", "arena", "nbytes", "op", "node", "dtype", "sizes"]
_COLUMNS += ["offset", "model_file", "model_line", "module"]


def headline(plan: MemoryPlanned) -> str:
    """Says how many bytes are planned for a method, and how many are live at the peak."""
    arenas = " + ".join(f"{size:,}" for size in plan.arenas) or "0"
    return (
        f"{plan.method}: {text.size(sum(plan.arenas))} planned "
        f"({text.plural(len(plan.arenas), 'arena')}: {arenas} bytes); "
        f"at the peak {text.size(plan.peak_bytes)} is live"
    )


def memory_table(run: Run) -> ReportTable:
    """Builds a table with rows for each method's arenas, its peak, and the tensors at the peak."""
    plans = run.events(MemoryPlanned)
    rows = list[Row]()
    for plan in plans:
        about = {"method": plan.method, "program": plan.program}
        for arena, size in enumerate(plan.arenas, 1):
            rows.append(about | {"kind": "arena", "arena": arena, "nbytes": size})
        rows.append(about | {"kind": "peak", "nbytes": plan.peak_bytes})
        rows += [about | {"kind": "tensor", **codec.fields_of(tensor)} for tensor in plan.tensors]
    shown = ["kind", "nbytes", "op", "dtype", "sizes", "line", "module"]
    if len(plans) > 1:
        shown.insert(1, "method")
    note = (
        "These are the largest tensors live at the peak. Tensors inside delegates are not counted."
    )
    if not plans:
        missing = coverage.from_compiling(run, "memory plans", "ops", "serializing a program")
        return ReportTable(_COLUMNS, rows, shown, missing=missing)
    advice = [f"{plan.method}: {words}" for plan in plans if (words := how_to_shrink(plan))]
    places = (tensor.place for plan in plans for tensor in plan.tensors)
    notes = [note, *advice, *caller_notes(places)]
    return ReportTable(_COLUMNS, rows, shown, list(map(headline, plans)), notes)
