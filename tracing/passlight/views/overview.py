"""The view of all that a run found, with the choice of what is worth showing."""

from collections import Counter
from dataclasses import dataclass, replace

from passlight.errors import InputError, nearest
from passlight.events import CheckFailure, Failure, ProbeUnavailable, RunWarning
from passlight.graphs.ops import is_quantize_op
from passlight.store.runs import OP_KINDS, Run
from passlight.store.span_pairs import start_ns
from passlight.views import coverage, repeats
from passlight.views.caller_lines import caller_notes
from passlight.views.closeness import Accuracy
from passlight.views.experiment_results import Experiments
from passlight.views.fallback_answer import FallbackAnswer
from passlight.views.fallback_groups import FallbackGroup, compile_run
from passlight.views.ledger.book import Ledger
from passlight.views.repeats import Repeated
from passlight.views.run_time import RunTime
from passlight.views.stops import Stop, stops
from passlight_exporters.lines import parse_time

NOT_NEEDED = (*OP_KINDS, "execute", "user", CheckFailure.NAME)
"""The kinds of record that a summary skips. They grow with a server's load, and the summary is
made inside the server, so it must not read them into memory."""
_ABOUT_SPEED = ("no_partitioner", "nothing_delegated")
_STRANDED = "missing_quantized_out_variant"


def is_standalone(check: CheckFailure) -> bool:
    """Whether a failed check stands alone, as a user's or oneDNN's check does.

    Other checks lead to an event that already tells of them: a partitioner's to a fallback, and a
    verifier's or a kernel's to a failure.
    """
    return check.component != check.backend and check.values is not None


@dataclass(frozen=True)
class Overview:
    """Everything that `why`, the summary and the page's first screen say about a run."""

    run: Run
    compiled: Run
    ledger: Ledger
    stops: list[Stop]
    failures: list[Repeated[Failure]]
    """In the order in which each last happened. A diagnosed problem has its diagnosis's place."""
    warnings: list[Repeated[RunWarning | ProbeUnavailable]]
    accuracy: Accuracy
    time: RunTime
    answer: FallbackAnswer
    experiments: Experiments

    @classmethod
    def of(cls, run: Run, compiled: Run, is_open: bool = False) -> "Overview":
        """Builds the view. `compiled` is the run that compiled the program, and is often `run`."""
        ledger = Ledger.of(run, compiled, is_open)
        experiments = Experiments.of(run)
        failures = repeats.grouped(map(experiments.located, run.events(Failure)), experiments)
        warnings: list[RunWarning | ProbeUnavailable] = [
            *map(experiments.located, run.events(RunWarning)),
            *run.events(ProbeUnavailable),
        ]
        accuracy = Accuracy.of(ledger)
        return cls(
            run,
            compiled,
            ledger,
            [stop for stop in stops(run) if not (is_open and stop.may_go_on)],
            sorted(failures, key=lambda repeated: repeated.events[-1].time),
            repeats.grouped(warnings, experiments),
            replace(accuracy, mismatches=list(map(experiments.located, accuracy.mismatches))),
            ledger.times,
            FallbackAnswer.of(ledger),
            experiments,
        )

    @classmethod
    def about(cls, run: Run, method: str | None = None, is_open: bool = False) -> "Overview":
        """Finds the run that compiled the program, and builds the view, for one method if given.

        Raises InputError if neither run has that method.
        """
        compiled = compile_run(run)
        known = run.methods | compiled.methods
        if method is not None and method not in known:
            meant = f"; did you mean {nearest(method, known)!r}?" if known else ""
            raise InputError(f"there is no method {method!r}{meant}")
        return cls.of(run.about(method), compiled.about(method), is_open)

    @property
    def is_evaluation(self) -> bool:
        """Whether the run is an evaluation, which says nothing of fallbacks, size or time."""
        return coverage.is_evaluation(self.run)

    @property
    def has_failed(self) -> bool:
        """Whether the run has a failure, or a process that is known to have died."""
        return bool(self.failures) or any(stop.has_died for stop in self.stops)

    @property
    def main_warnings(self) -> list[Repeated[RunWarning | ProbeUnavailable]]:
        """The warnings that are worth showing unasked.

        Beside a failure, advice on speed misleads, and a warning that foretold it only repeats it.
        """
        return [each for each in self.warnings if not (self.has_failed and self._is_moot(each))]

    def _is_moot(self, repeated: Repeated[RunWarning | ProbeUnavailable]) -> bool:
        warning = repeated.first
        if isinstance(warning, ProbeUnavailable):
            return False
        if warning.code in _ABOUT_SPEED:
            return self._stranded is None
        return any(
            (repeated.result and repeated.result is failure.result)
            or (warning.advice and warning.advice == failure.first.advice)
            for failure in self.failures
        )

    @property
    def _stranded(self) -> Failure | None:
        """The last failure, if it is about quantize ops that were left outside the delegates."""
        last = self.failures[-1].first if self.failures else None
        return last if last and last.code == _STRANDED else None

    @property
    def fallbacks_behind_failure(self) -> FallbackGroup | None:
        """The refused ops whose quantize ops the last failure is about, or None."""
        failure = self._stranded
        if failure is None:
            return None
        refused = self.answer.fallbacks.where(
            lambda fallback: (
                not is_quantize_op(fallback.place.op)
                and fallback.place.model_line == failure.place.model_line
            )
        )
        return next(iter(refused.by_subject()), None)

    @property
    def numbers(self) -> list[str]:
        """Says how the outputs compared. If compiling failed, `numerics` would not have helped."""
        run = self.run
        has_no_program = coverage.has_compiled(run) and not run.serialized
        if self.ends_in_failure and has_no_program and not self.accuracy.compared:
            return [str(coverage.not_reached(run, "outputs to check", "making a program"))]
        return self.accuracy.status(has_blocks=True)

    @property
    def numbers_are_news(self) -> bool:
        """Whether the numbers were asked for, and neither a mismatch nor a failure says it all."""
        accuracy = self.accuracy
        is_moot = self.ends_in_failure and not accuracy.done(("program", "call", "float"))
        return accuracy.was_asked and not accuracy.mismatches and not is_moot

    @property
    def numbers_are_due(self) -> bool:
        """Whether the numbers were asked for, or a program was made or run without a failure."""
        has_executed = self.time.methods and not coverage.is_ingested(self.run)
        has_program = bool(self.answer.delegation or has_executed)
        return self.accuracy.was_asked or (has_program and not self.failures)

    @property
    def ends_in_failure(self) -> bool:
        """Whether the script got no further than its last failure."""
        if not self.failures:
            return False
        last = parse_time(self.failures[-1].events[-1].time)
        scripts_spans = (span for span in self.run.spans if span.kind != "trial")
        return not any(start_ns(span) > last and span.status == "ok" for span in scripts_spans)

    @property
    def checks(self) -> Counter[str]:
        """How often each standalone check failed, by its component and reason."""
        checks = filter(is_standalone, self.run.events(CheckFailure))
        return Counter(f"{check.component}: {check.reason}" for check in checks)

    @property
    def line_notes(self) -> list[str]:
        """The note that model lines may be callers', if that is true of any line shown."""
        places = [failure.place for failure in self.run.events(Failure)]
        places += [warning.place for warning in self.run.events(RunWarning)]
        places += [mismatch.place for mismatch in self.accuracy.mismatches]
        places += [fallback.place for fallback in self.answer.fallbacks.fallbacks]
        return caller_notes([*places, *(op.timing.place for op in self.time.ops)])
