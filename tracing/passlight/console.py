"""Prints progress and problems while a script runs, and the summary at its end.

The console sees every line on its way to the run folder, inside the traced process. It shows few of
them, so it parses a line only if it might show it. Each sort of message has a limit.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path

from passlight import text
from passlight.errors import InputError
from passlight.events import (
    EVENTS,
    CheckFailure,
    Diagnosis,
    Event,
    Failure,
    Mismatch,
    ProbeUnavailable,
    Reproducer,
    RunWarning,
    Span,
    SpanStart,
    Trial,
    UserEvent,
)
from passlight.events.fields import ENVELOPE
from passlight.reports import problem_blocks, screen, summary
from passlight.reports.experiment_blocks import tuning_lines
from passlight.store.records import to_record
from passlight.store.runs import Run
from passlight.views import repeats
from passlight.views.experiment_results import Collector
from passlight.views.overview import NOT_NEEDED, is_standalone
from passlight.views.programs import chosen
from passlight_exporters.console import print_line
from passlight_exporters.lines import Line

_LEAD = "passlight: "
_SLOW_NS = 10**9
"""A step that takes this long gets a line on the console."""
_LIMITS = {"progress": 60, "failure": 5, "warning": 12, "check": 20, "event": 20, "pass": 200}
_LIMITS["mismatch"] = 5
_PROBLEMS = (Failure, Mismatch, RunWarning, ProbeUnavailable, CheckFailure)
_EXPERIMENTS = (Trial, Reproducer, Diagnosis)


class Console:
    """A sink that prints the few lines worth seeing as they happen.

    With `filtered`, the user has asked for particular passes and checks, so those show too.
    """

    def __init__(self, filtered: bool, diagnoses: bool = False) -> None:
        self._diagnoses = diagnoses
        self._experiments = Collector()
        self._has_compiled = False
        self._filtered = filtered
        self._shown = Counter[str]()
        self._said: set[Hashable] = set()

    def __call__(self, line: Line) -> bool:
        """Shows the line if it is worth showing. Returns True, as the console keeps nothing."""
        record = to_record(line) if self._might_show(line) else None
        if record is None or record.event.internal:
            return True
        event = record.event
        if isinstance(event, Span):
            self._span_ended(event)
        elif isinstance(event, _EXPERIMENTS):
            self._show_experiments(event)
        elif isinstance(event, SpanStart):
            self._has_compiled = True
            if event.name in summary.MAIN_STAGES and self._has_room("progress"):
                text.say(f"{event.name} …")
        elif isinstance(event, UserEvent):
            if self._has_room("event"):
                _print(line["event"], event.values or {})
        else:
            self._show_problem(event)
        return True

    def _show_problem(self, event: Event) -> None:
        if isinstance(event, Failure) and self._has_room("failure"):
            block = problem_blocks.failure_block(event, _LEAD)
            if self._has_compiled and not self._diagnoses:
                block.append(problem_blocks.turn_on_line())
            screen.show(block, to_stderr=True)
        elif isinstance(event, Mismatch) and self._has_room("mismatch"):
            screen.show(problem_blocks.mismatch_block(event, _LEAD), to_stderr=True)
        elif isinstance(event, RunWarning | ProbeUnavailable):
            if self._is_new("warning", repeats.sameness(event)):
                screen.show(problem_blocks.warning_block(event, _LEAD), to_stderr=True)
        elif isinstance(event, CheckFailure):
            self._check_failed(event)

    def _show_experiments(self, event: Trial | Reproducer | Diagnosis) -> None:
        result = self._experiments.add(event)
        if result is not None and result.diagnosis.about == "speed":
            screen.show(tuning_lines(result, _LEAD), to_stderr=True)
        elif result is not None:
            screen.show(problem_blocks.diagnosis_block(result, _LEAD), to_stderr=True)

    def _might_show(self, line: Line) -> bool:
        """Whether the line is worth parsing, judged cheaply from its raw fields."""
        event_class = EVENTS.get(line["event"])
        if event_class is None:
            return self._shown["event"] <= _LIMITS["event"]
        if event_class is SpanStart:
            return bool(line["kind"] == "stage")
        if event_class is Span:
            return bool(
                line["duration_ns"] >= _SLOW_NS or (self._filtered and line["kind"] == "pass")
            )
        return event_class in _PROBLEMS or event_class in _EXPERIMENTS

    def _has_room(self, sort: str) -> bool:
        """Counts a message of this sort, and says whether it is still within the sort's limit."""
        self._shown[sort] += 1
        if self._shown[sort] == _LIMITS[sort] + 1:
            text.say(f"further {sort} lines are in the run folder only")
        return self._shown[sort] <= _LIMITS[sort]

    def _is_new(self, sort: str, what: Hashable) -> bool:
        """Whether to show a message: it has not been shown, and its sort is within the limit.

        Only the messages that were shown are remembered, so the limits also bound the memory.
        """
        if what in self._said or not self._has_room(sort):
            return False
        self._said.add(what)
        return True

    def _check_failed(self, check: CheckFailure) -> None:
        if not self._filtered and not is_standalone(check):
            return
        what = check.component, check.check, check.reason, check.place, repr(check.values)
        if self._is_new("check", what):
            where = {"op": check.place.op, "at": text.model_line(check.place)}
            known = {key: value for key, value in where.items() if value}
            title = f"{check.component}: {check.check}: {check.reason}"
            _print(title, {**(check.values or {}), **known})

    def _span_ended(self, span: Span) -> None:
        took = f"{span.name} took {text.duration(span.duration_ns - (span.own_ns or 0))}"
        is_main_stage = span.kind == "stage" and span.name in summary.MAIN_STAGES
        is_progress = is_main_stage or span.kind in ("load", "user")
        if span.kind == "pass" and self._filtered and self._has_room("pass"):
            changes = {"ops_added": span.ops_added, "ops_removed": span.ops_removed}
            _print(took, {key: ops for key, ops in changes.items() if ops})
        elif is_progress and span.status == "ok" and self._has_room("progress"):
            text.say(took)


def _print(title: str, values: Mapping[str, object]) -> None:
    """Prints a title and its first few values, each shortened, as one line."""
    # A user's value may bear the name of one of the line's own keys.
    shown = {
        f"{key}_" if key in ENVELOPE else key: text.shorten(str(value), 200)
        for key, value in values.items()
    }
    print_line({"event": text.shorten(title, 400), **dict(list(shown.items())[:12])}, _LEAD)


def print_summary(folder: Path, kept: bool, lost: int) -> None:
    """Reads the run back and prints its summary on stderr, or nothing if it has no records."""
    try:
        run = Run(folder, skip_kinds=NOT_NEEDED)
    except InputError:
        return
    screen.show(summary.summary(chosen(run, None), kept, lost), to_stderr=True)
