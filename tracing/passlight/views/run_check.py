"""The view of whether one run is fit to ship: it has no fault, and keeps to its limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from passlight import text
from passlight.events import Place, ProbeUnavailable, RunWarning, WarningCode
from passlight.events.common import NOWHERE
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.coverage import Missing
from passlight.views.limits import KINDS, Limits
from passlight.views.run_findings import Findings

Status = Literal["failed", "unchecked", "skipped", "passed"]
"""`unchecked` lacks its data, and fails. `skipped` lacks its data too, but was not asked for."""
_ORDER: tuple[Status, ...] = ("failed", "unchecked", "skipped", "passed")

_FROM_CALLS = (
    WarningCode.INPUT_LAYOUT,
    WarningCode.INPUT_CONSTRAINT,
    WarningCode.MANY_FAILURES,
    WarningCode.NO_EVENT_TRACER,
    WarningCode.LOADED_BEFORE_TRACING,
    WarningCode.OWN_ETDUMP,
    WarningCode.INTERRUPTED_CALL,
    WarningCode.UNCOUNTED_EXECUTIONS,
)
_FROM_ANY_RUN = (
    WarningCode.SOURCE_MAP,
    WarningCode.SIZE_LIMIT,
    WarningCode.SPANS_LEFT_OUT,
    WarningCode.RUN_TRUNCATED,
    WarningCode.METADATA_CALLS,
    WarningCode.METHOD_UNKNOWN,
    WarningCode.CLOCK_WRAPPED,
    WarningCode.DERIVED_TIMES,
    WarningCode.CUT_FILE,
)
"""Every code that is in neither group comes from compiling, or from `numerics`."""


@dataclass(frozen=True)
class CheckResult:
    """The result of one check. `value` and `limit` are in bytes, ns or dB, or are counts."""

    status: Status
    check: str
    reason: str
    value: float | None = None
    limit: float | None = None
    hint: str | None = None
    place: Place = NOWHERE


def _lost_records(run: Run) -> str | None:
    """Says why a run may have had a failure that it does not show."""
    if run.skipped_lines:
        return f"{text.plural(run.skipped_lines, 'line')} of the run held no whole record"
    if run.root is None:
        return "the run has lost its first records"
    for warning in run.events(RunWarning):
        if warning.code == WarningCode.RUN_TRUNCATED:
            return warning.reason
    if any(event.probe == "failures" for event in run.events(ProbeUnavailable)):
        return str(coverage.probes_off(run, "failures"))
    return None


def _failures(findings: Findings, is_open: bool) -> list[CheckResult]:
    """Checks that nothing raised, died or is still running."""
    stops = findings.stops
    if is_open:
        stops = [stop for stop in stops if stop.has_died or stop.event == "error"]
    outcomes = [CheckResult("failed", "failure", stop.reason) for stop in stops]
    for repeated in findings.failures:
        failure = repeated.first
        reason = f"in {failure.failed_in}: {failure.reason}{repeated.tally}"
        outcomes.append(
            CheckResult("failed", "failure", reason, hint=failure.hint, place=failure.place)
        )
    if outcomes:
        return outcomes
    if lost := _lost_records(findings.run):
        return [CheckResult("unchecked", "failure", lost)]
    if coverage.is_ingested(findings.run):
        return [
            CheckResult("skipped", "failure", str(coverage.cannot_tell("no script was traced")))
        ]
    return [CheckResult("passed", "failure", "none")]


def _mismatches(findings: Findings) -> list[CheckResult]:
    """Checks that no output is wrong, whether or not the cause was found."""
    accuracy = findings.accuracy
    if accuracy.mismatches:
        return [
            CheckResult(
                "failed", "mismatch", mismatch.reason, hint=mismatch.hint, place=mismatch.place
            )
            for mismatch in accuracy.mismatches
        ]
    status: Status = "passed"
    # A device's value on the way is no fault unless it spoils an output.
    deciding = [check for check in accuracy.compared if check.subject != "instruction"]
    if any(check.verdict == "differs" for check in deciding):
        status = "failed"
    elif accuracy.gaps:
        status = "skipped"
    return [CheckResult(status, "mismatch", accuracy.status()[0])]


def _limit(findings: Findings, name: str, limit: float) -> CheckResult:
    """Checks one limit. A figure that is past it fails, even if the figure is incomplete."""
    kind = KINDS[name]
    check = name.replace("_", "-")
    measured = kind.measure(findings)
    value = measured.value
    if value is None:
        return CheckResult("unchecked", check, measured.gap or "the run has no figure", None, limit)
    reason = f"{kind.show(value)}, and the limit is {kind.show(limit)}"
    if measured.about:
        reason += f" ({measured.about})"
    is_within = value >= limit if kind.is_minimum else value <= limit
    if not is_within:
        return CheckResult("failed", check, reason, value, limit)
    if measured.gap:
        return CheckResult("unchecked", check, measured.gap, value, limit)
    return CheckResult("passed", check, reason, value, limit)


def _why_unseen(findings: Findings, code: WarningCode) -> Missing | str | None:
    """Says why the run could not have given this warning. Returns None if it could have."""
    what = f"{code} warnings"
    if code in _FROM_ANY_RUN:
        return None
    if code == WarningCode.CANNOT_RUN:
        return next(iter(findings.accuracy.gaps), None)
    if code in _FROM_CALLS:
        if findings.time.methods and not coverage.is_ingested(findings.run):
            return coverage.probes_off(findings.run, what)
        return coverage.from_executing(findings.run, what, "latency")
    compiled = findings.compiled
    if coverage.has_compiled(compiled) and compiled.serialized and compiled.recorded("ops"):
        return coverage.probes_off(compiled, what)
    return coverage.from_compiling(compiled, what, "ops", "serializing a program")


def _warnings(findings: Findings, code: WarningCode) -> Iterator[CheckResult]:
    """Checks that neither the run, nor the run that compiled its program, has this warning."""
    warnings = [*findings.run.events(RunWarning), *findings.compiled.events(RunWarning)]
    by_reason = {warning.reason: warning for warning in warnings if warning.code == code}
    for reason, warning in by_reason.items():
        yield CheckResult("failed", str(code), reason, hint=warning.hint, place=warning.place)
    if by_reason:
        return
    if unseen := _why_unseen(findings, code):
        yield CheckResult("unchecked", str(code), str(unseen))
    else:
        yield CheckResult("passed", str(code), "no such warning")


@dataclass(frozen=True)
class RunCheck:
    """The answer of `passlight check` and `TracedRun.check`: each outcome, the worst first."""

    outcomes: Sequence[CheckResult]

    @classmethod
    def of(cls, run: Run, limits: Limits, is_open: bool = False) -> "RunCheck":
        """Builds the view. `is_open` says that the run's own script asks, so it has not ended."""
        findings = Findings.about(run)
        outcomes = [*_failures(findings, is_open), *_mismatches(findings)]
        outcomes += [_limit(findings, name, limit) for name, limit in limits.amounts.items()]
        for code in limits.fail_on:
            outcomes += _warnings(findings, code)
        return cls(sorted(outcomes, key=lambda outcome: _ORDER.index(outcome.status)))

    def _checks(self, status: Status) -> str:
        checks = (outcome.check for outcome in self.outcomes if outcome.status == status)
        return ", ".join(dict.fromkeys(checks))

    @property
    def has_failed(self) -> bool:
        """Whether anything failed, or was asked for and could not be checked."""
        return any(outcome.status in ("failed", "unchecked") for outcome in self.outcomes)

    @property
    def verdict(self) -> str:
        """Sums up the outcomes in a line, which names what was not checked."""
        sentences = {
            "Failed": self._checks("failed"),
            "Failed for lack of data": self._checks("unchecked"),
        }
        if not self.has_failed:
            sentences = {"Passed": self._checks("passed"), "Not checked": self._checks("skipped")}
        return " ".join(f"{lead}: {checks}." for lead, checks in sentences.items() if checks)

    def __str__(self) -> str:
        lines = [self.verdict]
        for outcome in self.outcomes:
            if outcome.status in ("failed", "unchecked"):
                where = text.model_line(outcome.place)
                lines.append(f"  {outcome.check}: {outcome.reason}  {where}".rstrip())
            if outcome.hint:
                lines.append(f"    try: {outcome.hint}")
        return "\n".join(lines)
