"""Finds where a run stopped, in the cases that no `failure` event describes."""

from dataclasses import dataclass
from typing import Literal

from passlight import text
from passlight.events import Failure, ProcessDied, Span
from passlight.graphs.places import is_framework
from passlight.profiling.sampling import FIRST_WITH_SPAN
from passlight.store import crash_files, following, run_folder
from passlight.store.crash_files import Crash
from passlight.store.runs import Run
from passlight.store.span_pairs import start_ns

_CALLERS_OF_TARGETS = ("probes/core/wrappers.py", "probes/core/calls.py")
"""Our files that call a patched function. A crash directly below one is in native code."""


@dataclass(frozen=True)
class Stop:
    """A span that never ended, or that the script's own exception ended."""

    event: Literal["unfinished", "error"]
    failed_in: str
    reason: str
    has_died: bool = False
    cause: str | None = None
    """The exception with its text, or the signal, where that is known."""

    @property
    def may_go_on(self) -> bool:
        """Whether the span is still open in a process that is not known to have died."""
        return self.event == "unfinished" and not self.has_died


def stops(run: Run) -> list[Stop]:
    """Returns the innermost spans at which the run stopped. With threads there may be several."""
    broken = [span for span in run.spans if span.unfinished]
    if not broken and not run.events(Failure):
        # A span that only had a failure inside it, which the script caught, has no exception.
        broken = [
            span for span in run.spans if span.exception_type and span.kind in ("run", "user")
        ]
    parents = {span.parent_span_id for span in broken}
    innermost = [span for span in broken if span.span_id not in parents]
    found = [
        _unfinished(run, span) if span.unfinished else _raised(run, span) for span in innermost
    ]
    in_a_step = {run_folder.child_pid_of(span.process) for span in broken if span.unfinished}
    deaths = (death for death in run.events(ProcessDied) if death.pid not in in_a_step)
    return found + [_between_steps(run, death.pid) for death in deaths]


def _between_steps(run: Run, pid: int) -> Stop:
    """Describes a child process that died while none of its spans was open."""
    crash = crash_files.load(run.folder, pid)
    where = f"the child process {pid}"
    reason = f"The run died in {where}, between two steps. Its signal is not known."
    if crash is not None:
        reason = _crash_reason(crash, where)
    return Stop("unfinished", where, reason, True, crash.signal if crash else None)


def _path(run: Run, span: Span) -> str:
    return " > ".join(step.name for step in run.ancestry(span))


def _raised(run: Run, span: Span) -> Stop:
    """Describes a span that an exception in the script's own code ended."""
    reason = f"{span.exception_type} in {_path(run, span)}: {span.exception_message or ''}"
    cause = f"{span.exception_type}: {span.exception_message or ''}"
    return Stop("error", span.name, reason.removesuffix(": "), cause=cause)


def _process(run: Run, span: Span) -> tuple[int | None, bool | None]:
    """Returns the id of the span's process and whether it is alive. Old runs tell neither."""
    root = run.root
    if root is None or root.pid is None or root.process_start is None:
        return None, None
    if (pid := run_folder.child_pid_of(span.process)) is not None:
        return pid, following.is_running(pid, root.process_start, start_ns(span) / 1e9)
    return root.pid, following.is_running(root.pid, root.process_start, root.process_start)


def _where(run: Run, span: Span, crash: Crash | None) -> str:
    """Describes what was running in a span that never ended."""
    if span.kind != "run":
        return _path(run, span)
    ended = [child for child in run.children(span) if not child.unfinished]
    if crash is not None and crash.frames:
        if crash.frames[0][0].endswith(_CALLERS_OF_TARGETS):
            return f"{_path(run, span)} > a call of the runtime that has no span"
    elif any((span.execution or 0) >= FIRST_WITH_SPAN for span in run.spans):
        return "the script's own code, or an execution that has no span"
    if ended:
        return f"the script's own code, after {ended[-1].name}"
    return "the script's own code"


def _crash_of(run: Run, span: Span, pid: int | None) -> Crash | None:
    """Returns how the span's process died, from its crash file or else from a recorded abort."""
    if pid is not None and (crash := crash_files.load(run.folder, pid)):
        return crash
    for failure in run.events(Failure):
        if failure.exception_type == "SIGABRT" and failure.process == span.process:
            return Crash("SIGABRT")
    return None


def _crash_reason(crash: Crash, where: str) -> str:
    """Says which signal ended the run, with the innermost line of the user's own code."""
    for file, line, _ in crash.frames:
        if not is_framework(file):
            where += f", at {text.path(file)}:{line}"
            break
    reason = f"The run died of {crash.signal} in {where}."
    if crash.signal == "SIGKILL":
        reason += " That is often the system, out of memory."
    return reason


def _unfinished(run: Run, span: Span) -> Stop:
    """Describes a span that never ended, because its process died or is still running."""
    pid, is_alive = _process(run, span)
    crash = _crash_of(run, span, pid)
    where = _where(run, span, crash)
    if crash is not None:
        reason = _crash_reason(crash, where)
    elif is_alive:
        reason = f"The run is still going: it is in {where}."
    elif is_alive is None:
        reason = f"The run has not ended: it is in, or died in, {where}."
    else:
        reason = f"The run died in {where}. Its signal is not known; `passlight run` would see it."
    has_died = crash is not None or is_alive is False
    return Stop("unfinished", span.name, reason, has_died, crash.signal if crash else None)
