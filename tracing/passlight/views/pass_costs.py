"""Works out how long each pass took, and which ops it added and removed."""

from collections import Counter

from passlight.events import Span
from passlight.store.runs import Run
from passlight.views.rows import Row


def model_passes(run: Run) -> list[Span]:
    """Returns the span of each pass that ran on the model, and not on a hidden graph."""
    return [span for span in run.spans if span.kind == "pass" and not span.internal]


def _inner_passes(run: Run, span: Span) -> list[Span]:
    return [child for child in run.children(span) if child.kind == "pass" and not child.internal]


def where_it_ran(span: Span) -> Row:
    """Returns the stage, method and backend of a span, as columns of a row."""
    return {"stage": span.stage, "method": span.method, "backend": span.backend}


def own_delta(run: Run, span: Span) -> dict[str, int]:
    """Returns how a pass changed each op's count, without what the passes inside it did."""
    if span.ops_added is None:
        return {}
    delta = Counter(span.ops_added)
    delta.subtract(span.ops_removed or {})
    for inner in _inner_passes(run, span):
        delta.subtract(inner.ops_added or {})
        delta.update(inner.ops_removed or {})
    return {op: change for op, change in delta.items() if change}


def _outcome(spans: list[Span]) -> str | None:
    """Says how a pass went wrong. Returns None if every run of it came to its end."""
    if any(span.unfinished for span in spans):
        return "never ended"
    if any(span.status == "error" for span in spans):
        return "failed"
    return None


def pass_row(run: Run, spans: list[Span]) -> Row:
    """Sums up these runs of one pass as a row. Work on hidden graphs counts as the pass's own."""
    added = Counter[str]()
    removed = Counter[str]()
    for span in spans:
        for op, change in own_delta(run, span).items():
            if change > 0:
                added[op] += change
            else:
                removed[op] -= change
    duration = sum(span.duration_ns for span in spans)
    inner = sum(inner.duration_ns for span in spans for inner in _inner_passes(run, span))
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
        "outcome": _outcome(spans),
        "ops_added": dict(added.most_common()),
        "ops_removed": dict(removed.most_common()),
    }
