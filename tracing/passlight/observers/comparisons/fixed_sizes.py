"""Warns of a size that was meant to be dynamic and is fixed, and keeps the guards for the map."""

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from passlight.backends.registry import hint_for
from passlight.compat.pytorch import first_symbol_of, leaves_of
from passlight.events import Place, RunWarning, WarningCode
from passlight.explain.guards import portable_guards
from passlight.explain.hints import Problem, is_recurrent_layer
from passlight.graphs.asserts import input_asserts
from passlight.graphs.dynamic_sizes import FixedSize, symbolic_dims, user_inputs
from passlight.graphs.tensors import is_symbolic, is_tensor, plain_size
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


def _sizes(program: Any) -> Iterator[tuple[tuple[int, int], Any]]:
    for index, node in enumerate(user_inputs(program)):
        value = node.meta.get("val")
        for dim, size in enumerate(value.shape if is_tensor(value) else ()):
            yield (index, dim), size


def _symbols(program: Any) -> Dims:
    return {where: first_symbol_of(size) for where, size in _sizes(program) if is_symbolic(size)}


class DynamicSizes(Observer):
    """A size can be fixed by export, or by any later stage that traces the graph again."""

    NAME = "dynamic_sizes"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._known = tracing.state(KnownSizes)
        self._exported = weakref.WeakKeyDictionary[Any, Demands]()
        """By the exported program's graph module."""
        self._dynamic: dict[str, Dims] = {}
        """By method, as the stage that the script has called was given them."""

    def before(self, step: Step) -> None:
        if step.parent is not None or step.kind != "stage":
            return
        self._known.guards, self._known.made_at = {}, {}
        if isinstance(step, LoweringStep):
            for method, program in step.programs.items():
                self._dynamic[method] = {
                    (index, dim): first_symbol_of(size)
                    for index, _, dim, size in symbolic_dims(program)
                }
                if step.is_entry:
                    known = self._exported.get(program.graph_module, Demands())
                    guards = [*input_asserts(program), *known.guards][:_MOST_KEPT_GUARDS]
                    step.state.lowering.demands[method] = replace(known, guards=guards)

    def after(self, step: Step) -> None:
        if isinstance(step, ExportStep) and step.marked:
            self._exported[step.call.result.graph_module] = self._after_export(step)
        elif isinstance(step, LoweringStep) and not isinstance(step, ToExecutorchStep):
            self._after_lowering(step.state.lowering, step.programs_after)

    def _after_export(self, step: ExportStep) -> Demands:
        program, symbols = step.call.result, _symbols(step.call.result)
        leaves = leaves_of((step.call.argument(1, "args"), step.call.argument(2, "kwargs") or {}))
        marked = {
            (index, dim): symbols.get((index, dim))
            for tensor, dim, _ in step.marked
            for index, leaf in enumerate(leaves)
            # One tensor that is given twice may be marked only once.
            if leaf is tensor and sum(each is tensor for each in leaves) == 1
        }
        inputs = {symbol: where for where, symbol in reversed(symbols.items()) if symbol}
        guards = portable_guards(list(self._known.guards.values()), inputs)
        return Demands(self._fixed(program, marked, None), guards)

    def _after_lowering(self, lowering: Lowering, programs: Programs) -> None:
        for method, program in programs.items():
            dynamic = self._dynamic.get(method, {})
            if fixed := self._fixed(program, dynamic, method):
                known = lowering.demands.get(method, Demands())
                lowering.demands[method] = replace(known, fixed=[*known.fixed, *fixed])
                for each in fixed:
                    del dynamic[each.input, each.dim]

    def _fixed(self, program: Any, dynamic: Dims, method: str | None) -> list[FixedSize]:
        """Those of these dimensions that the program has as numbers. Each gets its warning."""
        found = []
        for (index, dim), symbolic in _sizes(program) if dynamic else ():
            if (index, dim) not in dynamic or not isinstance(size := plain_size(symbolic), int):
                continue
            what = f"{user_inputs(program)[index].name}.shape[{dim}] was marked dynamic, but"
            place = self._known.fixed_by(dynamic[index, dim], size) if size > 1 else Place()
            if size > 1:
                who = "this line fixes it" if place.model_file else "is fixed"
                reason, op = f"{what} {who} at {size}", place.op or ""
                # After export, none of the user's Python runs any more.
                is_lowerings = method is not None and not is_recurrent_layer(op)
                problem = Problem("fixed_by_lowering" if is_lowerings else "size_fixed", op=op)
            else:
                reason = f"{what} is fixed at {size}, since export fixes every example of 0 or 1"
                problem = Problem("example_of_one")
            hint = hint_for(problem)
            self.recorder.warn(
                RunWarning(
                    method=method,
                    code=WarningCode.SIZE_FIXED,
                    reason=reason,
                    hint=hint,
                    place=place,
                )
            )
            found.append(FixedSize(index, dim, size, place, problem.code))
        return found
