"""What each pass cost and changed."""

from collections import Counter, defaultdict
from typing import Any

from passlight import text
from passlight.errors import InputError, nearest
from passlight.reports.tables import Table, how_to_record
from passlight.store.runs import Record, Run

_DELTAS = ("ops_added", "ops_removed")
_WHERE = ("stage", "method", "backend")


def model_passes(run: Run) -> list[Record]:
    return [span for span in run.spans if span["kind"] == "pass" and not span.get("internal")]


def _inner_passes(run: Run, span: Record) -> list[Record]:
    inner = run.children.get(span["span_id"], ())
    return [each for each in inner if each["kind"] == "pass" and not each.get("internal")]


def own_delta(run: Run, span: Record) -> dict[str, int]:
    """The net change of each op, without what the passes inside this one did."""
    if "ops_added" not in span:
        return {}
    delta = Counter[str]()
    for each, sign in [(span, 1), *((inner, -1) for inner in _inner_passes(run, span))]:
        for key, direction in zip(_DELTAS, (sign, -sign), strict=True):
            delta.update({op: direction * count for op, count in each.get(key, {}).items()})
    return {op: change for op, change in delta.items() if change}


def pass_row(run: Run, spans: list[Record]) -> dict[str, Any]:
    """One row for these runs of one pass. Time in a pass's hidden work is that pass's own."""
    added, removed = Counter[str](), Counter[str]()
    for span in spans:
        for op, change in own_delta(run, span).items():
            (added if change > 0 else removed)[op] += abs(change)
    duration = sum(span["duration_ns"] for span in spans)
    inner = sum(each["duration_ns"] for span in spans for each in _inner_passes(run, span))
    changed = sum(bool(span.get("changed")) for span in spans)
    return {
        **{key: spans[0].get(key) for key in ("name", *_WHERE, "nodes_before", "nodes_after")},
        "calls": len(spans),
        "duration_ns": duration,
        "self_ns": duration - inner,
        "changed": changed > 0,
        "changed_calls": changed,
        "ops_added": dict(added.most_common()),
        "ops_removed": dict(removed.most_common()),
    }


def passes_table(run: Run, each: bool = False) -> Table:
    spans = model_passes(run)
    hidden = sum(span["kind"] == "pass" for span in run.spans) - len(spans)
    notes = [] if spans else [how_to_record("pass spans", "pass")]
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
        return Table([*columns, *_DELTAS], rows, shown, notes=notes)
    by_name = defaultdict(list)
    for span in spans:
        by_name[span["name"]].append(span)
    rows = sorted((pass_row(run, runs) for runs in by_name.values()), key=lambda r: -r["self_ns"])
    columns = ["name", "calls", "duration_ns", "self_ns", "changed", "changed_calls", *_DELTAS]
    shown = ["name", "calls", "self_ns", "changed_calls", *_DELTAS]
    return Table(columns, rows, shown, notes=notes)


def op_history(run: Run, op: str) -> Table:
    """The stages and passes that brought an op in or took it out, in running order."""
    steps = [(span, own_delta(run, span)) for span in run.spans if not span.get("internal")]
    known = {name for _, delta in steps for name in delta}
    if not known:
        raise InputError(how_to_record("pass spans", "pass"))
    wanted = {name for name in known if op in (name, name.rpartition(".")[0])}
    if not wanted:
        raise InputError(f"no graph of this run had {op}; did you mean {nearest(op, known)}?")
    merged: dict[tuple[Any, ...], dict[str, Any]] = {}
    for span, delta in steps:
        for name in sorted(wanted & delta.keys()):
            about = {key: span.get(key) for key in ("name", "kind", *_WHERE)} | {"op": name}
            # A backend runs its passes once a partition, and those make one row.
            key = (*about.values(), None if span.get("backend") else span["span_id"])
            row = merged.setdefault(key, about | {"added": 0, "removed": 0})
            row["added" if delta[name] > 0 else "removed"] += abs(delta[name])
    rows = list(merged.values())
    notes = ["to_backend removes an op by delegating it."] * any(
        r["name"] == "to_backend" for r in rows
    )
    lead = [f"{op} changed in {text.plural(len(rows), 'step')}."]
    return Table(["name", "kind", *_WHERE, "op", "added", "removed"], rows, lead=lead, notes=notes)
