"""Warns while compiling of what will go wrong later: a blow-up, or a program that cannot load."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from passlight import text
from passlight.backends.registry import backend_named, hint_for
from passlight.events import RunWarning, WarningCode
from passlight.explain.hints import Problem
from passlight.explain.unrolling import MANY_NODES, crowded_lines, recurrent_layers
from passlight.graphs.dynamic_sizes import SYMBOL, dynamic_sizes, with_names
from passlight.graphs.ops import node_op
from passlight.graphs.places import node_place
from passlight.graphs.planned_memory import memory_plan
from passlight.graphs.tensors import is_tensor, type_text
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
from passlight.store.demands import Demands

LARGE_ARENA = 4 << 30


def _too_many_dimensions(backend_id: str, nodes: list[Any]) -> Iterator[RunWarning]:
    most = backend_named(backend_id).max_rank
    for node in filter(node_op, nodes) if most is not None else ():
        values = (each.meta.get("val") for each in (node, *node.all_input_nodes))
        widest = max(filter(is_tensor, values), key=lambda each: each.dim(), default=None)
        if widest is not None and widest.dim() > most:
            yield RunWarning(
                backend=backend_id,
                code=WarningCode.CANNOT_LOAD,
                reason=f"{backend_id} took a tensor of {widest.dim()} dimensions, "
                f"{type_text(widest)}, and can load only {most}",
                hint=hint_for(Problem("too_many_dimensions", words={"most": str(most)})),
                place=node_place(node),
            )


class Foresight(Observer):
    """What foretells a failed load is kept for the source map, whose reader then cites it."""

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
        self.recorder.warn(replace(warning, method=method))
        for outer in step.lineage():
            if isinstance(outer, LoweringStep):
                demands = outer.state.lowering.demands
                for name in [method] if method else outer.programs:
                    known = demands.get(name, Demands())
                    demands[name] = replace(known, warnings=[*known.warnings, warning])
                return

    def _large_arena(self, method: str, program: Any, arenas: tuple[int, ...]) -> RunWarning:
        reason = f"{method} plans {text.size(sum(arenas))} of memory"
        tensors = memory_plan(method, program.graph_module, arenas).tensors
        if not tensors:
            return RunWarning(code=WarningCode.LARGE_ARENA, reason=reason)
        largest, names = tensors[0], self.tracing.state(KnownSizes).names
        node = next(each for each in program.graph.nodes if each.name == largest.place.node)
        shape = type_text(node.meta.get("val"))
        reason += f": {with_names(shape, names)} alone takes {text.size(largest.nbytes)}"
        behind = {names.get(symbol, symbol) for symbol in SYMBOL.findall(shape)}
        bounds = {
            f"{size.name} may be {size.high:,}"
            for size in dynamic_sizes(program, names)
            if size.name in behind and size.high
        }
        if bounds:
            reason += f", since {' and '.join(sorted(bounds))}"
        hint = hint_for(Problem("large_bound")) if behind else None
        return RunWarning(
            code=WarningCode.LARGE_ARENA, reason=reason, hint=hint, place=largest.place
        )
