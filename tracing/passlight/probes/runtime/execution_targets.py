"""Finds the method that a call executes, and caches what each execution needs to know of it."""

import importlib
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from passlight.compat import otel
from passlight.graphs.tensors import is_tensor, shapes_text
from passlight.interruptions import Held
from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.probes.runtime import loaded_programs
from passlight.probes.runtime.aborts import record_abort
from passlight.probes.runtime.buffers import EtdumpBuffer
from passlight.probes.runtime.loaded_programs import LoadedMethod, LoadedProgram
from passlight.probes.runtime.timekeeping import Timings
from passlight.rules.call_inputs import unnoticed_problems

if TYPE_CHECKING:
    from passlight.profiling.live_statistics import Calls, LiveProfile

_BY_NAME = ("run_method", "plan_execute")
"""The bindings' calls that take the method's name as an argument."""
_NEW_WITH_SPAN = 32
"""A method's first so many input signatures each get a span for being new."""
_MAX_SIGNATURES = 4096
"""The most input signatures that are remembered for a method, which bounds memory."""


@dataclass(frozen=True, slots=True)
class Target:
    """Caches what every execution needs to know about its method.

    It holds no object of the bindings, so it keeps no program alive.
    """

    name: str
    program: LoadedProgram
    buffer: EtdumpBuffer
    profile: "LiveProfile"
    seen: "dict[Hashable, Calls]" = field(default_factory=dict)
    """Where calls are counted, by the sizes and strides of their inputs."""

    def meet(self, signature: Hashable, inputs: Sequence[Any] | None) -> "tuple[Calls, bool]":
        """Registers an input signature that the method has not had before.

        Returns where such calls are counted, and whether this call gets a span. Past the
        first few signatures, only inputs with a problem that the runtime overlooks get one.
        """
        calls = self.profile.calls_of(shapes_text(inputs))
        if len(self.seen) >= _MAX_SIGNATURES:
            return calls, False
        self.seen[signature] = calls
        specs = self.program.contents.input_specs(self.name)
        return calls, len(self.seen) <= _NEW_WITH_SPAN or bool(unnoticed_problems(specs, inputs))


class Targets(SessionState):
    """Holds the `Target` of each method that has executed, for a call to find in one lookup."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.timings = tracing.state(Timings)
        self.tensor_class: type[Any] = importlib.import_module("torch").Tensor
        """The bindings have imported torch by the time that they execute anything."""
        self.host_context = otel.context_getter()
        """Gives the application's OpenTelemetry context, which is empty if it has no span."""
        self.known: dict[tuple[int, str | None], Target] = {}
        """The targets, by the called object's id and the method's name if the call gives one."""
        self._watched: dict[tuple[int, str | None], weakref.ref[Any]] = {}

    def on_fatal_check(self, call: Call, log: str) -> None:
        """Records why an execution is about to abort the process."""
        method = method_called(self.tracing, call)
        record_abort(self.tracing, method.program.contents, method.name, call, log, inputs_of(call))

    def find(self, call: Call) -> Target | None:
        """Returns the target of the method that is called, or None if executions are not timed."""
        method_name = str(call.argument(1, "method_name")) if call.name in _BY_NAME else None
        key = id(call.args[0]), method_name
        target = self.known.get(key)
        # Without the topic "latency" nothing is timed. The topic "runtime" adds op timings to it.
        if target is None and self.tracing.wants("latency"):
            with Held():
                return self._add(key, call)
        return target

    def _add(self, key: tuple[int, str | None], call: Call) -> Target:
        """Makes the target for a first call, and keeps it until the called object is freed."""

        def forget(_: object) -> None:
            self.known.pop(key, None)
            self._watched.pop(key, None)

        method = method_called(self.tracing, call)
        program = method.program
        buffer = method.program.buffer
        with buffer.lock:
            target = Target(method.name, program, buffer, self.timings.profile_of(method))
        self._watched[key] = weakref.ref(call.args[0], forget)
        self.known[key] = target
        return target


def method_called(tracing: Tracing, call: Call) -> LoadedMethod:
    """Returns the method that a call executes, whether on a method object or on a module."""
    called = call.args[0]
    if hasattr(called, "set_inputs"):
        return loaded_programs.method_of(tracing, called)
    name = "forward"
    if call.name in _BY_NAME:
        name = str(call.argument(1, "method_name"))
    return LoadedMethod(name, loaded_programs.program_of(tracing, called), called)


def inputs_of(call: Call) -> Sequence[Any] | None:
    """Returns the inputs that a call passes, or None if they are not known."""
    if call.name == "plan_execute":
        return None
    given = call.argument(2 if call.name == "run_method" else 1, "inputs")
    if isinstance(given, (list, tuple)):
        return given
    if given is None:
        return ()
    return [given] if is_tensor(given) else None


def signature_of(inputs: Sequence[Any] | None, tensor_class: type[Any]) -> Hashable:
    """Returns the sizes and strides of the input tensors, as a dictionary key."""
    signature: tuple[Hashable, ...] = ()
    try:
        for value in inputs or ():
            if isinstance(value, tensor_class):
                signature += (value.shape, value.stride())
    except RuntimeError:
        # A sparse tensor has no strides, and the runtime is about to refuse it.
        return None
    return signature
