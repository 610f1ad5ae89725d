"""Counts the ops of the exported, edge and final programs. `delegation.py` counts the lowered."""

import weakref
from collections import Counter
from dataclasses import replace

from passlight.events import OpsCounted
from passlight.probes.compile.compile_steps import ExportStep, LoweringStep, Programs, SerializeStep
from passlight.probes.compile.lowerings import Lowering, Lowerings
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing


class OpCounts(Observer):
    """Writes `ops.counted`. A lowering that branches from another repeats that one's counts."""

    NAME = "op_counts"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._early_counts = weakref.WeakKeyDictionary[Lowering, list[OpsCounted]]()
        self._last_export: Counter[str] | None = None
        """An export's counts wait for a lowering, which knows the method's name."""

    def before(self, step: Step) -> None:
        if not isinstance(step, LoweringStep) or not self.tracing.wants("ops"):
            return
        if step.state.lowering not in self._early_counts:
            self._begin(step.state.lowering)
        if step.is_entry:
            self._count(step, "export", step.programs)

    def _begin(self, lowering: Lowering) -> None:
        if lowering.branched_from is None:
            self._early_counts[lowering] = []
            self._last_export = None
            return
        self._early_counts[lowering] = self._early_counts.get(lowering.branched_from, [])
        for counted in self._early_counts[lowering]:
            self.recorder.emit(replace(counted, program=lowering.number))

    def after(self, step: Step) -> None:
        if not self.tracing.wants("ops"):
            return
        if isinstance(step, ExportStep) and step.graph_after is not None:
            self._last_export = step.graph_after.counts
        elif isinstance(step, LoweringStep) and step.gives == "edge":
            self._count(step, "edge", step.programs_after)
        elif isinstance(step, SerializeStep) and step.program is not None:
            for name in step.emit.programs:
                method = step.program.methods[name]
                final = OpsCounted(
                    stage="final", method=name, counts=method.ops(), delegates=method.delegates()
                )
                self.recorder.emit(final)

    def _count(self, step: LoweringStep, stage: str, programs: Programs) -> None:
        for method, program in programs.items():
            if (graph := step.snapshot(program)) is not None:
                counted = OpsCounted(stage=stage, method=method, counts=graph.counts)
                self._early_counts[step.state.lowering].append(counted)
                self.recorder.emit(counted)

    def close(self, exiting: bool) -> None:
        if (counts := self._last_export) is not None:
            number = self.tracing.state(Lowerings).begin().lowering.number
            self.recorder.emit(
                OpsCounted(stage="export", method="forward", program=number, counts=counts)
            )
