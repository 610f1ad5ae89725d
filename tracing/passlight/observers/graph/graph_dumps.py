"""Dumps the model's graph at each stage, and after each pass that changes it."""

import weakref
from typing import Any

from passlight.observers.graph.dump_files import DumpFiles
from passlight.probes.compile.compile_steps import (
    EmitStep,
    ExportStep,
    GraphStep,
    LoweringStep,
    PassStep,
    Programs,
    RewriteStep,
)
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing


class GraphDumps(Observer):
    """Writes the dumps of the model's graph.

    A stage is dumped as text and as JSON. A pass is dumped as text, and its event points to the
    dump of the graph that went in.
    """

    NAME = "graph_dumps"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._files = tracing.state(DumpFiles)
        self._dumped_at_export = weakref.WeakSet[Any]()

    def before(self, step: Step) -> None:
        if not self.tracing.wants("graph"):
            return
        if isinstance(step, LoweringStep) and step.is_entry:
            programs = dict(step.programs)
            if programs.get("forward") in self._dumped_at_export:
                del programs["forward"]
            self._dump_stage(step, "export", programs)
        elif isinstance(step, EmitStep):
            self._dump_stage(step, "final", step.programs)

    def after(self, step: Step) -> None:
        if step.internal or not self.tracing.wants("graph"):
            return
        if isinstance(step, LoweringStep) and step.gives is not None:
            self._dump_stage(step, step.gives, step.programs_after)
        elif isinstance(step, GraphStep):
            self._dump_result(step)

    def _dump_result(self, step: GraphStep) -> None:
        """Dumps the graph that export gave, or that a rewrite or a pass changed."""
        if isinstance(step, PassStep) and not self.tracing.wants("graph", step.name):
            return
        if step.graph_after is None:
            return
        if isinstance(step, ExportStep):
            self._dump_stage(step, "export", {"forward": step.call.result})
            self._dumped_at_export.add(step.call.result)
        elif step.changed:
            with_json = isinstance(step, RewriteStep)
            self._files.dump(step.graph_after, step.name, before=step.graph, with_json=with_json)

    def _dump_stage(self, step: Step, name: str, programs: Programs) -> None:
        for method, program in programs.items():
            if (graph := step.snapshot(program)) is not None:
                self._files.dump(graph, name, method=method, with_json=True)
