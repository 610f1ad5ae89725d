"""Watches emit and serialization, and ties each instruction to the node that it came from.

That tie is what an ETRecord would give, at twice the size of the `.pte`. Here it is made as each
instruction is appended, by the instruction's identity, since control flow moves them afterwards.
"""

import weakref
from dataclasses import replace
from typing import Any

from passlight.backends.registry import BLOB_READERS
from passlight.compat.emitter import EMITTER_MODULE, current_node, instructions_so_far
from passlight.events import Context, SpanDetails
from passlight.probes.compile.compile_steps import (
    Delegate,
    EmitStep,
    Emitted,
    SerializeStep,
    ToExecutorchStep,
)
from passlight.probes.compile.delegates import Delegates
from passlight.probes.compile.stages import is_on_the_model
from passlight.probes.core.calls import Call
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.probes.core.watchers import Patch, Watch
from passlight.readers import pte
from passlight.readers.anatomy import Anatomy, dissect
from passlight.readers.containers import Chunks


class _LoneEmits(SessionState):
    """Remembers programs emitted outside `to_executorch`, as by `LoweredBackendModule`."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.by_program_id: dict[int, EmitStep] = {}

    def add(self, program: Any, step: EmitStep) -> None:
        """Keeps a copy of `step` until the program is freed.

        The step itself refers to the program, and would keep it alive. Call this once `step`
        has ended, or the copy gets `step` as its parent.
        """
        call = Call(step.name, step.call.function, (), {})
        self.by_program_id[id(program)] = EmitStep(
            step.name,
            step.kind,
            call,
            programs=step.programs,
            instructions=step.instructions,
            weights=step.weights,
        )
        weakref.finalize(program, self.by_program_id.pop, id(program), None)


def _watch_instruction(tracing: Tracing, call: Call) -> Watch:
    """Notes which node the kernel call or delegate call that was just emitted came from."""
    step = tracing.enclosing(EmitStep)
    if step is None:
        return
    yield
    if call.error is not None:
        return
    emitter = call.args[0]
    target = call.argument(1)
    node = current_node(emitter)
    instruction = instructions_so_far(emitter)[-1]
    if hasattr(target, "processed_bytes"):
        known = tracing.state(Delegates).of(target.processed_bytes)
        delegate = known or Delegate(target.backend_id)
        index = instruction.instr_args.delegate_index
        source = Emitted(node, delegate=delegate, delegate_index=index)
    else:
        source = Emitted(node, op=target)
    step.seen[id(instruction)] = instruction, source


def _watch_view(tracing: Tracing, call: Call) -> Watch:
    """Notes the node of a view's instruction. Only a view of a dynamic size has one."""
    if (step := tracing.enclosing(EmitStep)) is not None:
        emitter = call.args[0]
        before = len(instructions_so_far(emitter))
        yield
        for instruction in instructions_so_far(emitter)[before:]:
            step.seen[id(instruction)] = instruction, Emitted(current_node(emitter), op=pte.VIEW)


def _watch_emit(tracing: Tracing, call: Call) -> Watch:
    """Records `emit_program`, and lists the source of each method's instructions."""
    name = "emit_program"
    given = call.argument(0, "methods")
    if not is_on_the_model(tracing, name):
        with tracing.running(Step(name, "stage", call, internal=True)):
            return (yield)
    programs = given if isinstance(given, dict) else {"forward": given}
    step = EmitStep(name, "stage", call, context=Context(stage=name), programs=programs)
    with tracing.running(step):
        yield
        if call.error is not None:
            return
        for plan in call.result.program.execution_plan:
            if plan.name in programs:
                seen = (
                    step.seen.get(id(instruction)) for instruction in plan.chains[0].instructions
                )
                step.instructions[plan.name] = [pair[1] if pair else None for pair in seen]
        step.seen.clear()
        step.weight_paths.clear()
        if isinstance(step.parent, ToExecutorchStep):
            step.parent.emit = step
    if step.parent is None:
        tracing.state(_LoneEmits).add(call.result.program, step)


def _watch_serialize(tracing: Tracing, call: Call) -> Watch:
    """Records the serialization that `to_executorch` does."""
    name = "serialize"
    outer = tracing.step
    if not isinstance(outer, ToExecutorchStep) or outer.emit is None:
        hidden = not is_on_the_model(tracing, name)
        context = Context(stage=None if hidden else name)
        with tracing.running(Step(name, "stage", call, internal=hidden, context=context)):
            return (yield)
    yield from _serializing(tracing, call, outer.emit)


def _watch_serialize_binary(tracing: Tracing, call: Call) -> Watch:
    """Records the serialization of a program emitted outside `to_executorch`."""
    given = call.argument(0, "pte_file", "program")
    emit = tracing.state(_LoneEmits).by_program_id.get(id(getattr(given, "program", given)))
    if emit is not None and tracing.step is None:
        yield from _serializing(tracing, call, emit)


def _chunks_of(cord: Any) -> Chunks:
    """Returns the bytes of a file that ExecuTorch has serialized, with no copy."""
    chunks = Chunks()
    cord.write_to_file(chunks)
    return chunks


def _anatomy(step: SerializeStep, program: Chunks) -> Anatomy:
    """Breaks down a program that was just serialized, with its `.ptd` files."""
    anatomy = dissect(program, step.name, BLOB_READERS, lambda _: step.weights, True)
    data_files = {
        name: dissect(data, name, {}, lambda _: {}, False) for name, data in step.data_files.items()
    }
    return replace(anatomy, data_files=data_files)


def _serializing(tracing: Tracing, call: Call, emit: EmitStep) -> Watch:
    """Watches a call that gives the `.pte`, alone or followed by its files of weights."""
    name = "serialize"
    step = SerializeStep(name, "stage", call, context=Context(stage=name), emit=emit)
    with tracing.running(step):
        yield
        if call.error is None:
            file, data = call.result if isinstance(call.result, tuple) else (call.result, {})
            chunks = _chunks_of(file)
            for tag, cord in data.items():
                step.data_files[tag.removesuffix(".ptd") + ".ptd"] = _chunks_of(cord)
            program = step.program = pte.decode(chunks)
            if tracing.wants("ops"):
                step.anatomy = _anatomy(step, chunks)
            details = SpanDetails(
                size_bytes=program.size,
                data_bytes=sum(map(len, step.data_files.values())) or None,
                fingerprint=program.fingerprint,
            )
            tracing.span_for(step).add(details)


_EMIT = "executorch.exir.emit"
PATCHES = (
    Patch("emit", f"{_EMIT}._emit_program", "emit_program", _watch_emit),
    Patch("source_map", EMITTER_MODULE, "_Emitter._emit_operator", _watch_instruction),
    Patch("source_map", EMITTER_MODULE, "_Emitter._emit_view", _watch_view),
    Patch("source_map", EMITTER_MODULE, "_Emitter._emit_delegate", _watch_instruction),
    Patch(
        "serialize",
        "executorch.exir._serialize._serialize",
        "serialize_for_executorch",
        _watch_serialize,
    ),
    Patch(
        "serialize",
        "executorch.exir._serialize._program",
        "serialize_pte_binary",
        _watch_serialize_binary,
    ),
)
