"""Watches emit and serialization: final counts, the memory plan and the source map."""

from dataclasses import dataclass, field
from typing import Any

from passlight.explain.hints import hint_for
from passlight.explain.runtime_errors import missing_from
from passlight.graphs.memory import memory_plan
from passlight.graphs.ops import functional_name, target_name
from passlight.graphs.places import node_fields
from passlight.probes.compile.changes import dump_stage
from passlight.probes.compile.delegates import Delegates
from passlight.probes.compile.stages import stage
from passlight.probes.core.patching import Call, Patch, Watch
from passlight.probes.core.steps import Step, Tracing
from passlight.probes.runtime.registry import installed_registry
from passlight.readers import pte
from passlight.store import sourcemap


@dataclass
class _Emitted:
    """A note, from emit to serialization."""

    programs: dict[str, Any]
    sources: dict[int, tuple[Any, Any, Any]] = field(default_factory=dict)
    """By the id of an instruction: itself, its node, and its op or lowered module."""
    methods: dict[str, list[sourcemap.InstructionSource]] = field(default_factory=dict)


def _watch_instruction(tracing: Tracing, call: Call) -> Watch:
    emitted, emitter = tracing.find(_Emitted), call.args[0]
    if emitted is not None:
        yield
        if call.error is None:
            instruction = emitter.chain.instructions[-1]
            emitted.sources[id(instruction)] = instruction, emitter.node, call.argument(1)


def _step(
    tracing: Tracing, emitted: _Emitted, method: str, instruction: Any
) -> sourcemap.InstructionSource:
    _, node, target = emitted.sources.get(id(instruction), (None, None, None))
    if node is None:
        return sourcemap.InstructionSource("", {})
    if not hasattr(target, "processed_bytes"):
        fields = node_fields(node) | {"op": target_name(target), "edge_op": functional_name(target)}
        return sourcemap.InstructionSource(target_name(target), fields)
    delegate = tracing.part(Delegates).of(target.processed_bytes)
    if delegate is not None:
        tracing.part(Delegates).emitted(delegate, method, instruction.instr_args.delegate_index)
    nodes = delegate.nodes if delegate else []
    return sourcemap.InstructionSource(target.backend_id, _shared_place(nodes), nodes)


def _shared_place(nodes: list[sourcemap.DelegateNode]) -> dict[str, Any]:
    """A delegate has a line, or a module, of its own when all that is in it comes from one."""
    shared: dict[str, Any] = {}
    for keys in (("model_file", "model_line", "model_code"), ("module",)):
        found = {tuple(map(n.fields.get, keys)) for n in nodes if n.fields.keys() > {"op", "node"}}
        shared |= dict(zip(keys, found.pop(), strict=True)) if len(found) == 1 else {}
    return shared


def _watch_emit(tracing: Tracing, call: Call) -> Watch:
    given, outer = call.argument(0, "methods"), tracing.step
    emitted = _Emitted(given if isinstance(given, dict) else {"forward": given})
    step = stage(tracing, call, "emit_program", ("to_executorch",))
    step.notes.append(emitted)
    with tracing.running(step):
        for method, program in () if step.internal else emitted.programs.items():
            dump_stage(tracing, "final", method, program)
        yield
        if call.error is not None or step.internal:
            return
        for plan in call.result.program.execution_plan:
            if plan.name in emitted.programs:
                instructions = plan.chains[0].instructions
                emitted.methods[plan.name] = [
                    _step(tracing, emitted, plan.name, i) for i in instructions
                ]
        emitted.sources.clear()
        if outer is not None:
            outer.notes.append(emitted)


def _warn_of_gaps(tracing: Tracing, program: pte.Program, emitted: _Emitted) -> None:
    registry = installed_registry()
    for name, steps in emitted.methods.items() if registry else ():
        assert registry is not None
        for gap in missing_from(registry, program.methods[name], steps):
            what = gap.reason.replace("this runtime", "the installed runtime")
            hint = hint_for("", None, None, gap.reason)
            tracing.recorder.warn(
                "missing_kernel" if gap.fields else "missing_backend",
                f"{what}, so {name} will not load here; a device's runtime may have it",
                {"method": name, "hint": hint, **gap.fields},
            )


def _lines(source_map: sourcemap.SourceMap) -> list[Any]:
    steps = [step for method in source_map.methods.values() for step in method]
    places = [step.fields for step in steps] + [n.fields for step in steps for n in step.inner]
    return [(place.get("model_file"), place.get("model_line")) for place in places]


def _report(tracing: Tracing, step: Step, program: pte.Program, emitted: _Emitted) -> None:
    recorder, span = tracing.recorder, tracing.span_for(step)
    span.fields |= {"size_bytes": program.size, "fingerprint": program.fingerprint}
    for name, source in emitted.programs.items() if tracing.wants("ops") else ():
        method = program.methods[name]
        counts = {"counts": method.ops(), "delegates": method.delegates()}
        recorder.event("ops.counted", {"stage": "final", "method": name, **counts})
        plan = {"method": name, "arenas": method.arenas, **memory_plan(source.graph_module)}
        recorder.event("memory.planned", plan)
    source_map = sourcemap.SourceMap(
        program.fingerprint,
        emitted.methods,
        f"{span.ids[0]:032x}",
        f"{span.ids[1]:016x}",
        recorder.folder.name,
        recorder.context.get("program"),
    )
    if source_map.path(recorder.folder).exists():
        earlier = sourcemap.load(source_map.path(recorder.folder))
        if _lines(earlier) != _lines(source_map):
            reason = "two models compiled to the same program; timings get the later one's lines"
            recorder.warn("source_map", reason)
    recorder.save(source_map.path(recorder.folder), lambda: source_map.save(recorder.folder))
    _warn_of_gaps(tracing, program, emitted)


def _watch_serialize(tracing: Tracing, call: Call) -> Watch:
    emitted = tracing.find(_Emitted)
    step = stage(tracing, call, "serialize", ("to_executorch",))
    with tracing.running(step):
        yield
        if call.error is None and emitted is not None and not step.internal:
            chunks = pte.Chunks()
            call.result[0].write_to_file(chunks)
            _report(tracing, step, pte.decode(chunks), emitted)


_EMIT = "executorch.exir.emit"
PATCHES = (
    Patch("emit", f"{_EMIT}._emit_program", "emit_program", _watch_emit),
    Patch("source_map", f"{_EMIT}._emitter", "_Emitter._emit_operator", _watch_instruction),
    Patch("source_map", f"{_EMIT}._emitter", "_Emitter._emit_delegate", _watch_instruction),
    Patch(
        "serialize",
        "executorch.exir._serialize._serialize",
        "serialize_for_executorch",
        _watch_serialize,
    ),
)
