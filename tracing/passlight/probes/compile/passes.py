"""Sees every pass run, by whichever route it is called.

- A pass that is an object is seen through `__call__`, `call` or `run` of its class, whichever is
  entered first.
- A function in a manager's list is swapped for a wrapper for the length of the manager's call.
- A function that upstream calls by name is patched where it is defined.
"""

import contextlib
import functools
import inspect
import sys
from typing import Any

from passlight.backends.registry import BACKENDS
from passlight.compat.executorch import PROGRAM_MODULE
from passlight.compat.pytorch import has_unsolved_constraints
from passlight.events import Context
from passlight.graphs.snapshot import Snapshot
from passlight.probes.compile.compile_steps import PassStep
from passlight.probes.compile.stages import method_in_progress
from passlight.probes.core.calls import Call
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Tracing
from passlight.probes.core.watchers import Patch, Watch
from passlight.probes.core.wrappers import original, wrap

_BASES = {"PassBase", "ExportedProgramPassBase"}
_MANAGERS = {"PassManager"}
_ADAPTERS = [backend.pass_adapter for backend in BACKENDS if backend.pass_adapter]


def _inherits(value: object, names: set[str]) -> bool:
    """Returns whether a class or an instance has a base class with one of these names."""
    kind = value if isinstance(value, type) else type(value)
    return any(base.__name__ in names for base in kind.__mro__)


def _run_pass(tracing: Tracing, call: Call, name: str, subject: object, given: object) -> Watch:
    """Runs one pass as a step. `given` is the module or program that the pass works on."""
    outer = tracing.step
    if outer is None and "executorch.exir" not in sys.modules:
        return
    context = Context(pass_name=name, method=method_in_progress(tracing))
    step = PassStep(
        name, "pass", call, python_name=name, subject=subject, context=context, given=given
    )
    step.graph = step.snapshot(given)
    # A pass may run others on the graph that it was given, or on patterns of its own.
    if isinstance(outer, PassStep) and outer.graph and step.graph:
        step.internal = outer.internal or not _is_same_model(outer.graph, step.graph)
    with tracing.running(step, tracing.wants("pass", name)):
        yield


def _is_same_model(outer: Snapshot, inner: Snapshot) -> bool:
    """Returns whether two graphs are of one model: most inputs have the same names."""
    known = set(outer.inputs)
    inputs = inner.inputs
    return not known or 2 * len(known.intersection(inputs)) > min(len(known), len(inputs))


def _adapted_by(instance: object) -> Any:
    """Returns the pass that a backend's adapter stands in for. None if `instance` is no adapter."""
    attributes = getattr(instance, "__dict__", {})
    return next((attributes[name] for name in _ADAPTERS if name in attributes), None)


def _watch_method(tracing: Tracing, call: Call) -> Watch:
    """Watches a pass that is an object. Memory planning also gets a stage of its own."""
    instance = call.args[0] if call.args else None
    outer = tracing.step
    if (outer and outer.subject is instance) or not _inherits(instance, _BASES):
        return
    adapted = _adapted_by(instance)
    if adapted is not None and _reports_itself(adapted):
        return
    name = _name_of(instance if adapted is None else adapted)
    with contextlib.ExitStack() as stack:
        if outer and outer.name == "to_executorch" and _inherits(instance, {"MemoryPlanningPass"}):
            context = Context(stage="memory_planning", method=method_in_progress(tracing))
            stage = Step("memory_planning", "stage", call, context=context)
            stack.enter_context(tracing.running(stage))
        yield from _run_pass(tracing, call, name, instance, call.argument(1))


def _watch_function(tracing: Tracing, call: Call) -> Watch:
    """Watches a pass that is a plain function."""
    outer = tracing.step
    if not (outer and outer.kind == "pass" and outer.name == call.name):
        yield from _run_pass(tracing, call, call.name, None, call.argument(0))


_LISTED = Patch("passes", "", "", _watch_function)
"""The patch for functions in a manager's list. It has no target, as they are wrapped by hand."""


def _name_of(function: Any) -> str:
    """Returns a pass's name, looking through decorators and `functools.partial`."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return str(function.__name__ if inspect.isroutine(function) else type(function).__name__)


def _reports_itself(function: Any) -> bool:
    """Returns whether calling `function` reaches a pass that already gets its own span."""
    function = inspect.unwrap(function)
    if _inherits(getattr(function, "__self__", function), _BASES | _MANAGERS):
        return (
            not inspect.ismethod(function) or original(function.__func__) is not function.__func__
        )
    if getattr(function, "__name__", "") != "<lambda>":
        return False
    captured = [
        *(function.__defaults__ or ()),
        *inspect.getclosurevars(function).nonlocals.values(),
    ]
    return any(_inherits(value, _BASES) for value in captured)


def _with_spans(passes: list[Any]) -> list[Any]:
    """Returns the passes, with a wrapper around each that would otherwise get no span."""

    def standing_in(function: Any) -> Any:
        wrapper = wrap(_LISTED, function, _name_of(function))
        # Managers name the failing pass in their error, and the message must stay the same.
        wrapper.__name__ = (
            function.__name__ if inspect.isfunction(function) else type(function).__name__
        )
        return wrapper

    return [
        standing_in(listed_pass)
        if callable(listed_pass) and not _reports_itself(listed_pass)
        else listed_pass
        for listed_pass in passes
    ]


def _watch_manager(tracing: Tracing, call: Call) -> Watch:
    """Swaps a manager's passes for wrapped ones during its call, and then restores them."""
    manager = call.args[0]
    if has_unsolved_constraints(manager):
        # Constraints compare the passes themselves. If they cannot be met, the call says so.
        with contextlib.suppress(Exception):
            if hasattr(manager, "validate"):
                manager.validate()
            else:
                manager.solve_constraints()
        if has_unsolved_constraints(manager):
            return
    passes = manager.passes
    standing_in = _with_spans(passes)
    unwrapped = {
        id(wrapper): listed_pass for wrapper, listed_pass in zip(standing_in, passes, strict=True)
    }
    manager.passes = list(standing_in)
    try:
        yield
    finally:
        # A pass may have added others to its manager meanwhile.
        after = [unwrapped.get(id(listed_pass), listed_pass) for listed_pass in manager.passes]
        manager.passes = passes if list(map(id, after)) == list(map(id, passes)) else after


def _watch_pass_list(tracing: Tracing, call: Call) -> Watch:
    """Wraps the passes in the list that `to_executorch` runs without a manager."""
    yield
    if call.error is None:
        call.result = _with_spans(call.result)


_FX = "torch.fx.passes"
_PASSES = "executorch.exir.passes"
_INLINE = {
    PROGRAM_MODULE: ["lift_constant_tensor_pass"],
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
"""The passes that upstream calls directly as functions, by their module."""


def _inline_pass(module: str, name: str) -> Patch:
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
    Patch("pass_managers", PROGRAM_MODULE, "edge_to_executorch_passes", _watch_pass_list),
    *(_inline_pass(module, name) for module, names in _INLINE.items() for name in names),
    *(_inline_pass(at.module, at.name) for backend in BACKENDS for at in backend.inline_passes),
)
