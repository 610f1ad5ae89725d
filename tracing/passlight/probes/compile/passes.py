"""Sees every pass run, by whichever route it is called."""

import contextlib
import functools
import inspect
import sys
from typing import Any

from passlight.probes.compile.changes import record_change, snapshot
from passlight.probes.compile.dumps import Dumps
from passlight.probes.compile.lowerings import method_in_progress
from passlight.probes.core.patching import Call, Patch, Watch, original, watched
from passlight.probes.core.steps import Step, Tracing

_BASES = {"PassBase", "ExportedProgramPassBase"}
_MANAGERS = {"PassManager"}
_PROGRAM = "executorch.exir.program._program"


def _inherits(value: Any, names: set[str]) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return any(base.__name__ in names for base in kind.__mro__)


def _run_pass(tracing: Tracing, call: Call, name: str, subject: Any, given: Any) -> Watch:
    outer = tracing.step
    if outer is None and "executorch.exir" not in sys.modules:
        return
    before = snapshot(tracing, given)
    context = {"pass": name, **method_in_progress(tracing)}
    step = Step(name, "pass", call, name, subject, context=context, graph=before)
    if outer and outer.kind == "pass" and outer.graph and before:
        # A pass may run others on the graph that it was given, or on patterns of its own.
        step.internal = not _same_model(outer, before.inputs)
    with tracing.running(step, tracing.wants("pass", name)):
        yield
        dumping = tracing.wants("graph", name) and not step.internal
        if call.error is None and (step.span is not None or dumping):
            after = snapshot(tracing, call.result) or snapshot(tracing, given)
            if after and record_change(tracing, step, after) and dumping:
                tracing.part(Dumps).graph(after, name, before=before)


def _same_model(outer: Step, inputs: list[str]) -> bool:
    assert outer.graph is not None
    known = set(outer.graph.inputs)
    return 2 * len(known.intersection(inputs)) > min(len(known), len(inputs)) or not known


def _watch_method(tracing: Tracing, call: Call) -> Watch:
    instance, outer = call.args[0] if call.args else None, tracing.step
    if (outer and outer.subject is instance) or not _inherits(instance, _BASES):
        return
    # Arm's adapter stands in for the pass that it holds.
    adapted = vars(instance).get("graph_pass") if hasattr(instance, "__dict__") else None
    if adapted is not None and _reports_itself(adapted):
        return
    name = _name_of(instance if adapted is None else adapted)
    planning = (
        outer and outer.name == "to_executorch" and _inherits(instance, {"MemoryPlanningPass"})
    )
    context = {"stage": "memory_planning", **method_in_progress(tracing)} if planning else {}
    stage = Step("memory_planning", "stage", call, context=context)
    with tracing.running(stage) if planning else contextlib.nullcontext():
        yield from _run_pass(tracing, call, name, instance, call.argument(1))


def _watch_function(tracing: Tracing, call: Call) -> Watch:
    outer = tracing.step
    if not (outer and outer.kind == "pass" and outer.name == call.name):
        yield from _run_pass(tracing, call, call.name, None, call.argument(0))


_LISTED = Patch("passes", "", "", _watch_function)


def _name_of(function: Any) -> str:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return str(function.__name__ if inspect.isroutine(function) else type(function).__name__)


def _reports_itself(function: Any) -> bool:
    """Whether calling it is bound to reach a pass that gets a span under its own name."""
    function = inspect.unwrap(function)
    if _inherits(getattr(function, "__self__", function), _BASES | _MANAGERS):
        return (
            not inspect.ismethod(function) or original(function.__func__) is not function.__func__
        )
    if getattr(function, "__name__", "") != "<lambda>":
        return False
    held = [*(function.__defaults__ or ()), *inspect.getclosurevars(function).nonlocals.values()]
    return any(_inherits(each, _BASES) for each in held)


def _with_spans(passes: list[Any]) -> list[Any]:
    def wrap(function: Any) -> Any:
        wrapper = watched(_LISTED, function, _name_of(function))
        # Managers name the failing pass in their error, and the message must stay the same.
        wrapper.__name__ = (
            function.__name__ if inspect.isfunction(function) else type(function).__name__
        )
        return wrapper

    return [each if not callable(each) or _reports_itself(each) else wrap(each) for each in passes]


def _watch_manager(tracing: Tracing, call: Call) -> Watch:
    manager = call.args[0]
    if getattr(manager, "constraints", None) and not getattr(manager, "_validated", True):
        # Constraints compare the passes themselves. If they cannot be met, the call says so.
        with contextlib.suppress(Exception):
            manager.validate() if hasattr(manager, "validate") else manager.solve_constraints()
        if not manager._validated:
            return
    passes = manager.passes
    standing_in = _with_spans(passes)
    real = {id(wrapper): each for wrapper, each in zip(standing_in, passes, strict=True)}
    manager.passes = list(standing_in)
    try:
        yield
    finally:
        # A pass may have added others to its manager meanwhile.
        after = [real.get(id(each), each) for each in manager.passes]
        manager.passes = passes if list(map(id, after)) == list(map(id, passes)) else after


def _watch_pass_list(tracing: Tracing, call: Call) -> Watch:
    yield
    if call.error is None:
        call.result = _with_spans(call.result)


_FX = "torch.fx.passes"
_PASSES = "executorch.exir.passes"
_INLINE = {
    _PROGRAM: ["lift_constant_tensor_pass"],
    _PASSES: ["dead_code_elimination_pass", "to_scratch_op_pass"],
    f"{_PASSES}.constant_prop_pass": ["constant_prop_pass"],
    f"{_PASSES}.convert_constant_dim_order_pass": ["convert_constant_dim_order_pass"],
    f"{_PASSES}.external_constants_pass": [
        "external_constants_pass",
        "external_mutable_weights_pass",
        "delegate_external_constants_pass_unlifted",
    ],
    f"{_PASSES}.insert_write_back_for_buffers_pass": ["insert_write_back_for_buffers_pass"],
    f"{_PASSES}.quant_fusion_pass": ["quant_fusion_and_const_prop_pass"],
    f"{_PASSES}.reinplace": ["reinplace_pass"],
    f"{_PASSES}.remove_unused_parameters_pass": ["remove_unused_parameters_pass"],
    f"{_PASSES}.weights_to_outputs_pass": ["weights_to_outputs_pass"],
    "torch.export._remove_auto_functionalized_pass": ["unsafe_remove_auto_functionalized_pass"],
}


def inline_pass(module: str, name: str) -> Patch:
    """The patch for a pass that is a plain function, called by name."""
    return Patch(f"passes.{name}", module, name, _watch_function)


PATCHES = (
    *(
        Patch("passes", module, f"{base}.{method}", _watch_method, subclasses=True)
        for module, base in (
            (f"{_FX}.infra.pass_base", "PassBase"),
            ("executorch.exir.pass_base", "ExportedProgramPassBase"),
        )
        for method in ("__call__", "call", "run")
    ),
    *(
        Patch("pass_managers", module, f"{manager}.__call__", _watch_manager)
        for module, manager in (
            (f"{_FX}.infra.pass_manager", "PassManager"),
            (f"{_FX}.pass_manager", "PassManager"),
            ("executorch.exir.pass_manager", "ExportedProgramPassManager"),
        )
    ),
    Patch("pass_managers", _PROGRAM, "edge_to_executorch_passes", _watch_pass_list),
    *(inline_pass(module, name) for module, names in _INLINE.items() for name in names),
)
