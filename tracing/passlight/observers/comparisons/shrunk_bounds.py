"""Warns when a dynamic size ends up with a lower upper bound than its `Dim` asked for."""

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from passlight.backends.registry import hint_for
from passlight.compat.pytorch import bounds_of, expression_of, leaves_of, shape_env_of
from passlight.compat.torch_types import ExportedProgram
from passlight.events import Place, RunWarning, WarningCode
from passlight.explain.guards import bounding_guard
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.dynamic_sizes import (
    UNBOUNDED,
    ShrunkSize,
    dynamic_sizes,
    symbolic_dims,
    with_names,
)
from passlight.observers.comparisons.comparison import Comparison
from passlight.observers.program.known_demands import KnownDemands
from passlight.probes.compile.compile_steps import (
    EmitStep,
    ExportStep,
    LoweringStep,
    Programs,
    RewriteStep,
    ToExecutorchStep,
)
from passlight.probes.compile.size_guards import KnownSizes
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Tracing

_Bounds = dict[tuple[int, int], int]
"""The upper bound of some dimensions of the inputs, by index and dimension."""
_ONLY = ""
"""Stands for the method of a program that is not being lowered yet."""


def _marked_bounds(step: ExportStep) -> _Bounds:
    """Returns the `max` of each `Dim` that export is given."""
    leaves = leaves_of((step.call.argument(1, "args"), step.call.argument(2, "kwargs") or {}))
    bounds = {}
    for tensor, dim, marker in step.marked:
        indexes = [index for index, leaf in enumerate(leaves) if leaf is tensor]
        # Export itself refuses to narrow a `Dim` that has a name.
        most = None if hasattr(marker, "__name__") else getattr(marker, "max", None)
        if len(indexes) == 1 and isinstance(most, int) and most < UNBOUNDED:
            bounds[indexes[0], dim] = most
    return bounds


def _declared_bounds(program: ExportedProgram) -> _Bounds:
    """Returns the bounds that a program states. Later guards do not update them."""
    return {
        (size.input, size.dim): size.scale * size.high + size.offset
        for size in dynamic_sizes(program, {})
        if size.high is not None
    }


def _programs_after(step: Step) -> Programs:
    if isinstance(step, LoweringStep):
        return step.programs_after
    if isinstance(step, EmitStep):
        return step.programs
    return {_ONLY: step.call.result}


class ShrunkBounds(Comparison[dict[str, _Bounds]]):
    """Follows each upper bound from its `Dim` to the `.pte`, which is planned for the last one.

    A lower bound that rises is left alone, since the runtime does not check it.
    """

    NAME = "shrunk_bounds"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._known = tracing.state(KnownSizes)
        self._shrunk = weakref.WeakKeyDictionary[Any, dict[tuple[str, int], ShrunkSize]]()
        """The warnings given so far for each export's symbols, by the size and its new bound."""

    def note(self, step: Step) -> dict[str, _Bounds] | None:
        if isinstance(step, ExportStep) and step.marked:
            return {_ONLY: _marked_bounds(step)}
        if isinstance(step, LoweringStep | EmitStep) and not isinstance(step, ToExecutorchStep):
            return {method: _declared_bounds(program) for method, program in step.programs.items()}
        if isinstance(step, RewriteStep) and step.name == "run_decompositions":
            return {_ONLY: _declared_bounds(step.call.argument(0))}
        return None

    def compare(self, step: Step, asked: dict[str, _Bounds]) -> Iterator[RunWarning]:
        for method, program in _programs_after(step).items():
            for index, node, dim, size in symbolic_dims(program):
                _, high = bounds_of(size)
                most = asked.get(method, {}).get((index, dim))
                if high is None:
                    continue
                said = self._shrunk.setdefault(shape_env_of(size), {})
                key = (str(expression_of(size)), high)
                if key not in said and most is not None and high < most:
                    said[key] = self._blame(size, ShrunkSize(index, dim, most, high, Place()))
                    yield self._warning(step, method, f"{node.name}.shape[{dim}]", size, said[key])
                stage = step.parent
                if key in said and isinstance(step, EmitStep) and isinstance(stage, LoweringStep):
                    shrunk = replace(said[key], input=index, dim=dim)
                    demands = self.tracing.state(KnownDemands)
                    demands.add(stage.state.lowering, method, shrunk=[shrunk])

    def _blame(self, size: Any, shrunk: ShrunkSize) -> ShrunkSize:
        """Adds the line whose guard set the new bound."""
        expression = expression_of(size)
        (symbol,) = expression.free_symbols
        highest = (shrunk.high - expression.subs(symbol, 0)) // (expression.coeff(symbol) or 1)
        guard = bounding_guard(self._known.guards.values(), str(symbol), int(highest))
        return replace(shrunk, place=guard.place) if guard else shrunk

    def _warning(
        self, step: Step, method: str, what: str, size: Any, shrunk: ShrunkSize
    ) -> RunWarning:
        name = with_names(str(expression_of(size)), self._known.names)
        if name.isidentifier() and name in self._known.names.values():
            what = f"the Dim {name}"
        cause = " for this line" if shrunk.place.model_file else ""
        return RunWarning(
            method=method or None,
            code=WarningCode.BOUND_SHRUNK,
            reason=f"{what} may be {shrunk.asked}, but {step.name} lowered that bound to "
            f"{shrunk.high}{cause}",
            hint=hint_for(Problem(ReasonCode.BOUND_SHRUNK, op=shrunk.place.op or "")),
            place=shrunk.place,
        )
