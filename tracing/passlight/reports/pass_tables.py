"""What each pass cost and changed."""

from collections import defaultdict
from collections.abc import Hashable

from passlight import text
from passlight.errors import InputError, nearest
from passlight.reports.tables import ReportTable
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.pass_costs import model_passes, own_delta, pass_row, where_it_ran
from passlight.views.rows import Row

_DELTAS = ("ops_added", "ops_removed")
_WHERE = ("stage", "method", "backend")


def passes_table(run: Run, each: bool = False) -> ReportTable:
    """A row for each pass, the slowest first; with `each`, for each run of one, in order."""
    spans = model_passes(run)
    hidden = sum(span.kind == "pass" for span in run.spans) - len(spans)
    notes, missing = [], None if spans else coverage.from_filtered(run, "pass spans", "pass")
    if hidden:
        notes.append(
            f"{hidden} more ran on hidden graphs; their time is in the step that ran them."
        )
    if each:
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
        shown = ["name", *_WHERE, "self_ns", "changed", *_DELTAS]
        return ReportTable([*columns, *_DELTAS], rows, shown, notes=notes, missing=missing)
    by_name = defaultdict(list)
    for span in spans:
        by_name[span.name].append(span)
    rows = sorted((pass_row(run, runs) for runs in by_name.values()), key=lambda r: -r["self_ns"])
    columns = ["name", "calls", "duration_ns", "self_ns", "changed", "changed_calls", *_DELTAS]
    shown = ["name", "calls", "self_ns", "changed_calls", *_DELTAS]
    return ReportTable(columns, rows, shown, notes=notes, missing=missing)


def op_history(run: Run, op: str) -> ReportTable:
    """The stages and passes that brought an op in or took it out, in running order."""
    steps = [(span, own_delta(run, span)) for span in run.spans if not span.internal]
    known = {name for _, delta in steps for name in delta}
    if not known:
        raise InputError(str(coverage.from_filtered(run, "pass spans", "pass")))
    wanted = {name for name in known if op in (name, name.rpartition(".")[0])}
    if not wanted:
        raise InputError(f"no graph of this run had {op}; did you mean {nearest(op, known)}?")
    merged: dict[Hashable, Row] = {}
    for span, delta in steps:
        for name in sorted(wanted & delta.keys()):
            about = {"name": span.name, "kind": span.kind, **where_it_ran(span), "op": name}
            # A backend runs its passes once a partition, and those make one row.
            key = (*about.values(), None if span.backend else span.span_id)
            row = merged.setdefault(key, about | {"added": 0, "removed": 0})
            row["added" if delta[name] > 0 else "removed"] += abs(delta[name])
    rows = list(merged.values())
    notes = []
    if any(row["name"] == "to_backend" for row in rows):
        notes.append("to_backend removes an op by delegating it.")
    lead = [f"{op} changed in {text.plural(len(rows), 'step')}."]
    return ReportTable(
        ["name", "kind", *_WHERE, "op", "added", "removed"], rows, lead=lead, notes=notes
    )
