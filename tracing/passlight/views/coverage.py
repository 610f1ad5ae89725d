"""Explains why a run has no records of some kind.

An empty table does not mean that all is well. The records may be absent because their verbosity
word was off (not recorded), because the script never got that far (not reached), or because an
input of this kind never holds them (cannot be told). Another PASSLIGHT_VERBOSE helps only in the
first case, so every report asks here before it gives advice. A comparison that was due and could
not be made is a fourth case (not checked).

Throughout, `what` names the absent records, such as "op timings", and `word` is the verbosity word
that records them.
"""

from dataclasses import dataclass
from typing import Literal

from passlight.events import (
    Failure,
    MethodTiming,
    OpTiming,
    ProbeUnavailable,
    RunWarning,
)
from passlight.store.runs import Run
from passlight.views.stops import stops

_NO_ETDUMP = (
    "no_event_tracer",
    "own_etdump",
    "loaded_before_tracing",
    "uncounted_executions",
)


@dataclass(frozen=True)
class Missing:
    """The reason that records are absent: one of four answers, and the rest of the sentence."""

    answer: Literal["Not recorded", "Not reached", "Not checked", "Cannot be told from this input"]
    detail: str

    def __str__(self) -> str:
        return f"{self.answer}: {self.detail}."


def not_recorded(what: str, word: str) -> Missing:
    """Says that records are absent because their verbosity word was off."""
    return Missing("Not recorded", f"{what}. Record them with {word} in PASSLIGHT_VERBOSE")


def not_reached(run: Run, what: str, goal: str) -> Missing:
    """Says that the run never got to `goal`, a step such as "lowering a program"."""
    endings = stops(run)
    if endings and all(stop.may_go_on for stop in endings):
        detail = f"there are no {what} yet, since the run is still short of {goal}"
        return probes_off(run, what) or Missing("Not reached", detail)
    broke_in = [failure.failed_in for failure in run.events(Failure)]
    broke_in += [stop.failed_in for stop in endings]
    if not broke_in and (unseen := probes_off(run, what)):
        return unseen
    ending = f"stopped in {broke_in[-1]} before" if broke_in else "ended without"
    return Missing("Not reached", f"there are no {what}, since the run {ending} {goal}")


def cannot_tell(detail: str) -> Missing:
    """Says that an input of this kind never holds the records."""
    return Missing("Cannot be told from this input", detail)


def probes_off(run: Run, what: str) -> Missing | None:
    """Says which probes were off and may have missed the records. Returns None if all were on."""
    probes = ", ".join(dict.fromkeys(event.probe for event in run.events(ProbeUnavailable)))
    if not probes:
        return None
    return Missing("Not recorded", f"{what}. These probes were off: {probes}. See passlight doctor")


def has_compiled(run: Run) -> bool:
    """Whether this run began any step of compiling."""
    return not is_program(run) and any(span.kind in ("stage", "partition") for span in run.spans)


def is_program(run: Run) -> bool:
    """Whether the run was made of a `.pte` alone."""
    return run.root is not None and run.root.ingested == "program"


def is_kernel_log(run: Run) -> bool:
    """Whether the run was made of a backend's or oneDNN's log, whose kernels have no method."""
    timings = run.events(OpTiming)
    return bool(timings) and all(timing.instruction is None for timing in timings)


def is_ingested(run: Run) -> bool:
    """Whether the run was made from a device's file, and not by tracing a script."""
    return run.root is not None and run.root.ingested is not None


def is_evaluation(run: Run) -> bool:
    """Whether the run was made by `passlight evaluate`."""
    return run.root is not None and run.root.ingested == "evaluation"


def _finished_input(run: Run) -> str | None:
    """Names the input of a run that only used a finished program, or returns None."""
    if is_program(run):
        return "a .pte"
    if is_evaluation(run):
        return "an evaluation"
    if run.root is not None and run.root.ingested == "values":
        return "a comparison with a device kit"
    if is_kernel_log(run):
        return "a kernel log"
    if is_ingested(run):
        return "an ETDump" if run.events(OpTiming) else "this log"
    if run.events(MethodTiming) or any(span.kind == "load" for span in run.spans):
        return "a run that compiled nothing"
    return None


def compiled_elsewhere(run: Run, what: str) -> Missing | None:
    """Says that the run only used a finished program. Returns None if that is not so."""
    if has_compiled(run):
        return None
    subject = _finished_input(run)
    if subject is None:
        return None
    advice = "Trace the script that compiles the model"
    if source := next((span.compile_run for span in run.spans if span.compile_run), None):
        advice = f"They are in the run {source}"
    return cannot_tell(f"{subject} holds no {what}. {advice}")


def from_compiling(run: Run, what: str, word: str, goal: str) -> Missing:
    """Explains the absence of records that are made once compiling reaches `goal`."""
    if elsewhere := compiled_elsewhere(run, what):
        return elsewhere
    if not run.recorded(word):
        return not_recorded(what, word)
    return not_reached(run, what, goal)


def from_filtered(run: Run, what: str, word: str) -> Missing:
    """Explains the absence of records about passes, which `filter=` may have left out."""
    has_run_passes = any(span.name == "to_edge" and span.status == "ok" for span in run.spans)
    if has_run_passes and run.recorded(word):
        detail = f"{what}. Passes ran, so check the filter= in PASSLIGHT_VERBOSE"
        return probes_off(run, what) or Missing("Not recorded", detail)
    return from_compiling(run, what, word, "running a pass")


def _no_etdump_warning(run: Run) -> RunWarning | None:
    """Returns the first warning that says why the run could not time ops."""
    warnings = (warning for warning in run.events(RunWarning) if warning.code in _NO_ETDUMP)
    return next(warnings, None)


def from_executing(run: Run, what: str, word: str) -> Missing:
    """Explains the absence of records that are made when a method is executed."""
    if is_program(run):
        return cannot_tell(f"a .pte holds no {what}. passlight profile FILE --run measures them")
    if is_evaluation(run):
        return cannot_tell(f"an evaluation holds no {what}")
    if is_ingested(run):
        return cannot_tell(f"this device's file holds no {what}")
    if not run.recorded(word):
        return not_recorded(what, word)
    if word == "runtime" and (warning := _no_etdump_warning(run)):
        return Missing("Not recorded", f"{what}, because {warning.reason}")
    has_executed = any(span.kind == "execute" and span.status == "ok" for span in run.spans)
    if has_executed or run.events(MethodTiming):
        unwritten = Missing("Not recorded", f"{what}. A method ran, but none have been written")
        return probes_off(run, what) or unwritten
    return not_reached(run, what, "completing a call of a method")
