"""Watches methods execute.

Every execution takes one path, `_watch_execute`, under the lock of its program's ETDump buffer: it
is numbered, timed and counted. Only a few are also steps, with a span. The sampler, a new input or
a host's span says so beforehand, and a failure or an outlier afterwards. A model's run empties the
processor's caches, which makes all Python around it slow, so the others build no step and emit
nothing. For the same reason, whatever can be worked out once for a method belongs in `_Target`.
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
_NEW_WITH_SPAN = 32
_MAX_SIGNATURES = 4096


@dataclass(frozen=True, slots=True)
class _Target:
    """All that an execution needs to know of its method. It keeps nothing of the bindings alive."""

    name: str
    program: LoadedProgram
    buffer: EtdumpBuffer
    profile: "LiveProfile"
    seen: "dict[Hashable, Calls]" = field(default_factory=dict)
    """Where calls are counted, by the sizes and strides of their inputs."""

    def meet(self, signature: Hashable, inputs: Sequence[Any] | None) -> "tuple[Calls, bool]":
        """Where a call with new inputs is counted, and whether it gets a span for being new."""
        calls = self.profile.calls_of(shapes_text(inputs))
        if len(self.seen) >= _MAX_SIGNATURES:
            return calls, False
        self.seen[signature] = calls
        specs = self.program.contents.input_specs(self.name)
        return calls, len(self.seen) <= _NEW_WITH_SPAN or bool(unnoticed_problems(specs, inputs))


class _Targets(SessionState):
    """The methods that have executed in this session, so that a call finds its own in one step."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.timings = tracing.state(Timings)
        self.known: dict[tuple[int, str | None], _Target] = {}
        """By the id of the object that is called, and the method's name if the call gives one."""
        self._watched: dict[tuple[int, str | None], weakref.ref[Any]] = {}

    def on_fatal_check(self, call: Call, log: str) -> None:
        """Records why an execution is about to abort the process."""
        method = _method_called(self.tracing, call)
        record_abort(self.tracing, method.program.contents, method.name, call, log, _inputs(call))

    def add(self, key: tuple[int, str | None], call: Call) -> _Target:
        """Looks up the method of a first call, and knows it until the called object is freed."""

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
    target = call.args[0]
    if hasattr(target, "set_inputs"):
        return loaded_programs.method_of(tracing, target)
    name = "forward"
    if call.name in _BY_NAME:
        name = str(call.argument(1, "method_name"))
    return LoadedMethod(name, loaded_programs.program_of(tracing, target), target)


def _inputs(call: Call) -> Sequence[Any] | None:
    if call.name == "plan_execute":
        return None
    given = call.argument(2 if call.name == "run_method" else 1, "inputs")
    if isinstance(given, (list, tuple)):
        return given
    if given is None:
        return ()
    return [given] if is_tensor(given) else None


def _signature(inputs: Sequence[Any] | None) -> Hashable:
    try:
        return tuple([(each.shape, each.stride()) for each in inputs or () if is_tensor(each)])
    except RuntimeError:
        # A sparse tensor has no strides, and the runtime is about to refuse it.
        return None


def _step(
    tracing: Tracing, call: Call, name: str, program: LoadedProgram, log: NativeLog
) -> ExecuteStep:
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
    """An execution's step, which is the running one until `close`. That records any failure."""

    def __init__(
        self, tracing: Tracing, step: ExecuteStep, details: SpanDetails, began: int | None = None
    ) -> None:
        """`began` is given for an execution that has already run."""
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
        self._tracing.span_for(self._step)
        self._step.ended = at

    def close(self) -> None:
        self._stack.close()


def _watch_failures(tracing: Tracing, call: Call) -> Watch:
    log = NativeLog(tracing.state(_Targets).on_fatal_check, call)
    with log:
        yield
    if call.error is not None:
        method = _method_called(tracing, call)
        step = _step(tracing, call, method.name, method.program, log)
        with tracing.running(step, recorded=False):
            pass


def _watch_execute(tracing: Tracing, call: Call) -> Watch:
    """Numbers, times and counts one execution, and gives it a span if it needs one."""
    targets = tracing.state(_Targets)
    key = id(call.args[0]), str(call.argument(1, "method_name")) if call.name in _BY_NAME else None
    target = targets.known.get(key)
    if target is None:
        if not tracing.wants("latency"):
            return (yield from _watch_failures(tracing, call))
        target = targets.add(key, call)
    timings = targets.timings
    buffer = target.buffer
    profile = target.profile
    host = tracing.recorder.host
    log = NativeLog(targets.on_fatal_check, call)
    span = None
    with buffer.lock:
        interrupted = buffer.running
        if interrupted is not None and interrupted is not profile:
            # A signal handler's call. The block of the call that it interrupted is not yet listed.
            timings.drain_before_strays(buffer)
        inputs = _inputs(call)
        is_new = False
        calls = target.seen.get(signature := _signature(inputs))
        if calls is None:
            calls, is_new = target.meet(signature, inputs)
        with_span, with_ops = profile.sampler.next()
        number = profile.sampler.executions
        drains = buffer.drains
        try:
            buffer.switch_to(profile)
            if with_span or is_new or (host and host.context() and host.is_recording()):
                step = _step(tracing, call, target.name, target.program, log)
                step.is_new_input = is_new
                span = _ExecuteSpan(tracing, step, SpanDetails(execution=number, shape=calls.shape))
            with log:
                began = time_ns()
                started = perf_counter_ns()
                yield
                duration = perf_counter_ns() - started

            failed = call.error is not None
            held_up = began <= timings.last_write_ended
            is_ordinary = failed or held_up or calls.shape == OTHER_SHAPES
            is_outlier = not is_ordinary and profile.sampler.is_outlier(duration, calls.shape)
            if span is None and (failed or is_outlier):
                step = _step(tracing, call, target.name, target.program, log)
                details = SpanDetails(execution=number, shape=calls.shape)
                span = _ExecuteSpan(tracing, step, details, began)
            if failed:
                timings.count_failure(buffer, has_run(log.text) and buffer.drains == drains)
            elif span is None:
                timings.count(buffer, calls, duration, None, drains)
            else:
                parent = span.parent_of_ops(began, duration, with_ops, is_outlier)
                timings.count(buffer, calls, duration, parent, drains)
                span.end(began + duration)
        finally:
            buffer.switch_to(interrupted)
            if span is not None:
                span.close()


_EXECUTING = {
    "ExecuTorchMethod": ("__call__", "call", "execute"),
    "ExecuTorchModule": ("__call__", "forward", "run_method", "plan_execute"),
}
# The probe that loads programs: an ETDump is only safe to switch on while something drains it.
PATCHES = (
    *(
        Patch("runtime", BINDINGS, f"{kind}.{name}", _watch_execute)
        for kind, names in _EXECUTING.items()
        for name in names
    ),
    Patch("runtime", BINDINGS, "ExecuTorchMethod.set_inputs", _watch_failures),
)
