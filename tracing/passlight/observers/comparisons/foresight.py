"""Warns while compiling of later trouble: a huge graph or memory plan, or a failure to load."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from passlight import text
from passlight.backends.registry import backend_named, hint_for
from passlight.compat.torch_types import ExportedProgram, Node
from passlight.events import RunWarning, WarningCode
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.explain.unrolling import MANY_NODES, crowded_lines, recurrent_layers
from passlight.graphs.dynamic_sizes import SYMBOL, with_names
from passlight.graphs.ops import node_op
from passlight.graphs.places import node_place
from passlight.graphs.planned_memory import bounds_behind, bounds_text, memory_plan
from passlight.graphs.tensors import is_tensor, type_text
from passlight.observers.program.known_demands import KnownDemands
from passlight.probes.compile.compile_steps import (
    LoweringStep,
    PreprocessStep,
    RewriteStep,
    SerializeStep,
)
from passlight.probes.compile.size_guards import KnownSizes
from passlight.probes.compile.stacks import Unrolled
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer

LARGE_ARENA = 4 << 30
"""A method that plans this many bytes gets a warning."""


def _too_many_dimensions(backend_id: str, nodes: list[Node]) -> Iterator[RunWarning]:
    """A warning for each node with a tensor of more dimensions than the backend can load."""
    most = backend_named(backend_id).max_rank
    if most is None:
        return
    for node in filter(node_op, nodes):
        values: list[Any] = [near.meta.get("val") for near in (node, *node.all_input_nodes)]
        widest = max(filter(is_tensor, values), key=lambda tensor: tensor.dim(), default=None)
        if widest is not None and widest.dim() > most:
            yield RunWarning(
                backend=backend_id,
                code=WarningCode.CANNOT_LOAD,
                reason=f"{backend_id} took a tensor of {widest.dim()} dimensions, "
                f"{type_text(widest)}, and can load only {most}",
                hint=hint_for(Problem(ReasonCode.TOO_MANY_DIMENSIONS, words={"most": str(most)})),
                place=node_place(node),
            )


class Foresight(Observer):
    """Warns of unrolled loops, of tensors that a backend cannot load, and of a huge memory plan.

    The last two also go into the source map, so that a later failure to load can cite them.
    """

    NAME = "foresight"

    def before(self, step: Step) -> None:
        if isinstance(step, LoweringStep) and step.is_entry:
            for program in step.programs.values():
                for warning in recurrent_layers(program.graph.nodes):
                    self.tracing.state(Unrolled).warn(warning)
        elif isinstance(step, PreprocessStep) and step.graph is not None and not step.internal:
            for warning in _too_many_dimensions(step.delegate.backend, step.graph.nodes):
                return self._foretell(step, self.recorder.context.method, warning)

    def after(self, step: Step) -> None:
        if isinstance(step, RewriteStep) and step.graph and step.graph_after:
            if len(step.graph_after.nodes) - len(step.graph.nodes) >= MANY_NODES:
                for warning in crowded_lines(step.graph_after.nodes):
                    self.tracing.state(Unrolled).warn(warning)
        elif isinstance(step, SerializeStep) and step.program is not None:
            for method, program in step.emit.programs.items():
                if sum(arenas := step.program.methods[method].arenas) >= LARGE_ARENA:
                    self._foretell(step, method, self._large_arena(method, program, arenas))

    def _foretell(self, step: Step, method: str | None, warning: RunWarning) -> None:
        """Records a warning now, and keeps it for the source map of the enclosing lowering."""
        self.recorder.warn(replace(warning, method=method))
        stage = next((outer for outer in step.lineage() if isinstance(outer, LoweringStep)), None)
        if stage is not None:
            for name in [method] if method else stage.programs:
                self.tracing.state(KnownDemands).add(stage.state.lowering, name, warnings=[warning])

    def _large_arena(
        self, method: str, program: ExportedProgram, arenas: tuple[int, ...]
    ) -> RunWarning:
        """The warning of a huge memory plan, with its largest tensor and the bounds behind it."""
        reason = f"{method} plans {text.size(sum(arenas))} of memory"
        tensors = memory_plan(method, program.graph_module, arenas).tensors
        if not tensors:
            return RunWarning(code=WarningCode.LARGE_ARENA, reason=reason)
        largest = tensors[0]
        names = self.tracing.state(KnownSizes).names
        node = next(node for node in program.graph.nodes if node.name == largest.place.node)
        shape = type_text(node.meta.get("val"))
        reason += f": {with_names(shape, names)} alone takes {text.size(largest.nbytes)}"
        if bounds := bounds_behind(program, largest, names):
            reason += f", since {bounds_text(bounds)}"
        hint = hint_for(Problem(ReasonCode.LARGE_BOUND)) if SYMBOL.search(shape) else None
        return RunWarning(
            code=WarningCode.LARGE_ARENA, reason=reason, hint=hint, place=largest.place
        )
