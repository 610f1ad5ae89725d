"""Watches the stages from export to `to_executorch`."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

from passlight.explain.failures import explain_export
from passlight.graphs.snapshot import Snapshot
from passlight.probes.compile.changes import dump_stage, record_change, snapshot
from passlight.probes.compile.dumps import Dumps
from passlight.probes.compile.lowerings import Lowerings, Methods, Progress, method_in_progress
from passlight.probes.compile.partitioning import Partitioning
from passlight.probes.core.patching import Call, Patch, Watch, Watcher
from passlight.probes.core.steps import Part, Step, Tracing

_LOWER = "to_edge_transform_and_lower"
_WITHIN = {
    "run_decompositions": ("to_edge", _LOWER, "to_executorch"),
    "transform": (_LOWER,),
    "to_backend": (_LOWER,),
}


class _Exports(Part):
    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.dumped = weakref.WeakSet[Any]()


def stage(tracing: Tracing, call: Call, name: str, within: tuple[str, ...] = ()) -> Step:
    """A stage works on the model at the top, or directly in one of the stages `within`.

    Anywhere else it is the hidden work of a pass, a partitioner, a backend or a quantizer.
    """
    outer = tracing.step
    hidden = outer is not None and not (outer.kind == "stage" and outer.name in within)
    return Step(name, "stage", call, internal=hidden, context={} if hidden else {"stage": name})


def _over(tracing: Tracing, step: Step, progress: Progress, programs: Mapping[str, Any]) -> None:
    """Tells the steps inside `step` which lowering and which methods they work on."""
    step.notes += [progress.lowering, Methods(tuple(programs))]
    step.context = {**step.context, "program": progress.lowering.number}
    if len(programs) == 1:
        ((method, program),) = programs.items()
        step.context = {**step.context, "method": method}
        step.graph = snapshot(tracing, program)


def _on_the_model(watch: Callable[[Tracing, Call, Step], Watch]) -> Watcher:
    """Gives `watch` its stage's step. A hidden stage is not watched, and gets a span at most."""

    def watcher(tracing: Tracing, call: Call) -> Watch:
        step, outer = stage(tracing, call, call.name, _WITHIN.get(call.name, ())), tracing.step
        if outer is None or not (step.internal or outer.internal):
            return (yield from watch(tracing, call, step))
        with tracing.running(step, outer.span is not None and tracing.wants("pass", step.name)):
            yield

    return watcher


@_on_the_model
def _watch_export(tracing: Tracing, call: Call, step: Step) -> Watch:
    step.explain = explain_export
    with tracing.running(step):
        yield
        if graph := snapshot(tracing, call.result):
            record_change(tracing, step, graph)
            tracing.part(Lowerings).exported = graph.counts
            dump_stage(tracing, "export", "forward", call.result)
            tracing.part(_Exports).dumped.add(call.result)


@_on_the_model
def _watch_rewrite(tracing: Tracing, call: Call, step: Step) -> Watch:
    """Decomposition and quantization, which take a graph and give a new one."""
    step.context = {**step.context, **method_in_progress(tracing)}
    step.graph = snapshot(tracing, call.argument(0))
    with tracing.running(step):
        yield
        after = snapshot(tracing, call.result)
        if after and record_change(tracing, step, after) and tracing.wants("graph"):
            tracing.part(Dumps).graph(after, step.name, before=step.graph, with_json=True)


def _count(tracing: Tracing, progress: Progress, name: str, programs: Mapping[str, Any]) -> None:
    for method, program in programs.items():
        if tracing.wants("ops") and (graph := snapshot(tracing, program)):
            fields = {"stage": name, "method": method, "counts": graph.counts}
            tracing.part(Lowerings).count(progress.lowering, fields)
        if name != "export" or method != "forward" or program not in tracing.part(_Exports).dumped:
            dump_stage(tracing, name, method, program)


def _reach_edge(tracing: Tracing, progress: Progress, manager: Any) -> None:
    _count(tracing, progress, "edge", manager._edge_programs)
    tracing.part(Lowerings).advance(progress, manager, manager._edge_programs)


@_on_the_model
def _watch_entry(tracing: Tracing, call: Call, step: Step) -> Watch:
    """`to_edge` and `to_edge_transform_and_lower`, where a lowering begins."""
    given = call.argument(0, "programs")
    programs = given if isinstance(given, dict) else {"forward": given}
    programs = {name: each for name, each in programs.items() if hasattr(each, "graph_signature")}
    lowerings = tracing.part(Lowerings)
    progress = lowerings.begin()
    progress.lowering.meant_to_lower = call.name == _LOWER
    _over(tracing, step, progress, programs)
    step.notes.append(progress)
    with tracing.running(step):
        _count(tracing, progress, "export", programs)
        yield
        if call.error is None and call.name == "to_edge":
            _reach_edge(tracing, progress, call.result)
        elif call.error is None and (head := progress.lowering.head) and head.rounds:
            lowerings.settle(head)


def _watch_edge_half(tracing: Tracing, call: Call) -> Watch:
    """The part of `to_edge_transform_and_lower` that does what `to_edge` does."""
    progress = tracing.find(Progress)
    if progress is not None:
        step = stage(tracing, call, "to_edge", (_LOWER,))
        step.python_name = _LOWER
        with tracing.running(step):
            yield
            if call.error is None:
                _reach_edge(tracing, progress, call.result)


@_on_the_model
def _watch_transform(tracing: Tracing, call: Call, step: Step) -> Watch:
    progress = tracing.part(Lowerings).resume(call.args[0])
    _over(tracing, step, progress, call.args[0]._edge_programs)
    with tracing.running(step):
        yield
        if call.error is None:
            programs = call.result._edge_programs
            tracing.part(Lowerings).advance(progress, call.result, programs)
            for method, program in programs.items():
                dump_stage(tracing, "transform", method, program)


def _watch_to_backend(tracing: Tracing, call: Call) -> Watch:
    """The manager's method, and the function that takes one program and one partitioner."""
    holder, outer = call.argument(0), tracing.step
    has_programs = hasattr(holder, "_edge_programs") or hasattr(holder, "graph_signature")
    if has_programs and not (outer and outer.name == "to_backend"):
        yield from _watch_lowering(tracing, call)


@_on_the_model
def _watch_lowering(tracing: Tracing, call: Call, step: Step) -> Watch:
    holder, partitioner = call.argument(0), call.argument(1)
    is_manager = hasattr(holder, "_edge_programs")
    given = holder._edge_programs if is_manager else {"forward": holder}
    lowerings = tracing.part(Lowerings)
    progress = lowerings.resume(holder)
    _over(tracing, step, progress, given)
    partitioning = Partitioning(list(partitioner if isinstance(partitioner, dict) else given))
    step.notes.append(partitioning)
    with tracing.running(step):
        yield
        if call.error is None:
            programs = call.result._edge_programs if is_manager else {"forward": call.result}
            lowerings.advance(progress.after(partitioning.rounds), call.result, programs)
            if tracing.wants("pass"):
                step.graph = Snapshot(*(each.graph_module for each in given.values()))
                record_change(tracing, step, Snapshot(*(p.graph_module for p in programs.values())))
            for method, program in programs.items():
                dump_stage(tracing, "lowered", method, program)


@_on_the_model
def _watch_to_executorch(tracing: Tracing, call: Call, step: Step) -> Watch:
    manager, lowerings = call.args[0], tracing.part(Lowerings)
    progress = lowerings.advance(lowerings.resume(manager), manager, manager._edge_programs)
    _over(tracing, step, progress, manager._edge_programs)
    with tracing.running(step):
        lowerings.settle(progress)
        progress.lowering.finished = True
        yield


_PROGRAM = "executorch.exir.program._program"
_QUANTIZE = "torchao.quantization.pt2e.quantize_pt2e"
PATCHES = (
    Patch("export", "torch.export", "export", _watch_export),
    Patch(
        "decomposition",
        "torch.export.exported_program",
        "ExportedProgram.run_decompositions",
        _watch_rewrite,
    ),
    *(
        Patch("quantization", _QUANTIZE, name, _watch_rewrite)
        for name in ("prepare_pt2e", "prepare_qat_pt2e", "convert_pt2e")
    ),
    Patch("to_edge", _PROGRAM, "to_edge", _watch_entry),
    Patch("to_edge", _PROGRAM, _LOWER, _watch_entry),
    Patch("to_edge", _PROGRAM, "_gen_edge_manager_for_partitioners", _watch_edge_half),
    Patch("transform", _PROGRAM, "EdgeProgramManager.transform", _watch_transform),
    Patch("to_backend", _PROGRAM, "EdgeProgramManager.to_backend", _watch_to_backend),
    Patch("to_backend", "executorch.exir.backend.backend_api", "to_backend", _watch_to_backend),
    Patch("to_executorch", _PROGRAM, "EdgeProgramManager.to_executorch", _watch_to_executorch),
)
