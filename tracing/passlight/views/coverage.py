"""Why a run has no records of some kind.

An empty table is no all-clear. The records may be absent because their word was off (not recorded),
because the script never got that far (not reached), or because an input of this kind never holds
them (cannot be told). Only the first is cured by another PASSLIGHT_VERBOSE, so every report asks
here before it says what to do.
"""

from dataclasses import dataclass
from typing import Literal

from passlight.events import (
    Failure,
    MethodTiming,
    OpTiming,
    ProbeUnavailable,
    RunWarning,
    WarningCode,
)
from passlight.store.runs import Run
from passlight.views.stops import stops

_NO_ETDUMP = (
    WarningCode.NO_EVENT_TRACER,
    WarningCode.OWN_ETDUMP,
    WarningCode.LOADED_BEFORE_TRACING,
    WarningCode.UNCOUNTED_EXECUTIONS,
)


@dataclass(frozen=True)
class Missing:
    """Which of the three it is, and the rest of the sentence."""

    answer: Literal["Not recorded", "Not reached", "Cannot be told from this input"]
    detail: str

    def __str__(self) -> str:
        return f"{self.answer}: {self.detail}."


def not_recorded(what: str, word: str) -> Missing:
    """For records whose verbosity word was off."""
    return Missing("Not recorded", f"{what}. Record them with {word} in PASSLIGHT_VERBOSE")


def not_reached(run: Run, what: str, goal: str) -> Missing:
    """For records that a step would have made. `goal` is that step, as in `lowering a program`."""
    broke_in = [each.failed_in for each in run.events(Failure)]
    broke_in += [stop.failed_in for stop in stops(run)]
    if not broke_in and (unseen := probes_off(run, what)):
        return unseen
    ending = f"stopped in {broke_in[-1]} before" if broke_in else "ended without"
    return Missing("Not reached", f"there are no {what}, since the run {ending} {goal}")


def cannot_tell(detail: str) -> Missing:
    """For records that an input of this kind never holds."""
    return Missing("Cannot be told from this input", detail)


def probes_off(run: Run, what: str) -> Missing | None:
    """For records that a probe may have missed. None if every probe was on."""
    probes = ", ".join(dict.fromkeys(each.probe for each in run.events(ProbeUnavailable)))
    detail = f"{what}. These probes were off: {probes}. See passlight doctor"
    return Missing("Not recorded", detail) if probes else None


def has_compiled(run: Run) -> bool:
    """Whether any of compiling began in this run."""
    return not is_program(run) and any(span.kind in ("stage", "partition") for span in run.spans)


def is_program(run: Run) -> bool:
    """Whether the run was made of a `.pte` alone."""
    return run.root is not None and run.root.ingested == "program"


def is_kernel_log(run: Run) -> bool:
    """Whether the run was made of a backend's or oneDNN's log, whose kernels have no method."""
    timings = run.events(OpTiming)
    return bool(timings) and all(each.instruction is None for each in timings)


def is_ingested(run: Run) -> bool:
    """Whether the run was made of a device's file. A script's own calls are never rebased."""
    if run.root is not None and run.root.ingested is not None:
        return True
    calls = (span for span in run.spans if span.kind in ("load", "execute"))
    return any(span.rebased for span in calls) or is_kernel_log(run)


def compiled_elsewhere(run: Run, what: str) -> Missing | None:
    """For records of compiling, where the run only used a finished program. Otherwise None."""
    if has_compiled(run):
        return None
    if is_program(run):
        subject = "a .pte"
    elif is_kernel_log(run):
        subject = "a kernel log"
    elif is_ingested(run):
        subject = "an ETDump" if run.events(OpTiming) else "this log"
    elif run.events(MethodTiming) or any(span.kind == "load" for span in run.spans):
        subject = "a run that compiled nothing"
    else:
        return None
    source = next((span.compile_run for span in run.spans if span.compile_run), None)
    advice = (
        f"They are in the run {source}" if source else "Trace the script that compiles the model"
    )
    return cannot_tell(f"{subject} holds no {what}. {advice}")


def from_compiling(run: Run, what: str, word: str, goal: str) -> Missing:
    """Why the run lacks records that `word` makes once compiling gets as far as `goal`."""
    if elsewhere := compiled_elsewhere(run, what):
        return elsewhere
    if not run.recorded(word):
        return not_recorded(what, word)
    return not_reached(run, what, goal)


def from_filtered(run: Run, what: str, word: str) -> Missing:
    """The same for the records of passes, which `filter=` may have left out."""
    has_run_passes = any(span.name == "to_edge" and span.status == "ok" for span in run.spans)
    if has_run_passes and run.recorded(word):
        detail = f"{what}. Passes ran, so check the filter= in PASSLIGHT_VERBOSE"
        return probes_off(run, what) or Missing("Not recorded", detail)
    return from_compiling(run, what, word, "running a pass")


def from_executing(run: Run, what: str, word: str) -> Missing:
    """Why the run lacks records that `word` makes when a method is executed."""
    if is_program(run):
        return cannot_tell(f"a .pte holds no {what}. passlight profile FILE --run measures them")
    if is_ingested(run):
        return cannot_tell(f"this device's file holds no {what}")
    # `runtime` timed methods before `latency` was a word.
    if not run.recorded(word) and not run.recorded("runtime"):
        return not_recorded(what, word)
    for warning in run.events(RunWarning):
        if warning.code in _NO_ETDUMP and word == "runtime":
            return Missing("Not recorded", f"{what}, because {warning.reason}")
    has_executed = any(span.kind == "execute" and span.status == "ok" for span in run.spans)
    if has_executed or run.events(MethodTiming):
        unwritten = Missing("Not recorded", f"{what}. A method ran, but none have been written")
        return probes_off(run, what) or unwritten
    return not_reached(run, what, "completing a call of a method")
