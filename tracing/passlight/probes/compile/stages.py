"""Watches the stages from export to `to_executorch`.

A stage here is a call of the export or lowering API, such as `to_edge`. A stage works on the model
when the script calls it, or when its caller is listed in `_CALLED_ON_THE_MODEL_BY`.
Anywhere else it is hidden work: passes, partitioners, backends and quantizers all export and lower
small graphs of their own. Such a stage is `internal`, and gets a span at most.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from passlight.compat.executorch import PROGRAM_MODULE, edge_programs, method_on_stack
from passlight.events import Context, Place
from passlight.explain.script_lines import examples_line
from passlight.findings import Finding
from passlight.graphs.dynamic_sizes import marked_dims, size_names
from passlight.probes.compile import stacks
from passlight.probes.compile.compile_steps import (
    ExportStep,
    LoweringStep,
    RewriteStep,
    ToBackendStep,
    ToExecutorchStep,
)
from passlight.probes.compile.lowerings import Lowerings
from passlight.probes.compile.models import Models
from passlight.probes.compile.size_guards import KnownSizes
from passlight.probes.core.calls import Call
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Tracing
from passlight.probes.core.watchers import Patch, Watch, Watcher
from passlight.recorder.open_spans import message_of
from passlight.rules.compile_failures import explain_export
from passlight.rules.size_fixed import example_of_one, explain_violation

LOWER = "to_edge_transform_and_lower"
_VIOLATION = re.compile("Constraints violated|conflicts? between user-specified")
"""Matches torch's messages for a dynamic size that the model does not allow."""
_CALLED_ON_THE_MODEL_BY = {
    "run_decompositions": ("to_edge", LOWER, "to_executorch"),
    "transform": (LOWER,),
    "to_backend": (LOWER,),
    "emit_program": ("to_executorch",),
    "serialize": ("to_executorch",),
}
"""For each stage, the stages that call it on the user's model."""


def is_on_the_model(tracing: Tracing, stage: str) -> bool:
    """Returns whether a stage of this name, begun now, works on the model and not on a hidden
    graph.
    """
    outer = tracing.step
    if outer is None:
        return True
    callers = _CALLED_ON_THE_MODEL_BY.get(stage, ())
    return not outer.internal and outer.kind == "stage" and outer.name in callers


def method_in_progress(tracing: Tracing) -> str | None:
    """Returns the method that a stage over several is working on, if the context does not say."""
    stage = tracing.enclosing(LoweringStep)
    if stage is None or tracing.recorder.context.method is not None:
        return None
    return method_on_stack(stage.programs)


def _unless_hidden(watch: Callable[[Tracing, Call], Watch]) -> Watcher:
    """Decorates a watcher so that it only sees stages that work on the model.

    Any other call becomes a plain internal step.
    """

    def watcher(tracing: Tracing, call: Call) -> Watch:
        outer = tracing.step
        if outer is None or is_on_the_model(tracing, call.name):
            return (yield from watch(tracing, call))
        recorded = outer.span is not None and tracing.wants("pass", call.name)
        with tracing.running(Step(call.name, "stage", call, internal=True), recorded):
            yield

    return watcher


def _explain_export(
    marked: Sequence[tuple[Any, int, Any]],
    examples_at: Place | None,
    known: KnownSizes,
    error: BaseException,
) -> Finding:
    """Explains a failed export, by the guards on its sizes where those are the cause."""
    dims = {marker.__name__: marker for _, _, marker in marked if hasattr(marker, "__name__")}
    message = message_of(error)
    violation = None
    if _VIOLATION.search(message):
        violation = example_of_one(marked, examples_at)
        violation = violation or explain_violation(message, list(known.guards.values()), dims)
    return violation or explain_export(error, known.made_at)


@_unless_hidden
def _watch_export(tracing: Tracing, call: Call) -> Watch:
    """Records `torch.export.export`, and notes the names of its dynamic sizes."""
    step = ExportStep(call.name, "stage", call, context=Context(stage=call.name))
    step.details.append(tracing.state(Models).exporting(call.argument(0, "mod")))
    step.examples_at = examples_line()
    if (shapes := call.kwargs.get("dynamic_shapes")) is not None:
        examples = call.argument(1, "args"), call.argument(2, "kwargs")
        step.marked = marked_dims(call.argument(0, "mod"), *examples, shapes)
    known = tracing.state(KnownSizes)
    step.explain = functools.partial(_explain_export, step.marked, step.examples_at, known)
    with tracing.running(step):
        yield
        if call.error is None:
            known.names |= size_names(call.result)
            if call.kwargs.get("strict"):
                stacks.mark_as_whole(call.result)


@_unless_hidden
def _watch_rewrite(tracing: Tracing, call: Call) -> Watch:
    """Records decomposition or quantization, which turn one graph into another."""
    context = Context(stage=call.name, method=method_in_progress(tracing))
    step = RewriteStep(call.name, "stage", call, context=context)
    step.graph = step.snapshot(call.argument(0))
    with tracing.running(step):
        yield


@contextlib.contextmanager
def _lowering(tracing: Tracing, step: LoweringStep) -> Iterator[None]:
    """Runs a stage with its lowering and its method as context, and notes what it gives."""
    step.context = Context(stage=step.name, program=step.state.lowering.number)
    if step.parent is None:
        step.details.append(tracing.state(Models).lowering(step.programs.values()))
    if len(step.programs) == 1:
        ((method, program),) = step.programs.items()
        step.context = replace(step.context, method=method)
        step.graph = step.snapshot(program)
    with tracing.running(step):
        yield
        if step.gives is not None and step.call.error is None:
            if isinstance(step, ToBackendStep):
                step.state = step.state.after(step.rounds)
            step.programs_after = programs_in(step.call.result)
            tracing.state(Lowerings).advance(step.state, step.call.result)


def programs_in(holder: Any) -> dict[str, Any]:
    """Returns the programs of a manager, of a dict, or one program alone.

    Empty for anything else.
    """
    programs = holder if isinstance(holder, dict) else edge_programs(holder) or {"forward": holder}
    return {
        name: program for name, program in programs.items() if hasattr(program, "graph_signature")
    }


@_unless_hidden
def _watch_entry(tracing: Tracing, call: Call) -> Watch:
    """Records `to_edge` or `to_edge_transform_and_lower`, where a lowering begins."""
    step = LoweringStep(
        call.name,
        "stage",
        call,
        state=tracing.state(Lowerings).begin(),
        programs=programs_in(call.argument(0, "programs")),
        is_entry=True,
        gives=None if call.name == LOWER else "edge",
    )
    known = tracing.state(KnownSizes)
    for program in step.programs.values():
        known.names = size_names(program) | known.names
    with _lowering(tracing, step):
        yield


def _watch_edge_half(tracing: Tracing, call: Call) -> Watch:
    """Records the first part of `to_edge_transform_and_lower` as a `to_edge` stage."""
    entry = tracing.step
    if isinstance(entry, LoweringStep) and entry.name == LOWER:
        step = LoweringStep(
            "to_edge",
            "stage",
            call,
            python_name=LOWER,
            state=entry.state,
            programs=entry.programs,
            gives="edge",
        )
        with _lowering(tracing, step):
            yield


@_unless_hidden
def _watch_transform(tracing: Tracing, call: Call) -> Watch:
    """Records `EdgeProgramManager.transform`."""
    manager = call.args[0]
    state = tracing.state(Lowerings).resume(manager)
    programs = programs_in(manager)
    step = LoweringStep(call.name, "stage", call, state=state, programs=programs, gives="transform")
    with _lowering(tracing, step):
        yield


def _watch_to_backend(tracing: Tracing, call: Call) -> Watch:
    """Watches the outermost `to_backend`, whether the manager's method or the function."""
    outer = tracing.step
    if programs_in(call.argument(0)) and not (outer and outer.name == "to_backend"):
        yield from _watch_partitioners_turn(tracing, call)


@_unless_hidden
def _watch_partitioners_turn(tracing: Tracing, call: Call) -> Watch:
    """Records a `to_backend` stage, and lists the methods that it will partition."""
    holder = call.argument(0)
    partitioner = call.argument(1)
    state = tracing.state(Lowerings).resume(holder)
    programs = programs_in(holder)
    step = ToBackendStep(call.name, "stage", call, state=state, programs=programs, gives="lowered")
    step.waiting = list(partitioner if isinstance(partitioner, dict) else programs)
    with _lowering(tracing, step):
        yield


@_unless_hidden
def _watch_to_executorch(tracing: Tracing, call: Call) -> Watch:
    """Records `to_executorch`, which finishes a lowering."""
    manager = call.args[0]
    lowerings = tracing.state(Lowerings)
    state = lowerings.resume(manager)
    lowerings.advance(state, manager)
    state.lowering.finished = True
    step = ToExecutorchStep(call.name, "stage", call, state=state, programs=programs_in(manager))
    with _lowering(tracing, step):
        yield
    # The two steps point at each other, and this one holds the whole `.pte`.
    step.emit = None


PT2E_MODULE = "torchao.quantization.pt2e.quantize_pt2e"
PATCHES = (
    Patch("export", "torch.export", "export", _watch_export),
    Patch(
        "decomposition",
        "torch.export.exported_program",
        "ExportedProgram.run_decompositions",
        _watch_rewrite,
    ),
    *(
        Patch("quantization", PT2E_MODULE, name, _watch_rewrite)
        for name in ("prepare_pt2e", "prepare_qat_pt2e", "convert_pt2e")
    ),
    Patch("to_edge", PROGRAM_MODULE, "to_edge", _watch_entry),
    Patch("to_edge", PROGRAM_MODULE, LOWER, _watch_entry),
    Patch("to_edge", PROGRAM_MODULE, "_gen_edge_manager_for_partitioners", _watch_edge_half),
    Patch("transform", PROGRAM_MODULE, "EdgeProgramManager.transform", _watch_transform),
    Patch("to_backend", PROGRAM_MODULE, "EdgeProgramManager.to_backend", _watch_to_backend),
    Patch("to_backend", "executorch.exir.backend.backend_api", "to_backend", _watch_to_backend),
    Patch(
        "to_executorch", PROGRAM_MODULE, "EdgeProgramManager.to_executorch", _watch_to_executorch
    ),
)
