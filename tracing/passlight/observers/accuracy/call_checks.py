"""Keeps copies of the script's calls, and compares them with PyTorch when the run ends.

The first calls and those with new shapes are each judged. All calls, or a sample, are evaluated.
Nothing is run inside a call, so the script's own clock sees only the copying.
"""

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from passlight.events import Context
from passlight.findings import Finding
from passlight.numerics.call_checking import ScriptCall, check_calls
from passlight.numerics.call_samples import FIRST_CALLS, NumberedCall
from passlight.numerics.call_scoring import CallScoring
from passlight.numerics.reports import Progress, Report
from passlight.observers.accuracy.program_checks import KEPT_PROGRAMS, CheckedProgram, ProgramChecks
from passlight.observers.accuracy.searches import Searches
from passlight.observers.diagnosis.diagnosis_runs import Diagnoses
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.probes.runtime.execute_step import ExecuteStep, MethodExecution
from passlight.probes.runtime.loaded_programs import LoadedProgram
from passlight.rules.call_inputs import problems_of_call, refused_problem
from passlight.rules.input_layout import INPUT_LAYOUT
from passlight.running.runnables import MethodCall, cloned
from passlight.running.symptoms import runtime_symptom

FIRST_STATEFUL_CALLS = 6
NEW_SHAPES = 8
_MOST_WAITING_CALLS = 256
"""The limit for one program, since a script may load that program again and again."""
_CALLS = Progress(None, "input", "the script's calls", "call")


@dataclass
class _Load:
    """What has been seen of one loaded copy of a program."""

    calls: Counter[str] = field(default_factory=Counter)
    new_shapes: int = 0
    history: list[NumberedCall] = field(default_factory=list)
    """The calls that made its present state, if it has state."""
    reasons_given: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Begun:
    """A call that is running, and is to be kept."""

    program: CheckedProgram
    number: int
    inputs: list[object]
    is_judged: bool
    lot: float | None
    """Its lot in the sample of a program without state."""


@dataclass
class _Waiting:
    """The calls of one program that are yet to be compared."""

    program: CheckedProgram
    calls: list[ScriptCall] = field(default_factory=list)


def _input_problems(execution: MethodExecution) -> list[Finding]:
    specs = execution.program.contents.input_specs(execution.method)
    return problems_of_call(specs, execution.inputs)


class CallChecks(Observer):
    """Compares what the runtime gave the script with what PyTorch gives for the same inputs."""

    NAME = "numerics"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._loads = weakref.WeakKeyDictionary[LoadedProgram, _Load]()
        self._begun = weakref.WeakKeyDictionary[MethodExecution, _Begun]()
        self._waiting: dict[str, _Waiting] = {}
        """By the program's fingerprint."""

    def before(self, step: Step) -> None:
        # A script that compiles program after program must not pile up their references.
        is_stage = step.parent is None and step.kind == "stage" and not step.internal
        if is_stage and len(self._waiting) > KEPT_PROGRAMS:
            with self.recorder.at_root():
                self._compare_waiting()

    def before_call(self, call: MethodExecution) -> None:
        load = self._loads.setdefault(call.program, _Load())
        program = self._program_of(call)
        if isinstance(program, str):
            self._skip(load, program)
            return
        if call.method not in program.compiled.trails:
            return
        sample = program.sample
        load.calls[call.method] += 1
        sample.made[call.method] += 1
        self._waiting_of(program)
        if call.inputs is None:
            self._skip(load, "their inputs were set by an earlier call")
            return
        if program.is_trainable and load.calls.total() > 1:
            self._skip(load, "training may have changed the weights since the first call")
            return
        if program.is_stateful:
            lot = None
            is_judged = load.calls.total() <= FIRST_STATEFUL_CALLS
            is_kept = self._follows_state(call, load, is_judged or sample.has_room)
        else:
            lot = sample.draw(call.method)
            is_judged = self._is_judged(call, load)
            is_kept = is_judged or lot is not None
        if is_kept:
            inputs = list(map(cloned, call.inputs))
            self._begun[call] = _Begun(program, sample.made[call.method], inputs, is_judged, lot)

    def after_call(self, call: MethodExecution) -> None:
        if (begun := self._begun.pop(call, None)) is None:
            return
        program = begun.program
        load = self._loads[call.program]
        outputs = list(map(cloned, call.call.result))
        made = MethodCall(call.method, begun.inputs, outputs)
        kept = NumberedCall(begun.number, made, is_judged=begun.is_judged)
        for problem in _input_problems(call)[:1]:
            is_refused = problem.rule is not INPUT_LAYOUT
            kept = replace(kept, wrong_input=problem.mismatch("input"), is_refused=is_refused)
        if program.is_stateful:
            program.sample.extend(load.history, kept)
        elif begun.lot is not None:
            program.sample.add(begun.lot, kept)
        if begun.is_judged:
            calls = [each.call for each in load.history or [kept]]
            judged = ScriptCall(f"call {kept.number}", calls, kept.wrong_input, kept.is_refused)
            self._keep(program, judged, load)

    def failed(self, step: Step, error: BaseException) -> None:
        if not isinstance(step, ExecuteStep) or step.inputs is None:
            return
        program = self._program_of(step)
        specs = step.program.contents.input_specs(step.method)
        if isinstance(program, str) or specs is None or step.method in program.explained:
            return
        symptom = runtime_symptom(error)
        # Under `diagnose`, the failure itself is shrunk.
        if self.tracing.wants("diagnose") or any(symptom.is_like(c.symptom) for c in program.cases):
            return
        if step.method in program.compiled.trails and not refused_problem(specs, step.inputs):
            program.explained.add(step.method)
            calls = [MethodCall(step.method, list(map(cloned, step.inputs)))]
            load = self._loads.setdefault(step.program, _Load())
            self._keep(program, ScriptCall("the call that failed", calls, failure=symptom), load)

    def _compare_waiting(self) -> None:
        while self._waiting:
            waiting = self._waiting.pop(next(iter(self._waiting)))
            program = waiting.program
            compiled = program.compiled
            if waiting.calls:
                self._run(program, check_calls, compiled, waiting.calls, program.explained)
            if any(series := program.sample.series()):
                first = [
                    call.last
                    for call in waiting.calls
                    if call.last.outputs and not call.wrong_input
                ]
                scoring = CallScoring(compiled, _CALLS.name, first)
                self._run(program, scoring.run, series, program.sample.made, program.explained)

    def _run(
        self, program: CheckedProgram, search: Callable[..., Iterable[Report]], *arguments: object
    ) -> None:
        work = functools.partial(search, *arguments)
        with self.recorder.inside(context=Context(program=program.number)):
            findings = self.tracing.state(Searches).run(_CALLS, work, program.fingerprint)
        program.note(findings, self.tracing.state(Diagnoses))

    def _waiting_of(self, program: CheckedProgram) -> _Waiting:
        """Has a program's calls compared when the run ends, and gives those that wait for that."""
        if program.fingerprint not in self._waiting:
            self._waiting[program.fingerprint] = _Waiting(program)
            self.tracing.state(Searches).defer(self._compare_waiting)
        return self._waiting[program.fingerprint]

    def _keep(self, program: CheckedProgram, call: ScriptCall, load: _Load) -> None:
        waiting = self._waiting_of(program)
        if len(waiting.calls) < _MOST_WAITING_CALLS:
            waiting.calls.append(call)
            self.tracing.state(Searches).defer(self._compare_waiting)
        else:
            self._skip(load, f"only {_MOST_WAITING_CALLS} calls of one program are kept")

    def _program_of(self, step: ExecuteStep | MethodExecution) -> CheckedProgram | str:
        contents = step.program.contents.program
        return self.tracing.state(ProgramChecks).program(contents.fingerprint if contents else None)

    def _skip(self, load: _Load, reason: str) -> None:
        """Records, once for each load, why some of its calls are not compared."""
        if reason not in load.reasons_given:
            load.reasons_given.add(reason)
            self.recorder.emit(_CALLS.skipped(reason))

    def _is_judged(self, call: MethodExecution, load: _Load) -> bool:
        """Says whether a call of a program without state gets a check of its own."""
        if load.calls[call.method] <= FIRST_CALLS:
            return True
        load.new_shapes += call.is_new_input
        return call.is_new_input and (load.new_shapes <= NEW_SHAPES or bool(_input_problems(call)))

    def _follows_state(self, call: MethodExecution, load: _Load, has_room: bool) -> bool:
        """Says whether a call of a program with state is kept.

        The reference can follow the program's state only through an unbroken series of calls.
        """
        if has_room and len(load.history) == load.calls.total() - 1:
            return True
        if call.is_new_input:
            reason = "a new shape came after the calls through which the reference's state was kept"
            self._skip(load, reason)
        return False
