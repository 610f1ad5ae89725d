"""Evaluates a program on many calls: it scores each against the float model, in one pass.

To judge a call takes several runs of the reference, so only the first calls are all judged. Of the
others, those are judged whose error stands out from the first ones'.
"""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from passlight import text
from passlight.events import Evaluation, Mismatch, NumericsCompared
from passlight.explain.tracebacks import summary_of
from passlight.findings import Finding
from passlight.graphs.tensors import shapes_text
from passlight.numerics.against_float import FloatRunner, rank_on, why_no_float
from passlight.numerics.call_samples import NumberedCall
from passlight.numerics.checking import Compiled, SeriesCheck
from passlight.numerics.gaps import Gap, gap_between, worst
from passlight.numerics.judging import Judge, random_op
from passlight.numerics.reports import Progress, Report
from passlight.numerics.scores import Scores
from passlight.numerics.site_ranking import FINER_STEPS, QUANTIZED
from passlight.numerics.tolerances import FLOAT32_FLOOR_DB
from passlight.numerics.trails import Series
from passlight.rules.poor_accuracy import POOR_ACCURACY, POOR_DB
from passlight.running.pte_runner import picked_outputs
from passlight.running.runnables import MethodCall
from passlight.running.runner import Runner

SCORING_SECONDS = 60.0
"""A program's calls are scored for this long. Each series of calls has an equal share of it."""
_MOST_RANKED = 8
"""On how many calls the quantization sites are ranked."""
_MOST_SUSPECTS = 4
_TIMES_THE_USUAL = 4
"""A call is judged if its largest error is this many times that of the calls that were judged."""
_MOST_STATE_BYTES = 512 << 20
"""The search for a cause keeps the state after each call, and is left out if that takes more."""


@dataclass(frozen=True)
class _Suspect:
    """A call whose outputs may be further from the exported program's than rounding explains."""

    number: int
    calls: Sequence[MethodCall]
    """The earlier calls that set the program's state, and last the call itself."""
    gap: Gap


@dataclass
class _Tally:
    """What the pass over the calls has gathered of one method."""

    scores: Scores = field(default_factory=Scores)
    batches: list[Sequence[Any]] = field(default_factory=list)
    """The inputs on which the sites are ranked."""
    suspects: list[_Suspect] = field(default_factory=list)
    usual_error: float = 0.0
    """The largest error of the calls that have been judged already."""
    least_own_db: float = math.inf
    """The lowest SQNR of a call against the exported program, which is quantized as the file is."""
    obstacle: str | None = None
    """Why the method cannot be compared with its float model."""


class CallScoring:
    """Evaluates the methods of one program. Only a worker may use it."""

    def __init__(self, compiled: Compiled, inputs: str, first: Sequence[MethodCall] = ()) -> None:
        """`inputs` names the calls in records. The `first` ones have been judged already."""
        self._compiled = compiled
        self._trails = compiled.trails
        self._inputs = inputs
        self._first = first
        self._everything = Series(compiled.trails, [])
        self._has_state = any(self._everything.buffers.values())
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        self._random = {name for name, trail in self._trails.items() if random_op(trail.reference)}

    def _outputs(self, call: MethodCall) -> list[Any]:
        return picked_outputs(self._trails[call.method].last.output_kinds, call.outputs or ())

    def _gap(self, expected: Sequence[Any], call: MethodCall) -> Gap:
        return worst(map(gap_between, expected, self._outputs(call)))

    def _screen(self, numbered: NumberedCall, gap: Gap, history: list[MethodCall]) -> None:
        """Keeps a call as a suspect if it is one of those furthest from the exported program."""
        tally = self._tallies[numbered.call.method]
        tally.least_own_db = min(tally.least_own_db, gap.sqnr_db)
        if numbered.wrong_input is not None:
            return
        if numbered.is_judged:
            tally.usual_error = max(tally.usual_error, gap.max_error)
        elif not gap.is_above(FLOAT32_FLOOR_DB):
            tally.suspects.append(_Suspect(numbered.number, [*history, numbered.call], gap))
            tally.suspects.sort(key=lambda suspect: (suspect.gap.sqnr_db, suspect.number))
            del tally.suspects[_MOST_SUSPECTS:]

    def _score(self, numbered: NumberedCall, expected: Sequence[Any], in_float: Runner) -> None:
        call = numbered.call
        trail = self._trails[call.method]
        tally = self._tallies[call.method]
        if not tally.scores.gaps:
            tally.obstacle = tally.obstacle or why_no_float(trail)
        if tally.obstacle:
            return
        if trail.has_float_model:
            try:
                expected = in_float.call(call)
            except Exception as error:
                tally.obstacle = f"the float model cannot be run: {summary_of(error)}"
                return
        # A training program's gradients come last, and have no classes to agree on.
        own = len(expected) - trail.last.output_kinds.count("GRADIENT_TO_PARAMETER")
        tally.scores.add(numbered.number, expected[:own], self._outputs(call)[:own])
        if len(tally.batches) < _MOST_RANKED and numbered.wrong_input is None:
            tally.batches.append(call.inputs)

    def _follow(self, series: Iterable[NumberedCall], seconds: float) -> Iterator[Report]:
        """Makes one series of calls on the references, until its time is over."""
        deadline = time.monotonic() + seconds
        exported = self._everything.runner({})
        in_float = FloatRunner(self._trails)
        history: list[MethodCall] = []
        has_failed = False
        for count, numbered in enumerate(series, 1):
            call = numbered.call
            name = f"the evaluation of {self._inputs} ({count:,} begun)"
            yield Progress(call.method, "program", name, "call")
            if time.monotonic() > deadline and count > 1:
                return
            if call.method in self._random or (numbered.is_refused and not self._has_state):
                continue
            try:
                expected = exported.call(call)
            except Exception as error:
                if not numbered.is_judged and not has_failed:
                    work = Progress(call.method, "input", f"call {numbered.number}", "call")
                    yield work.skipped(
                        f"PyTorch cannot run the exported program: {summary_of(error)}"
                    )
                has_failed = True
                if self._has_state:
                    return
                continue
            self._screen(numbered, self._gap(expected, call), history)
            self._score(numbered, expected, in_float)
            # Large outputs must be gone before the next call makes its own.
            del expected
            history += [call] if self._has_state else []

    def _judge(self, suspect: _Suspect, searches: bool) -> Iterator[Report]:
        """Judges one call, and gives reports only if it is wrong."""
        call = suspect.calls[-1]
        series = Series(self._trails, suspect.calls)
        outputs = self._outputs(call)
        rows = self._trails[call.method].reference.all_rows()
        judge = Judge(
            lambda visit: series.runner({}, visit).run(series.calls)[-len(outputs) :], rows
        )
        judgement = judge.judge(outputs)
        if not judgement.wrong:
            return
        check = SeriesCheck(self._compiled, series, shapes_text(call.inputs))
        work = check.progress(f"call {suspect.number}", "call")
        yield work.compared(judgement.gap, True, check.inputs)
        state_bytes = sum(buffer.initial.nbytes for buffer in series.buffers[call.method].values())
        if searches and state_bytes * len(series.calls) < _MOST_STATE_BYTES:
            every_output = [output for each in series.calls for output in self._outputs(each)]
            yield from check.causes(every_output, judgement.gap)

    def _wrong_call(self, method: str, searches: bool) -> Iterator[Report]:
        """Reports the first of a method's suspects that is wrong, if any is."""
        tally = self._tallies[method]
        usual = tally.usual_error
        for call in self._first if tally.suspects and not self._has_state else ():
            if call.method == method:
                with contextlib.suppress(Exception):
                    expected = self._everything.runner({}).call(call)
                    usual = max(usual, self._gap(expected, call).max_error)
        for suspect in sorted(tally.suspects, key=lambda suspect: suspect.number):
            if suspect.gap.oddity or suspect.gap.max_error > _TIMES_THE_USUAL * usual:
                is_wrong = False
                for report in self._judge(suspect, searches):
                    is_wrong = True
                    yield report
                if is_wrong:
                    return

    def _blame(self, method: str, evaluation: Evaluation, is_explained: bool) -> Iterator[Report]:
        """Ranks what was quantized, and warns of poor outputs that no fault explains."""
        batches = self._tallies[method].batches
        hint = FINER_STEPS
        # A file that is far from its own graph has a fault that finer quantization cannot mend.
        has_fault = is_explained and self._tallies[method].least_own_db < POOR_DB
        for report in rank_on(method, self._trails[method], batches, self._inputs):
            has_fault |= isinstance(report, Mismatch)
            if isinstance(report, NumericsCompared):
                hint = report.hint or hint
            yield report
        if evaluation.median_sqnr_db < POOR_DB and not has_fault:
            reason = (
                f"{method} is {evaluation.median_sqnr_db:.1f} dB from the float model in the "
                f"median of {text.plural(evaluation.calls, 'call')}"
            )
            warning = Finding(POOR_ACCURACY, reason, method=method, advice=()).warning()
            yield replace(warning, hint=hint)

    def run(
        self,
        every_series: Sequence[Iterable[NumberedCall]],
        made: Mapping[str, int],
        explained: Collection[str | None],
    ) -> Iterator[Report]:
        """Gives each method's evaluation, and then what is to blame for its errors.

        `made` counts each method's calls. No cause is sought in the methods that are `explained`.
        """
        for series in every_series:
            yield from self._follow(series, SCORING_SECONDS / len(every_series))
        evaluations = {}
        for method, tally in self._tallies.items():
            if tally.obstacle:
                yield replace(QUANTIZED, method=method).skipped(tally.obstacle)
            elif tally.scores.gaps:
                tally.scores.gaps = dict(sorted(tally.scores.gaps.items()))
                fingerprint = self._compiled.program.fingerprint if self._compiled.program else None
                record = tally.scores.record(method)
                record = replace(record, fingerprint=fingerprint, calls_made=made[method])
                evaluations[method] = record
                yield record
        for method, tally in self._tallies.items():
            yield from self._wrong_call(method, method not in explained)
            if method in evaluations and tally.batches and self._trails[method].has_float_model:
                yield from self._blame(method, evaluations[method], method in explained)
