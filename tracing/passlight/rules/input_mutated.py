"""A model that changes an input in place.

The check also names each method's inputs and outputs, for the source map.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from passlight import text
from passlight.events import Place
from passlight.findings import Finding, Rule
from passlight.graphs.in_place_writes import writers_in
from passlight.graphs.mutated_buffers import writer_place
from passlight.graphs.places import node_place
from passlight.graphs.signatures import Signature, changed_inputs, input_names, result_names
from passlight.readers.pte import Method
from passlight.rules.checks import Check, Failed, lowering_of, noted_for

if TYPE_CHECKING:
    from passlight.probes.compile.compile_steps import (
        LoweringStep,
        SerializeStep,
    )


@dataclass(frozen=True)
class _Call:
    """A method's input and output names, and the model line that mutates each mutated input."""

    signature: Signature
    changed: dict[int, Place]


def _finding(call: _Call, method: Method) -> Finding:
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
    return Finding(INPUT_MUTATED, reason, next(iter(call.changed.values())), method=method.name)


class ChangedInputs(Check):
    """Warns when a changed input becomes output 0.

    The names and lines are read from the edge program, in which no delegate hides them yet.
    """

    def after_lowering(self, step: LoweringStep) -> None:
        lowering = step.state.lowering
        for method, edge in step.programs_after.items() if step.gives == "edge" else ():
            exported = step.programs.get(method, edge)
            values = edge.graph.output_node().args[0]
            changed = {
                index: writer_place(values[output])
                for index, output in changed_inputs(edge).items()
            }
            inputs = input_names(exported)
            returned = [f"{inputs[index]}, changed" for index in changed]
            signature = Signature(inputs, [*returned, *result_names(exported)])
            self.noted.setdefault(lowering, {})[method] = _Call(signature, changed)
            self.demands.name(lowering, method, signature)

    def after_serialize(self, step: SerializeStep) -> Iterator[Finding]:
        calls: dict[str, _Call] = noted_for(self, lowering_of(step)) or {}
        for name, method in step.program.methods.items() if step.program else ():
            if name in calls and calls[name].changed:
                yield _finding(calls[name], method)

    def cause_of(self, failed: Failed) -> Finding | None:
        if "does not point to a user input" not in str(failed.real_error):
            return None
        for program in failed.programs:
            writers = writers_in(program)
            for spec in program.graph_signature.input_specs:
                if spec.kind.name == "USER_INPUT" and spec.arg.name in writers:
                    place = node_place(writers[spec.arg.name])
                    return Finding(INPUT_MUTATED, "the model changes an input in place", place)
        return None


INPUT_MUTATED = Rule(
    "input_mutated",
    "The model changes an input, which moves the outputs along, and the caller's tensor may not "
    "change.",
    "If the input is state, pass the changed tensor that the program gives back to the next call. "
    "Otherwise use inplace=False there, or .clone() the input first.",
    [ChangedInputs],
)
