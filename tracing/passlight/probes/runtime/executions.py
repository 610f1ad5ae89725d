"""Watches methods execute.

Every execution goes through `_watch_execute`, which numbers, times and counts it under the lock of
its program's ETDump buffer. Only a few executions also become steps, and get a span:

- Decided before the call: the sampler picks it, its inputs have new sizes or strides, or the
  application is recording an OpenTelemetry span of its own around it.
- Decided after the call: it failed, or it was an outlier (much slower than recent calls).

Running a model empties the processor's caches, which makes all Python around it slow. So the other
executions build no step and emit nothing, and `_watch_execute` calls few helpers. For the same
reason, whatever can be worked out once for a method belongs in `_Target`.
"""

import contextlib
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from time import perf_counter_ns, time_ns
from typing import TYPE_CHECKING, Any

from passlight.compat.executorch import BINDINGS
from passlight.events import Context, SpanDetails
from passlight.explain.input_mismatches import unnoticed_problems
from passlight.explain.runtime_log import has_run
from passlight.graphs.tensors import is_tensor, shapes_text
from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.probes.core.watchers import Patch, Watch
from passlight.probes.runtime import loaded_programs
from passlight.probes.runtime.aborts import record_abort
from passlight.probes.runtime.buffers import EtdumpBuffer, OpSpanParent
from passlight.probes.runtime.execute_step import ExecuteStep
from passlight.probes.runtime.loaded_programs import LoadedMethod, LoadedProgram
from passlight.probes.runtime.loading import explainer
from passlight.probes.runtime.native_log import NativeLog
from passlight.probes.runtime.timekeeping import Timings
from passlight.profiling.sampling import OTHER_SHAPES

if TYPE_CHECKING:
    from passlight.profiling.live_statistics import Calls, LiveProfile

_BY_NAME = ("run_method", "plan_execute")
"""The bindings' calls that take the method's name as an argument."""
_NEW_WITH_SPAN = 32
"""A method's first so many input signatures each get a span for being new."""
_MAX_SIGNATURES = 4096
"""The most input signatures that are remembered for a method, which bounds memory."""


@dataclass(frozen=True, slots=True)
class _Target:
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

    def is_outlier(self, call: Call, calls: "Calls", duration: int, slowed_by_us: bool) -> bool:
        """Returns whether an execution succeeded, and was much slower than recent ones like it."""
        # Calls under `OTHER_SHAPES` have mixed shapes, so their durations cannot be compared.
        if call.error is not None or slowed_by_us or calls.shape == OTHER_SHAPES:
            return False
        return self.profile.sampler.is_outlier(duration, calls.shape)


class _Targets(SessionState):
    """Holds the `_Target` of each method that has executed, for a call to find in one lookup."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.timings = tracing.state(Timings)
        self.known: dict[tuple[int, str | None], _Target] = {}
        """The targets, by the called object's id and the method's name if the call gives one."""
        self._watched: dict[tuple[int, str | None], weakref.ref[Any]] = {}

    def on_fatal_check(self, call: Call, log: str) -> None:
        """Records why an execution is about to abort the process."""
        method = _method_called(self.tracing, call)
        record_abort(self.tracing, method.program.contents, method.name, call, log, _inputs(call))

    def find(self, call: Call) -> _Target | None:
        """Returns the target of the method that is called, or None if executions are not timed."""
        method_name = str(call.argument(1, "method_name")) if call.name in _BY_NAME else None
        key = id(call.args[0]), method_name
        target = self.known.get(key)
        # Without the topic "latency" nothing is timed. The topic "runtime" adds op timings to it.
        if target is None and self.tracing.wants("latency"):
            return self._add(key, call)
        return target

    def _add(self, key: tuple[int, str | None], call: Call) -> _Target:
        """Makes the target for a first call, and keeps it until the called object is freed."""

        def forget(_: object) -> None:
            self.known.pop(key, None)
            self._watched.pop(key, None)

        method = _method_called(self.tracing, call)
        program = method.program
        buffer = method.program.buffer
        with buffer.lock:
            target = _Target(method.name, program, buffer, self.timings.profile_of(method))
        self._watched[key] = weakref.ref(call.args[0], forget)
        self.known[key] = target
        return target


def _method_called(tracing: Tracing, call: Call) -> LoadedMethod:
    """Returns the method that a call executes, whether on a method object or on a module."""
    called = call.args[0]
    if hasattr(called, "set_inputs"):
        return loaded_programs.method_of(tracing, called)
    name = "forward"
    if call.name in _BY_NAME:
        name = str(call.argument(1, "method_name"))
    return LoadedMethod(name, loaded_programs.program_of(tracing, called), called)


def _inputs(call: Call) -> Sequence[Any] | None:
    """Returns the inputs that a call passes, or None if they are not known."""
    if call.name == "plan_execute":
        return None
    given = call.argument(2 if call.name == "run_method" else 1, "inputs")
    if isinstance(given, (list, tuple)):
        return given
    if given is None:
        return ()
    return [given] if is_tensor(given) else None


def _signature(inputs: Sequence[Any] | None) -> Hashable:
    """Returns the sizes and strides of the input tensors, as a dictionary key."""
    try:
        return tuple([(value.shape, value.stride()) for value in inputs or () if is_tensor(value)])
    except RuntimeError:
        # A sparse tensor has no strides, and the runtime is about to refuse it.
        return None


def _step(
    tracing: Tracing, call: Call, name: str, program: LoadedProgram, log: NativeLog
) -> ExecuteStep:
    """Builds the step for an execution of the method `name`."""
    inputs = _inputs(call)
    return ExecuteStep(
        "execute",
        "execute",
        call,
        python_name="execute" if call.name in ("__call__", "call") else call.name,
        context=Context(method=name),
        explain=explainer(tracing, program.contents, name, log, inputs),
        method=name,
        program=program,
        inputs=inputs,
    )


class _ExecuteSpan:
    """Keeps an execution's step running, from construction until `close`."""

    def __init__(
        self, tracing: Tracing, step: ExecuteStep, details: SpanDetails, began: int | None = None
    ) -> None:
        """Starts the step. Pass `began`, in Unix ns, if the execution has already run."""
        step.details.append(details)
        step.has_run = began is not None
        self._tracing = tracing
        self._step = step
        self._stack = contextlib.ExitStack()
        self._stack.enter_context(tracing.running(step, recorded=began is None))
        if began is not None:
            step.began = began

    def parent_of_ops(
        self, began: int, duration: int, is_sampled: bool, is_outlier: bool
    ) -> OpSpanParent | None:
        """Returns the parent for this execution's op spans, or None if its ops get no spans."""
        if not is_sampled and not is_outlier:
            return None
        span = self._tracing.span_for(self._step)
        if not is_sampled:
            span.add(SpanDetails(outlier=True))
        return OpSpanParent(span, began, began + duration)

    def end(self, at: int) -> None:
        """Makes sure that the step has a span, and sets its end time in Unix nanoseconds."""
        self._tracing.span_for(self._step)
        self._step.ended = at

    def close(self) -> None:
        """Ends the step, which records the call's failure if there was one."""
        self._stack.close()


def _watch_failures(tracing: Tracing, call: Call) -> Watch:
    """Records a call only if it fails. This watches the calls that are not timed."""
    log = NativeLog(tracing.state(_Targets).on_fatal_check, call)
    with log:
        yield
    if call.error is not None:
        method = _method_called(tracing, call)
        step = _step(tracing, call, method.name, method.program, log)
        with tracing.running(step, recorded=False):
            pass


def _is_in_application_span(tracing: Tracing) -> bool:
    """Returns whether the application is recording an OpenTelemetry span of its own."""
    host = tracing.recorder.host
    return bool(host and host.context() and host.is_recording())


def _count_failure(timings: Timings, buffer: EtdumpBuffer, log: NativeLog, drains: int) -> None:
    """Keeps a failed execution out of the statistics. `drains` is `buffer.drains` as it began."""
    left_a_block = has_run(log.text) and buffer.drains == drains
    timings.count_failure(buffer, left_a_block)


def _watch_execute(tracing: Tracing, call: Call) -> Watch:
    """Numbers, times and counts one execution, and gives it a span if it needs one."""
    targets = tracing.state(_Targets)
    target = targets.find(call)
    if target is None:
        return (yield from _watch_failures(tracing, call))
    timings = targets.timings
    buffer = target.buffer
    profile = target.profile
    log = NativeLog(targets.on_fatal_check, call)
    span = None
    with buffer.lock:
        interrupted = buffer.running
        if interrupted not in (None, profile):
            # A signal handler is calling in the midst of another method's execution. That
            # execution's ETDump block is not yet listed, so it would be taken for this one's.
            timings.drain_before_strays(buffer)
        inputs = _inputs(call)
        is_new = False
        signature = _signature(inputs)
        calls = target.seen.get(signature)
        if calls is None:
            calls, is_new = target.meet(signature, inputs)
        with_span, with_ops = profile.sampler.next()
        execution_number = profile.sampler.executions
        drains_before = buffer.drains
        try:
            buffer.switch_to(profile)
            if with_span or is_new or _is_in_application_span(tracing):
                step = _step(tracing, call, target.name, target.program, log)
                step.is_new_input = is_new
                details = SpanDetails(execution=execution_number, shape=calls.shape)
                span = _ExecuteSpan(tracing, step, details)
            with log:
                began = time_ns()
                started = perf_counter_ns()
                yield
                duration = perf_counter_ns() - started

            failed = call.error is not None
            slowed_by_our_write = began <= timings.last_write_ended
            is_outlier = target.is_outlier(call, calls, duration, slowed_by_our_write)
            if span is None and (failed or is_outlier):
                step = _step(tracing, call, target.name, target.program, log)
                details = SpanDetails(execution=execution_number, shape=calls.shape)
                span = _ExecuteSpan(tracing, step, details, began)
            if failed:
                _count_failure(timings, buffer, log, drains_before)
            elif span is None:
                timings.count(buffer, calls, duration, None, drains_before)
            else:
                parent = span.parent_of_ops(began, duration, with_ops, is_outlier)
                timings.count(buffer, calls, duration, parent, drains_before)
                span.end(began + duration)
        finally:
            buffer.switch_to(interrupted)
            if span is not None:
                span.close()


_EXECUTING = {
    "ExecuTorchMethod": ("__call__", "call", "execute"),
    "ExecuTorchModule": ("__call__", "forward", "run_method", "plan_execute"),
}
# These patches share the probe name "runtime" with those in `loading`, so both are on or off
# together. Loading switches ETDump on, which is only safe while these patches drain its buffer.
PATCHES = (
    *(
        Patch("runtime", BINDINGS, f"{kind}.{name}", _watch_execute)
        for kind, names in _EXECUTING.items()
        for name in names
    ),
    Patch("runtime", BINDINGS, "ExecuTorchMethod.set_inputs", _watch_failures),
)
