"""Watches methods execute.

Every execution is numbered, timed and counted under the lock of its program's ETDump buffer. Only a
few executions also become steps, and get a span:

- Decided before the call: the sampler picks it, its inputs have new sizes or strides, or the
  application is recording an OpenTelemetry span of its own around it. `_watch_execute` has these.
- Decided after the call: it failed, or it was an outlier (much slower than recent calls).

Running a model empties the processor's caches, which makes all Python around it slow. So an
ordinary call is made by the shortcut `_execute_ordinary`, which calls few helpers and leaves the
statistics to be worked out for a whole batch. Both functions end in `Timings.count`. Whatever can
be worked out once for a method belongs in `Target`.
"""

import contextlib
from dataclasses import dataclass
from time import perf_counter_ns, time_ns
from typing import TYPE_CHECKING

from passlight.compat.executorch import BINDINGS
from passlight.events import Context, SpanDetails
from passlight.interruptions import Held
from passlight.messages.runtime_log import has_run
from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import Tracing
from passlight.probes.core.watchers import Patch, Watch
from passlight.probes.runtime.buffers import OpSpanParent
from passlight.probes.runtime.execute_step import ExecuteStep, MethodExecution
from passlight.probes.runtime.execution_targets import (
    Target,
    Targets,
    inputs_of,
    method_called,
    signature_of,
)
from passlight.probes.runtime.loaded_programs import LoadedProgram
from passlight.probes.runtime.loading import explainer
from passlight.probes.runtime.native_log import NativeLog
from passlight.probes.runtime.timekeeping import Timings
from passlight.profiling.sampling import OTHER_SHAPES

if TYPE_CHECKING:
    from passlight.profiling.live_statistics import Calls


def _step(
    tracing: Tracing, call: Call, name: str, program: LoadedProgram, log: NativeLog
) -> ExecuteStep:
    """Builds the step for an execution of the method `name`."""
    inputs = inputs_of(call)
    read = program.contents.program
    return ExecuteStep(
        "execute",
        "execute",
        call,
        python_name="execute" if call.name in ("__call__", "call") else call.name,
        context=Context(method=name),
        details=[SpanDetails(fingerprint=read.fingerprint if read else None)],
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
    log = NativeLog(tracing.state(Targets).on_fatal_check, call)
    with log:
        yield
    if call.error is not None:
        method = method_called(tracing, call)
        step = _step(tracing, call, method.name, method.program, log)
        with tracing.running(step, recorded=False):
            pass


def _is_in_application_span(tracing: Tracing) -> bool:
    """Returns whether the application is recording an OpenTelemetry span of its own."""
    host = tracing.recorder.host
    return bool(host and host.is_recording())


@dataclass(frozen=True)
class _Execution:
    """An execution that is not ordinary, as it was just before the runtime was called."""

    target: Target
    call: Call
    calls: "Calls"
    log: NativeLog
    number: int
    drains: int
    """How often the program's buffer had been drained."""

    def open_span(
        self, tracing: Tracing, is_new_input: bool = False, began: int | None = None
    ) -> _ExecuteSpan:
        """Starts the execution's step. Pass `began`, in Unix ns, if it has already run."""
        step = _step(tracing, self.call, self.target.name, self.target.program, self.log)
        step.is_new_input = is_new_input
        details = SpanDetails(execution=self.number, shape=self.calls.shape)
        return _ExecuteSpan(tracing, step, details, began)


def _conclude(
    tracing: Tracing, execution: _Execution, duration: int, span: _ExecuteSpan | None
) -> None:
    """Counts an execution that has just ended, and gives it a span if it failed or was slow.

    `span` is the one that it already has, which the caller closes.
    """
    timings = tracing.state(Timings)
    buffer = execution.target.buffer
    sampler = execution.target.profile.sampler
    calls = execution.calls
    began = time_ns() - duration
    failed = execution.call.error is not None
    # Calls under `OTHER_SHAPES` have mixed shapes, so their durations cannot be compared.
    is_comparable = not failed and began > timings.last_write_ended and calls.shape != OTHER_SHAPES
    is_outlier = is_comparable and sampler.is_outlier(duration, calls.shape)
    with contextlib.ExitStack() as cleanup:
        if span is None and (failed or is_outlier):
            span = execution.open_span(tracing, began=began)
            cleanup.callback(span.close)
        if failed:
            left_a_block = has_run(execution.log.text) and buffer.drains == execution.drains
            timings.count_failure(buffer, left_a_block)
        elif span is None:
            timings.count(buffer, calls, duration, None, execution.drains)
        else:
            with_ops = sampler.gets_op_spans(execution.number)
            parent = span.parent_of_ops(began, duration, with_ops, is_outlier)
            timings.count(buffer, calls, duration, parent, execution.drains)
            span.end(began + duration)


def _execute_ordinary(tracing: Tracing, call: Call) -> int:
    """Makes, times and counts a call that needs no span beforehand. Leaves any other unmade."""
    targets = tracing.state(Targets)
    target = targets.find(call)
    if target is None or tracing.call_listeners:
        return 0
    if targets.host_context() and _is_in_application_span(tracing):
        return 0
    calls = target.seen.get(signature_of(inputs_of(call), targets.tensor_class))
    buffer = target.buffer
    sampler = target.profile.sampler
    with buffer.lock:
        if calls is None or buffer.running is not None or sampler.executions < sampler.with_span:
            return 0
        sampler.executions += 1
        number = sampler.executions
        drains = buffer.drains
        log = NativeLog(targets.on_fatal_check, call)
        try:
            buffer.running = target.profile
            with log:
                started = perf_counter_ns()
                call.make()
                duration = perf_counter_ns() - started
            if call.error is None and duration <= calls.pace.longest_usual:
                targets.timings.count(buffer, calls, duration, None, drains)
            else:
                execution = _Execution(target, call, calls, log, number, drains)
                with Held(passing=call.error):
                    _conclude(tracing, execution, duration, None)
        finally:
            buffer.running = None
    return duration


def _watch_execute(tracing: Tracing, call: Call) -> Watch:
    """Numbers, times and counts a call that the shortcut left, with a span if it needs one."""
    targets = tracing.state(Targets)
    target = targets.find(call)
    if target is None:
        return (yield from _watch_failures(tracing, call))
    buffer = target.buffer
    profile = target.profile
    log = NativeLog(targets.on_fatal_check, call)
    span = None
    with buffer.lock:
        interrupted = buffer.running
        if interrupted not in (None, profile):
            # A signal handler is calling in the midst of another method's execution. That
            # execution's ETDump block is not yet listed, so it would be taken for this one's.
            targets.timings.drain_before_strays(buffer)
        inputs = inputs_of(call)
        is_new = False
        signature = signature_of(inputs, targets.tensor_class)
        calls = target.seen.get(signature)
        if calls is None:
            calls, is_new = target.meet(signature, inputs)
        with_span, _ = profile.sampler.next()
        execution = _Execution(target, call, calls, log, profile.sampler.executions, buffer.drains)
        try:
            buffer.running = profile
            if with_span or is_new or _is_in_application_span(tracing):
                span = execution.open_span(tracing, is_new)
            told = MethodExecution(target.name, target.program, inputs, is_new, call)
            tracing.tell_observers("before_call", told)
            with log:
                started = perf_counter_ns()
                yield
                duration = perf_counter_ns() - started
            _conclude(tracing, execution, duration, span)
            if call.error is None:
                tracing.tell_observers("after_call", told)
        finally:
            buffer.running = interrupted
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
        Patch("runtime", BINDINGS, f"{kind}.{name}", _watch_execute, shortcut=_execute_ordinary)
        for kind, names in _EXECUTING.items()
        for name in names
    ),
    Patch("runtime", BINDINGS, "ExecuTorchMethod.set_inputs", _watch_failures),
)
