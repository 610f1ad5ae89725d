"""The ledger's entries on a run itself: what went wrong in it, and what it may have missed."""

import functools
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from passlight import text
from passlight.events import Failure, Place, ProbeUnavailable, RunWarning
from passlight.events.common import NOWHERE
from passlight.store.runs import Run
from passlight.views import repeats
from passlight.views.coverage import Missing
from passlight.views.experiment_results import Experiments
from passlight.views.ledger.entries import Aspect
from passlight.views.stops import Stop, stops

_WARNINGS = frozenset([Aspect.COMPILE_WARNINGS, Aspect.CALL_WARNINGS])
_NUMBERS = frozenset([Aspect.ACCURACY, Aspect.AGREEMENT])
_CALLS = _NUMBERS | {Aspect.LATENCY, Aspect.FAILURES, Aspect.CALL_WARNINGS}
_PROBES_BY_REACH: dict[frozenset[Aspect], str] = {
    frozenset(): (
        "backend_garbage checker checks constructions crashes delegate_dumps diagnose "
        "replay events graph_changes graph_dumps host spans stacks summary verifiers written_files"
    ),
    _WARNINGS: "calibration dynamic_sizes guards rules runtime_gaps source_map source_maps weights",
    _CALLS: "llm_runner runtime timings",
    _NUMBERS: "module_checks numerics passes pass_managers quantization_checks",
    frozenset([Aspect.FAILURES]): "aborts failures",
    frozenset([Aspect.MEMORY, Aspect.COMPILE_WARNINGS]): "memory_plans",
    frozenset([Aspect.PARTITIONS, Aspect.COMPILE_WARNINGS]): "op_counts",
    frozenset([Aspect.PARTITIONS, Aspect.FALLBACKS, Aspect.COMPILE_WARNINGS]): "fallbacks",
}


@functools.cache
def reach() -> dict[str, frozenset[Aspect]]:
    """Gives the aspects that rest on each family of probes. Every aspect rests on any other."""
    # Finding the rules and backends takes time, which a run with all its probes on is spared.
    from passlight.backends.registry import BACKENDS
    from passlight.rules.registry import RULES

    # A rule's check is turned off under its code. A backend's probes only add reasons and dumps.
    known = dict.fromkeys(RULES, _WARNINGS)
    known |= {backend.name: frozenset() for backend in BACKENDS}
    for aspects, probes in _PROBES_BY_REACH.items():
        known |= dict.fromkeys(probes.split(), aspects)
    return known


@dataclass(frozen=True)
class Fault:
    """Something that went wrong in a run. Every gate fails on it."""

    failed_in: str
    reason: str
    cause: Hashable
    """A key that is equal for the same fault in two runs."""
    hint: str | None = None
    place: Place = NOWHERE
    cuts_short: bool = False
    """True for a process that died or has not ended, whose records stop early."""
    code: str | None = None

    def is_like(self, other: "Fault") -> bool:
        """Whether another run's fault is the same one. An old run's failure has no code."""
        return self.cause == other.cause and len({self.code, other.code} - {None}) < 2


def _without_numbers(message: str | None) -> str:
    """Masks the numbers in a message, since lines, node names and addresses shift between runs."""
    return re.sub(r"0x[0-9a-f]+|_?\d+", "", message or "")


def _stop_fault(run: Run, stop: Stop) -> Fault:
    is_root = run.root is not None and stop.failed_in == run.root.name
    cause = stop.event, is_root or _without_numbers(stop.failed_in), _without_numbers(stop.cause)
    return Fault(stop.failed_in, stop.reason, cause, cuts_short=stop.event == "unfinished")


def _failure_fault(failure: Failure, tally: str) -> Fault:
    place = failure.place
    where = _without_numbers(failure.failed_in), failure.method, place.op, place.model_code
    cause = (
        where,
        failure.exception_type,
        failure.error_code,
        _without_numbers(failure.exception_message),
    )
    reason = f"in {failure.failed_in}: {failure.reason}{tally}"
    return Fault(failure.failed_in, reason, cause, failure.hint, place, code=failure.code)


def _escaped_exception(run: Run) -> Iterator[Stop]:
    """Yields the exception that ended a script which had caught another, recorded failure."""
    root = run.root
    failures = run.events(Failure)
    if root is None or root.exception_type is None or not failures:
        return
    if all(failure.exception_type != root.exception_type for failure in failures):
        cause = f"{root.exception_type}: {root.exception_message or ''}"
        yield Stop("error", root.name, cause, cause=cause)


def faults_of(run: Run, is_open: bool) -> list[Fault]:
    """Lists what raised, died, is still running, or could not run on export's examples.

    `is_open` says that the run's own script asks, so that the run cannot have ended.
    """
    endings = [*stops(run), *_escaped_exception(run)]
    if is_open:
        endings = [stop for stop in endings if stop.has_died or stop.event == "error"]
    faults = [_stop_fault(run, stop) for stop in endings]
    failures = repeats.grouped(run.events(Failure), Experiments.of(run))
    faults += [_failure_fault(each.first, each.tally) for each in failures]
    for warning in run.events(RunWarning):
        if warning.code == "cannot_run":
            cause = warning.method, warning.place.op, warning.place.model_code
            method = warning.method or "the program"
            faults.append(
                Fault(method, warning.reason, cause, warning.hint, warning.place, code=warning.code)
            )
    return faults


def _damage(run: Run) -> Iterator[str]:
    """Says how the run's files have lost records, which may have been of any kind."""
    if run.skipped_lines:
        yield f"{text.plural(run.skipped_lines, 'line')} of the run held no whole record"
    if run.missing_lines:
        yield f"the run lacks {text.plural(run.missing_lines, 'line')} that it wrote"
    if run.root is None:
        yield "the run has lost its first records"
    for warning in run.events(RunWarning):
        if warning.code == "run_truncated":
            yield warning.reason


def doubts_about(run: Run, aspect: Aspect) -> list[Missing]:
    """Says why the run may have missed records of one aspect, whatever it does hold."""
    doubts = [Missing("Not recorded", damage) for damage in _damage(run)]
    for event in run.events(ProbeUnavailable):
        if aspect in reach().get(event.probe.partition(".")[0], set(Aspect)):
            detail = f"some {aspect} may be missing, since the probe {event.probe} was off"
            doubts.append(Missing("Not recorded", f"{detail} ({event.reason})"))
    for warning in run.events(RunWarning):
        if aspect is Aspect.LATENCY and warning.code == "uncounted_executions":
            doubts.append(Missing("Not recorded", warning.reason))
    return doubts
