"""Records each method's memory plan."""

from dataclasses import replace

from passlight.graphs.planned_memory import bounds_behind, memory_plan
from passlight.probes.compile.compile_steps import SerializeStep
from passlight.probes.compile.size_guards import KnownSizes
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer


class MemoryPlans(Observer):
    """Writes `memory.planned`, with arena sizes from the `.pte` and tensors from the graph."""

    NAME = "memory_plans"

    def after(self, step: Step) -> None:
        if isinstance(step, SerializeStep) and step.program and self.tracing.wants("ops"):
            for name, planned in step.emit.programs.items():
                arenas = step.program.methods[name].arenas
                buffers = planned.graph_signature.inputs_to_buffers
                plan = memory_plan(name, planned.graph_module, arenas, buffers)
                if plan.tensors:
                    names = self.tracing.state(KnownSizes).names
                    bounds = bounds_behind(planned, plan.tensors[0], names)
                    plan = replace(plan, bounds=bounds or None)
                self.recorder.emit(plan)
