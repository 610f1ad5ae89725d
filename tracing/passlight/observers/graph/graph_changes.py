"""Adds to each step's span what the step did to the graph."""

from collections import Counter

from passlight.events import GraphChange
from passlight.graphs.snapshot import Snapshot
from passlight.probes.compile.compile_steps import GraphStep, Programs, ToBackendStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer


def _change(before: Snapshot | None, after: Snapshot, changed: bool) -> GraphChange:
    counts_before = before.counts if before else Counter[str]()
    return GraphChange(
        changed=changed,
        nodes_before=len(before.nodes) if before else 0,
        nodes_after=len(after.nodes),
        ops_added=dict(after.counts - counts_before),
        ops_removed=dict(counts_before - after.counts),
    )


def _all_methods(programs: Programs) -> Snapshot:
    return Snapshot(*(program.graph_module for program in programs.values()))


class GraphChanges(Observer):
    """Compares the graph that went in with the one that came out, whatever the step reported."""

    NAME = "graph_changes"

    def after(self, step: Step) -> None:
        if step.span is None or not self.tracing.wants("pass"):
            return
        if isinstance(step, GraphStep) and step.graph_after is not None:
            step.span.add(_change(step.graph, step.graph_after, step.changed))
        elif isinstance(step, ToBackendStep):
            before = _all_methods(step.programs)
            after = _all_methods(step.programs_after)
            step.span.add(_change(before, after, before.differs(after)))
