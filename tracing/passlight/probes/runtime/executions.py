"""Watches methods run. Most calls take a shortcut, which only notes how long they took."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from passlight.explain.runtime_errors import failed_instruction
from passlight.probes.core.patching import Call, Patch, Watch, hide_frame
from passlight.probes.core.steps import Step, Tracing
from passlight.probes.runtime import loading
from passlight.probes.runtime.loaded import STREAKS, Executed
from passlight.probes.runtime.native_log import LISTENING, NativeLog
from passlight.probes.runtime.registry import BINDINGS
from passlight.probes.runtime.timings import Timings


@dataclass
class _Timed:
    began: int = 0
    duration: int = 0
    drains: int = 0


def _target(call: Call) -> tuple[Any, str, Any]:
    """The object that holds the ETDump buffer, the method's name, and the inputs."""
    target = call.args[0]
    if hasattr(target, "set_inputs"):
        return *loading.program_of(target), call.argument(1, "inputs")
    if call.name in ("run_method", "plan_execute"):
        inputs = call.argument(2, "inputs") if call.name == "run_method" else None
        return target, str(call.argument(1, "method_name")), inputs
    return target, "forward", call.argument(1, "inputs")


def _step(tracing: Tracing, call: Call, log: NativeLog) -> Step:
    holder, name, inputs = _target(call)
    failed_in = "execute" if call.name in ("__call__", "call") else call.name
    step = Step("execute", "execute", call, failed_in, context={"method": name})
    step.explain = loading.explainer(tracing, loading.loaded_of(tracing, holder), name, log, inputs)
    return step


@contextlib.contextmanager
def _counted(tracing: Tracing, call: Call, log: NativeLog) -> Iterator[_Timed]:
    """Counts one execution, whose times the block fills in, and gives it the spans it is due."""
    holder, name, _ = _target(call)
    loaded, timings = loading.loaded_of(tracing, holder), tracing.part(Timings)
    step, timed = _step(tracing, call, log), _Timed()
    # One buffer serves all of a program's methods, so they take turns.
    with loaded.lock:
        live = timings.begin(loaded, holder, name)
        with_span, with_ops = live.sampler.next()
        step.fields["execution"], timed.drains = live.sampler.executions, loaded.drains
        with tracing.running(step, with_span or tracing.recorder.under_recording_host()):
            yield timed
            step.began, ended = timed.began, timed.began + timed.duration
            if call.error is not None:
                ran = failed_instruction(log.text, []) is not None
                timings.failed(loaded, holder, ran and loaded.drains == timed.drains)
                return
            ops_under, undisturbed = None, timed.began > timings.interrupted_until
            if (undisturbed and live.sampler.is_outlier(timed.duration)) or with_ops:
                ops_under = tracing.span_for(step)
                ops_under.fields["outlier"] = not with_ops or None
            execution = Executed(live, ops_under, timed.began, ended)
            timings.executed(loaded, holder, execution, timed.drains)
            if step.span is not None:
                step.span.end(ended)
            else:
                timings.open_streak(loaded, holder, live, call)


def _watch_failures(tracing: Tracing, call: Call) -> Watch:
    log = NativeLog()
    with log:
        yield
    if call.error is not None:
        with tracing.running(_step(tracing, call, log), recorded=False):
            pass


def _watch_execute(tracing: Tracing, call: Call) -> Watch:
    if not tracing.wants("runtime"):
        return (yield from _watch_failures(tracing, call))
    log = NativeLog()
    with _counted(tracing, call, log) as timed, log:
        timed.began, started = time.time_ns(), time.perf_counter_ns()
        yield
        timed.duration = time.perf_counter_ns() - started


def _count_late(call: Call, started: int, duration: int, drains: int, tracing: Tracing) -> None:
    began, log = time.time_ns() - (time.perf_counter_ns() - started), NativeLog()
    log.take(started)
    with _counted(tracing, call, log) as timed:
        timed.began, timed.duration, timed.drains = began, duration, drains


def _shortcut(name: str, function: Any, watched: Callable[..., Any]) -> Callable[..., Any]:
    """A model's run empties the processor's caches, so a Python call here costs microseconds."""
    by_name, clock = name == "run_method", time.perf_counter_ns

    def execute(*args: Any, **kwargs: Any) -> Any:
        try:
            streak = STREAKS.get(id(args[0])) if len(args) > by_name else None
            if (
                streak is None
                or streak.function is not function
                or (by_name and args[1] is not streak.method_name)
                or (streak.host.context() and streak.host.is_recording())
            ):
                return watched(*args, **kwargs)
            loaded = streak.loaded
            with loaded.lock:
                failure, tee, started, drains = None, streak.tee, clock(), loaded.drains
                if not streak.room or (sys.stderr is not tee.stream and sys.stderr is not tee):
                    return watched(*args, **kwargs)
                try:
                    # Threads switch at calls, so none can take the tee away before it is used.
                    sys.stderr = tee
                    return function(*args, **kwargs)
                except BaseException as error:
                    failure = error
                    raise
                finally:
                    if sys.stderr is tee and not LISTENING:
                        sys.stderr = tee.stream
                    duration = clock() - started
                    ordinary = failure is None and duration <= streak.slow
                    if ordinary and streak.room and loaded.drains == drains:
                        streak.room -= 1
                        streak.durations.append(duration)
                        if not streak.room:
                            streak.attend(streak.renew)
                    else:
                        call = Call(name, function, args, kwargs)
                        call.error = failure
                        streak.attend(
                            functools.partial(_count_late, call, started, duration, drains)
                        )
                        failure = call.error = None
        except BaseException as error:
            hide_frame(error)
            raise

    return execute


_EXECUTING = {
    "ExecuTorchMethod": ("__call__", "call", "execute"),
    "ExecuTorchModule": ("__call__", "forward", "run_method"),
}
# The probe that loads programs: an ETDump is only safe to switch on while something drains it.
PATCHES = (
    *(
        Patch("runtime", BINDINGS, f"{kind}.{name}", _watch_execute, shortcut=_shortcut)
        for kind, names in _EXECUTING.items()
        for name in names
    ),
    Patch("runtime", BINDINGS, "ExecuTorchModule.plan_execute", _watch_execute),
    Patch("runtime", BINDINGS, "ExecuTorchMethod.set_inputs", _watch_failures),
)
