"""Warns when a size that was meant to be dynamic becomes static ("fixed").

It also keeps export's guards on the sizes, for the source map.
"""

import weakref
from collections.abc import Iterator
from typing import Any

from passlight.backends.registry import hint_for
from passlight.compat.pytorch import first_symbol_of, leaves_of
from passlight.compat.torch_types import ExportedProgram
from passlight.events import Place, RunWarning, WarningCode
from passlight.explain.guards import portable_guards
from passlight.explain.hints import Problem, is_recurrent_layer
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.asserts import input_asserts
from passlight.graphs.dynamic_sizes import FixedSize, symbolic_dims, user_inputs
from passlight.graphs.tensors import is_symbolic, is_tensor, plain_size
from passlight.observers.program.known_demands import KnownDemands
from passlight.probes.compile.compile_steps import (
    ExportStep,
    LoweringStep,
    Programs,
    ToExecutorchStep,
)
from passlight.probes.compile.lowerings import Lowering
from passlight.probes.compile.size_guards import KnownSizes
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.store.demands import Demands

_MOST_KEPT_GUARDS = 200
Dims = dict[tuple[int, int], str | None]
"""Some dimensions of the inputs, by index and dimension, each with its symbol."""


def _sizes(program: ExportedProgram) -> Iterator[tuple[tuple[int, int], Any]]:
    """Each size of each input, with the input's index and the dimension."""
    for index, node in enumerate(user_inputs(program)):
        value = node.meta.get("val")
        for dim, size in enumerate(value.shape if is_tensor(value) else ()):
            yield (index, dim), size


def _symbols(program: ExportedProgram) -> Dims:
    """The dimensions of the inputs that are still dynamic."""
    return {where: first_symbol_of(size) for where, size in _sizes(program) if is_symbolic(size)}


class DynamicSizes(Observer):
    """Warns when export, or a later stage that traces the graph again, fixes a dynamic size."""

    NAME = "dynamic_sizes"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._known = tracing.state(KnownSizes)
        self._demands = tracing.state(KnownDemands)
        self._exported = weakref.WeakKeyDictionary[Any, Demands]()
        """What export fixed and guarded, by the exported program's graph module."""
        self._dynamic: dict[str, Dims] = {}
        """Each method's dynamic dimensions, as they went into the running stage."""

    def before(self, step: Step) -> None:
        if step.parent is not None or step.kind != "stage":
            return
        self._known.guards = {}
        self._known.made_at = {}
        if isinstance(step, LoweringStep):
            for method, program in step.programs.items():
                self._dynamic[method] = {
                    (index, dim): first_symbol_of(size)
                    for index, _, dim, size in symbolic_dims(program)
                }
                if step.is_entry:
                    known = self._exported.get(program.graph_module, Demands())
                    guards = [*input_asserts(program), *known.guards][:_MOST_KEPT_GUARDS]
                    self._demands.add(step.state.lowering, method, fixed=known.fixed, guards=guards)

    def after(self, step: Step) -> None:
        if isinstance(step, ExportStep) and step.marked:
            self._exported[step.call.result.graph_module] = self._after_export(step)
        elif isinstance(step, LoweringStep) and not isinstance(step, ToExecutorchStep):
            self._after_lowering(step.state.lowering, step.programs_after)

    def _after_export(self, step: ExportStep) -> Demands:
        """Warns of the marked sizes that export fixed, and gives them with export's guards."""
        program = step.call.result
        symbols = _symbols(program)
        leaves = leaves_of((step.call.argument(1, "args"), step.call.argument(2, "kwargs") or {}))
        marked = {
            (index, dim): symbols.get((index, dim))
            for tensor, dim, _ in step.marked
            for index, leaf in enumerate(leaves)
            # If one tensor is given as two inputs, we cannot tell which of them was marked.
            if leaf is tensor and sum(other is tensor for other in leaves) == 1
        }
        inputs = {symbol: where for where, symbol in reversed(symbols.items()) if symbol}
        guards = portable_guards(list(self._known.guards.values()), inputs)
        return Demands(self._fixed(program, marked, None), guards)

    def _after_lowering(self, lowering: Lowering, programs: Programs) -> None:
        for method, program in programs.items():
            dynamic = self._dynamic.get(method, {})
            if fixed := self._fixed(program, dynamic, method):
                self._demands.add(lowering, method, fixed=fixed)
                for size in fixed:
                    del dynamic[size.input, size.dim]

    def _fixed(
        self, program: ExportedProgram, dynamic: Dims, method: str | None
    ) -> list[FixedSize]:
        """Warns of each dimension in `dynamic` that the program has as a number, and lists them."""
        if not dynamic:
            return []
        fixed = []
        for (index, dim), symbolic in _sizes(program):
            size = plain_size(symbolic)
            if (index, dim) in dynamic and isinstance(size, int):
                what = f"{user_inputs(program)[index].name}.shape[{dim}]"
                place, problem = self._warn(what, dynamic[index, dim], size, method)
                fixed.append(FixedSize(index, dim, size, place, problem.code))
        return fixed

    def _warn(
        self, what: str, symbol: str | None, size: int, method: str | None
    ) -> tuple[Place, Problem]:
        """Warns of one fixed size, and gives the line that fixed it and the kind of problem."""
        if size > 1:
            place = self._known.fixed_by(symbol, size)
            who = "this line fixes it" if place.model_file else "is fixed"
            outcome = f"{who} at {size}"
            op = place.op or ""
            # After export the user's Python no longer runs, so it is the op's lowering that fixed
            # the size. A recurrent layer is the exception, since it has a hint of its own.
            by_lowering = method is not None and not is_recurrent_layer(op)
            problem = Problem(
                ReasonCode.FIXED_BY_LOWERING if by_lowering else ReasonCode.SIZE_FIXED, op=op
            )
        else:
            place = Place()
            outcome = f"is fixed at {size}, since export fixes every example of 0 or 1"
            problem = Problem(ReasonCode.EXAMPLE_OF_ONE)
        warning = RunWarning(
            method=method,
            code=WarningCode.SIZE_FIXED,
            reason=f"{what} was marked dynamic, but {outcome}",
            hint=hint_for(problem),
            place=place,
        )
        self.recorder.warn(warning)
        return place, problem
