"""Works out how long each pass and stage took, and which ops each pass added and removed."""

from collections import Counter

from passlight.events import Span
from passlight.store.runs import Run
from passlight.views.rows import Row


def model_passes(run: Run) -> list[Span]:
    """Each run of a pass on the model, without those on hidden graphs."""
    return [span for span in run.spans if span.kind == "pass" and not span.internal]


def _inner_passes(run: Run, span: Span) -> list[Span]:
    return [each for each in run.children(span) if each.kind == "pass" and not each.internal]


def where_it_ran(span: Span) -> Row:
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
        **where_it_ran(spans[0]),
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
