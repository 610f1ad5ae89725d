"""The one place that sees a graph change: op deltas and dumps hang on it."""

from typing import Any

from passlight.graphs.snapshot import Snapshot, graph_module_of
from passlight.probes.compile.dumps import Dumps
from passlight.probes.core.steps import Step, Tracing


class _Latest:
    """The last snapshot under one outermost step. Most passes hand it on untouched."""

    snapshot: Snapshot | None = None


def snapshot(tracing: Tracing, value: Any) -> Snapshot | None:
    """A snapshot of the graph in `value`, which keeps what is known of an identical one."""
    module = graph_module_of(value)
    if module is None:
        return None
    taken = Snapshot(module)
    if tracing.step is None:
        return taken
    latest = tracing.step.find(_Latest)
    if latest is None:
        list(tracing.step.lineage())[-1].notes.append(latest := _Latest())
    if latest.snapshot is None or not latest.snapshot.is_identical(taken):
        latest.snapshot = taken
    return latest.snapshot


def record_change(tracing: Tracing, step: Step, after: Snapshot) -> bool:
    """Puts what the step did on its span, and says whether it did anything."""
    before = step.graph
    changed = before is None or before.differs(after)
    if step.span is not None and tracing.wants("pass"):
        added = after.counts - before.counts if before else after.counts
        step.span.fields |= {
            "changed": changed,
            "nodes_before": len(before.nodes) if before else 0,
            "nodes_after": len(after.nodes),
            "ops_added": dict(added),
            "ops_removed": dict(before.counts - after.counts) if before else {},
        }
    return changed


def dump_stage(tracing: Tracing, name: str, method: str | None, program: Any) -> None:
    if tracing.wants("graph") and (graph := snapshot(tracing, program)):
        tracing.part(Dumps).graph(graph, name, method=method, with_json=True)
