"""Compares the inputs and outputs of a program with those of the model's `forward`."""

import inspect
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from passlight import text
from passlight.backends.registry import hint_for
from passlight.compat.pytorch import leaves_of
from passlight.events import Context, Place, RunWarning, WarningCode
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.mutated_buffers import writer_place
from passlight.graphs.signatures import Signature, changed_inputs, input_names, result_names
from passlight.graphs.tensors import is_tensor
from passlight.observers.comparisons.comparison import Comparison
from passlight.observers.program.known_demands import KnownDemands
from passlight.probes.compile.compile_steps import ExportStep, LoweringStep, SerializeStep
from passlight.probes.compile.lowerings import Lowering
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.probes.runtime.execute_step import ExecuteStep
from passlight.readers.pte import Method


@dataclass(frozen=True)
class _Call:
    """A method's input and output names, and the model line that mutates each mutated input."""

    signature: Signature
    changed: dict[int, Place]


def _mutation_warning(call: _Call, method: Method) -> RunWarning:
    labels = text.some(map(call.signature.input_label, call.changed), 3)
    count = len(call.changed)
    taken = "output 0" if count == 1 else f"outputs 0 to {count - 1}"
    reason = (
        f"the model changes {labels} in place, so the program gives that back as {taken}, "
        f"and the model's first result is output {count}"
    )
    tensors = [method.inputs[index] for index in call.changed]
    # The runtime copies an input that has planned memory, and changes that copy.
    if any(tensor is not None and tensor.planned_at for tensor in tensors):
        reason += "; the caller's tensor is not updated"
    return RunWarning(
        method=method.name,
        code=WarningCode.INPUT_MUTATED,
        reason=reason,
        hint=hint_for(Problem(ReasonCode.CHANGED_INPUT)),
        place=next(iter(call.changed.values())),
    )


class Signatures(Comparison[dict[str, _Call]]):
    """Names the inputs and outputs for the source map, and warns when a changed input is output 0.

    Both are read from the edge program, in which no delegate hides the line of a change yet.
    """

    NAME = "signatures"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._calls = weakref.WeakKeyDictionary[Lowering, dict[str, _Call]]()

    def after(self, step: Step) -> None:
        if isinstance(step, LoweringStep) and step.gives == "edge":
            self._read_calls(step)
        super().after(step)

    def _read_calls(self, step: LoweringStep) -> None:
        lowering = step.state.lowering
        calls = self._calls.setdefault(lowering, {})
        for method, edge in step.programs_after.items():
            exported = step.programs.get(method, edge)
            values = edge.graph.output_node().args[0]
            changed = {
                index: writer_place(values[output])
                for index, output in changed_inputs(edge).items()
            }
            inputs = input_names(exported)
            returned = [f"{inputs[index]}, changed" for index in changed]
            signature = Signature(inputs, [*returned, *result_names(exported)])
            calls[method] = _Call(signature, changed)
            self.tracing.state(KnownDemands).name(lowering, method, signature)

    def note(self, step: Step) -> dict[str, _Call] | None:
        if not isinstance(step, SerializeStep) or not isinstance(step.parent, LoweringStep):
            return None
        lowering = step.parent.state.lowering
        while lowering not in self._calls and lowering.branched_from:
            lowering = lowering.branched_from
        return self._calls.get(lowering)

    def compare(self, step: Step, asked: dict[str, _Call]) -> Iterator[RunWarning]:
        if isinstance(step, SerializeStep) and step.program is not None:
            for name, method in step.program.methods.items():
                if name in asked and asked[name].changed:
                    yield _mutation_warning(asked[name], method)


@dataclass(frozen=True)
class _Reordered:
    """A warning of keyword inputs, with the examples in the program's order."""

    warning: RunWarning
    examples: dict[int, weakref.ref[Any]]
    context: Context

    def is_known_to(self, inputs: Sequence[Any]) -> bool:
        """Whether a call passes the examples themselves, each where the program wants it."""
        given = dict(enumerate(inputs))
        return all(given.get(index) is example() for index, example in self.examples.items())


def _in_order_of_forward(model: Any, keywords: Sequence[str]) -> list[str]:
    """Sorts keywords as `forward` declares them. Those that it does not name keep their place."""
    try:
        parameters = inspect.signature(model.forward).parameters
    except (TypeError, ValueError):
        return list(keywords)
    declared = (name for name in parameters if name in keywords)
    return [next(declared) if keyword in parameters else keyword for keyword in keywords]


class KeywordOrder(Observer):
    """Warns when export flattens keyword inputs in another order than `forward`'s.

    The warning waits for the first call, or else for the end of the run, because a script that
    passes its examples in the program's order has shown that it knows.
    """

    NAME = "keyword_order"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._waiting: dict[tuple[str, ...], _Reordered] = {}
        """By the names of the program's inputs."""

    def after(self, step: Step) -> None:
        if not isinstance(step, ExportStep) or not (keywords := step.call.argument(2, "kwargs")):
            return
        declared = _in_order_of_forward(step.call.argument(0, "mod"), list(keywords))
        if declared == list(keywords):
            return
        warning = RunWarning(
            code=WarningCode.INPUT_ORDER,
            reason=f"the program takes its keyword inputs as {', '.join(keywords)}, in the order "
            f"of the example's dict, but forward has {', '.join(declared)}",
            hint=hint_for(Problem(ReasonCode.KEYWORD_ORDER)),
        )
        leaves = leaves_of((step.call.argument(1, "args"), keywords))
        examples = {
            index: weakref.ref(leaf) for index, leaf in enumerate(leaves) if is_tensor(leaf)
        }
        names = tuple(input_names(step.call.result))
        self._waiting[names] = _Reordered(warning, examples, self.recorder.context)

    def before(self, step: Step) -> None:
        if not self._waiting or not isinstance(step, ExecuteStep):
            return
        demands = step.program.contents.demands(step.method)
        reordered = self._waiting.pop(tuple(demands.signature.inputs), None) if demands else None
        if reordered is not None and not reordered.is_known_to(step.inputs or ()):
            self._warn(replace(reordered, warning=replace(reordered.warning, method=step.method)))

    def flush(self) -> None:
        while self._waiting:
            self._warn(self._waiting.popitem()[1])

    def close(self, exiting: bool) -> None:
        self.flush()

    def _warn(self, reordered: _Reordered) -> None:
        with self.recorder.inside(context=reordered.context):
            self.recorder.warn(reordered.warning)
