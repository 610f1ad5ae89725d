"""Where a run stopped, when no `failure` event says so."""

from dataclasses import dataclass
from typing import Literal

from passlight import text
from passlight.events import Failure, Span
from passlight.graphs.places import is_framework
from passlight.profiling.sampling import FIRST_WITH_SPAN
from passlight.store import crash_files, following, run_folder
from passlight.store.crash_files import Crash
from passlight.store.runs import Run
from passlight.store.span_pairs import start_ns

_WRAPPERS = "probes/core/wrappers.py"


@dataclass(frozen=True)
class Stop:
    """A span that never ended, or that the script's own exception ended."""

    event: Literal["unfinished", "error"]
    failed_in: str
    reason: str
    has_died: bool = False


def stops(run: Run) -> list[Stop]:
    """The innermost spans at which the run stopped. With threads there may be several."""
    broken = [span for span in run.spans if span.unfinished]
    if not broken and not run.events(Failure):
        broken = [s for s in run.spans if s.status == "error" and s.kind in ("run", "user")]
    parents = {span.parent_span_id for span in broken}
    return [
        _unfinished(run, span) if span.unfinished else _raised(run, span)
        for span in broken
        if span.span_id not in parents
    ]


def _path(run: Run, span: Span) -> str:
    return " > ".join(each.name for each in run.ancestry(span))


def _raised(run: Run, span: Span) -> Stop:
    reason = f"{span.exception_type} in {_path(run, span)}: {span.exception_message or ''}"
    return Stop("error", span.name, reason.removesuffix(": "))


def _process(run: Run, span: Span) -> tuple[int | None, bool | None]:
    """The id of the span's process, and whether that is alive. An older run tells neither."""
    root = run.root
    if root is None or root.pid is None or root.process_start is None:
        return None, None
    children = {path.name: pid for pid, path in run_folder.child_files(run.folder).items()}
    if (pid := children.get(span.process)) is not None:
        return pid, following.is_running(pid, root.process_start, start_ns(span) / 1e9)
    return root.pid, following.is_running(root.pid, root.process_start, root.process_start)


def _where(run: Run, span: Span, crash: Crash | None) -> str:
    if span.kind != "run":
        return _path(run, span)
    ended = [each for each in run.children(span) if not each.unfinished]
    if crash is not None and crash.frames:
        if crash.frames[0][0].endswith(_WRAPPERS):
            return f"{_path(run, span)} > a call of the runtime that has no span"
    elif any((each.execution or 0) >= FIRST_WITH_SPAN for each in run.spans):
        return "the script's own code, or an execution that has no span"
    return "the script's own code" + (f", after {ended[-1].name}" if ended else "")


def _unfinished(run: Run, span: Span) -> Stop:
    pid, is_alive = _process(run, span)
    crash = crash_files.load(run.folder, pid) if pid is not None else None
    where = _where(run, span, crash)
    aborts = [each for each in run.events(Failure) if each.exception_type == "SIGABRT"]
    if crash is None and any(each.process == span.process for each in aborts):
        crash = Crash("SIGABRT")
    if crash is not None:
        own = (f"{text.path(f)}:{line}" for f, line, _ in crash.frames if not is_framework(f))
        called = f", at {frame}" if (frame := next(own, None)) else ""
        reason = f"The run died of {crash.signal} in {where}{called}."
        if crash.signal == "SIGKILL":
            reason += " That is often the system, out of memory."
    elif is_alive:
        reason = f"The run is still going: it is in {where}."
    elif is_alive is None:
        reason = f"The run has not ended: it is in, or died in, {where}."
    else:
        reason = f"The run died in {where}. Its signal is not known; `passlight run` would see it."
    return Stop("unfinished", span.name, reason, has_died=crash is not None or is_alive is False)
