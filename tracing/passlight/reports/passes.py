"""What each pass cost and changed."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import Span
from passlight.reports import coverage
from passlight.reports.tables import Row, Table
from passlight.store.runs import Run

_DELTAS = ("ops_added", "ops_removed")
_WHERE = ("stage", "method", "backend")


def model_passes(run: Run) -> list[Span]:
    """Each run of a pass on the model, without those on hidden graphs."""
    return [span for span in run.spans if span.kind == "pass" and not span.internal]


def _inner_passes(run: Run, span: Span) -> list[Span]:
    return [each for each in run.children(span) if each.kind == "pass" and not each.internal]


def _where(span: Span) -> Row:
    return {"stage": span.stage, "method": span.method, "backend": span.backend}


def own_delta(run: Run, span: Span) -> dict[str, int]:
    """The net change of each op, without what the passes inside this one did."""
    if span.ops_added is None:
        return {}
    delta = Counter(span.ops_added)
    delta.subtract(span.ops_removed or {})
    for inner in _inner_passes(run, span):
        delta.subtract(inner.ops_added or {})
        delta.update(inner.ops_removed or {})
    return {op: change for op, change in delta.items() if change}


def pass_row(run: Run, spans: list[Span]) -> Row:
    """One row for these runs of one pass. Time in a pass's hidden work is that pass's own."""
    added, removed = Counter[str](), Counter[str]()
    for span in spans:
        for op, change in own_delta(run, span).items():
            (added if change > 0 else removed)[op] += abs(change)
    duration = sum(span.duration_ns for span in spans)
    inner = sum(each.duration_ns for span in spans for each in _inner_passes(run, span))
    changed = sum(1 for span in spans if span.changed)
    return {
        "name": spans[0].name,
        **_where(spans[0]),
        "nodes_before": spans[0].nodes_before,
        "nodes_after": spans[0].nodes_after,
        "calls": len(spans),
        "duration_ns": duration,
        "self_ns": duration - inner,
        "changed": changed > 0,
        "changed_calls": changed,
        "ops_added": dict(added.most_common()),
        "ops_removed": dict(removed.most_common()),
    }


def passes_table(run: Run, each: bool = False) -> Table:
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
        return Table([*columns, *_DELTAS], rows, shown, notes=notes, missing=missing)
    by_name = defaultdict(list)
    for span in spans:
        by_name[span.name].append(span)
    rows = sorted((pass_row(run, runs) for runs in by_name.values()), key=lambda r: -r["self_ns"])
    columns = ["name", "calls", "duration_ns", "self_ns", "changed", "changed_calls", *_DELTAS]
    shown = ["name", "calls", "self_ns", "changed_calls", *_DELTAS]
    return Table(columns, rows, shown, notes=notes, missing=missing)


def op_history(run: Run, op: str) -> Table:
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
            about = {"name": span.name, "kind": span.kind, **_where(span), "op": name}
            # A backend runs its passes once a partition, and those make one row.
            key = (*about.values(), None if span.backend else span.span_id)
            row = merged.setdefault(key, about | {"added": 0, "removed": 0})
            row["added" if delta[name] > 0 else "removed"] += abs(delta[name])
    rows = list(merged.values())
    notes = []
    if any(row["name"] == "to_backend" for row in rows):
        notes.append("to_backend removes an op by delegating it.")
    lead = [f"{op} changed in {text.plural(len(rows), 'step')}."]
    return Table(["name", "kind", *_WHERE, "op", "added", "removed"], rows, lead=lead, notes=notes)
