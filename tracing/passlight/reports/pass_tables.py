"""Presents what each pass cost and changed."""

from collections import defaultdict
from collections.abc import Hashable

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import Span
from passlight.reports.tables import ReportTable
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.pass_costs import model_passes, own_delta, pass_row, where_it_ran
from passlight.views.rows import Row

_DELTAS = ("ops_added", "ops_removed")
_WHERE = ("stage", "method", "backend")


def passes_table(run: Run, each_call: bool = False) -> ReportTable:
    """Builds a table with a row for each pass, the slowest first.

    With `each_call`, it has a row for each time that a pass ran, in running order.
    """
    spans = model_passes(run)
    hidden = sum(span.kind == "pass" for span in run.spans) - len(spans)
    notes = []
    missing = None if spans else coverage.from_filtered(run, "pass spans", "pass")
    if hidden:
        notes.append(
            f"{hidden} more ran on hidden graphs; their time is in the step that ran them."
        )
    if each_call:
        columns = [
            "name",
            *_WHERE,
            "duration_ns",
            "self_ns",
            "changed",
            "nodes_before",
            "nodes_after",
        ]
        rows = [pass_row(run, [span]) for span in spans]
        shown = ["name", *_WHERE, "self_ns", "changed", "outcome", *_DELTAS]
        return ReportTable(
            [*columns, *_DELTAS, "outcome"], rows, shown, notes=notes, missing=missing
        )
    by_name = defaultdict(list)
    for span in spans:
        by_name[span.name].append(span)
    rows = sorted(
        (pass_row(run, runs) for runs in by_name.values()), key=lambda row: -row["self_ns"]
    )
    columns = ["name", "calls", "duration_ns", "self_ns", "changed", "changed_calls", *_DELTAS]
    shown = ["name", "calls", "self_ns", "changed_calls", "outcome", *_DELTAS]
    return ReportTable([*columns, "outcome"], rows, shown, notes=notes, missing=missing)


def _history_rows(steps: list[tuple[Span, dict[str, int]]], ops: set[str]) -> list[Row]:
    """Returns a row for each step that changed the count of one of these ops."""
    merged: dict[Hashable, Row] = {}
    for span, delta in steps:
        for op in sorted(ops & delta.keys()):
            about = {"name": span.name, "kind": span.kind, **where_it_ran(span), "op": op}
            # A backend runs its passes once for each partition, and those runs share one row.
            key = (*about.values(), None if span.backend else span.span_id)
            row = merged.setdefault(key, about | {"added": 0, "removed": 0})
            row["added"] += max(delta[op], 0)
            row["removed"] += max(-delta[op], 0)
    return list(merged.values())


def op_history(run: Run, op: str) -> ReportTable:
    """Builds a table of the stages and passes that added or removed an op, in running order."""
    steps = [(span, own_delta(run, span)) for span in run.spans if not span.internal]
    known = {name for _, delta in steps for name in delta}
    if not known:
        raise InputError(str(coverage.from_filtered(run, "pass spans", "pass")))
    wanted = {name for name in known if op in (name, name.rpartition(".")[0])}
    if not wanted:
        raise InputError(f"no graph of this run had {op}; did you mean {nearest(op, known)}?")
    rows = _history_rows(steps, wanted)
    notes = []
    if any(row["name"] == "to_backend" for row in rows):
        notes.append("to_backend removes an op by delegating it.")
    lead = [f"{op} changed in {text.plural(len(rows), 'step')}."]
    return ReportTable(
        ["name", "kind", *_WHERE, "op", "added", "removed"], rows, lead=lead, notes=notes
    )
