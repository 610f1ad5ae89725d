"""Has each program checked as it is serialized, and then on the script's own first calls."""

import time
import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from passlight.backends.registry import hint_for, keep_out_hint
from passlight.events import Context, Event, Mismatch, NumericsCompared
from passlight.explain.hints import Problem
from passlight.explain.input_mismatches import InputProblem, refused_problem, unnoticed_problems
from passlight.numerics import checking
from passlight.numerics.checking import Compiled, check_call, check_failure
from passlight.numerics.findings import Finding, Progress
from passlight.numerics.pte_runner import Binary
from passlight.numerics.runnables import cloned
from passlight.numerics.trails import MethodCall
from passlight.observers.accuracy.searches import Searches
from passlight.observers.accuracy.stage_graphs import Trails
from passlight.probes.compile.compile_steps import LoweringStep, SerializeStep, ToExecutorchStep
from passlight.probes.compile.lowerings import Lowering
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.probes.runtime.execute_step import ExecuteStep
from passlight.probes.runtime.loaded_programs import LoadedProgram

FIRST_CALLS = 3
FIRST_STATEFUL_CALLS = 6
NEW_SHAPES = 8
_KEPT_PROGRAMS = 8


@dataclass
class _Checked:
    """A program that was compiled in this process."""

    compiled: Compiled
    explained: set[str | None] = field(default_factory=set)
    """The methods for which a root cause in the program itself is known."""

    @property
    def is_stateful(self) -> bool:
        return any(trail.mutated for trail in self.compiled.trails.values())

    def note(self, findings: list[Event]) -> None:
        causes = (each for each in findings if isinstance(each, Mismatch))
        self.explained |= {
            each.method for each in causes if each.source not in ("input", "quantization")
        }


@dataclass
class _Loaded:
    """What has been seen of one loaded program."""

    calls: Counter[str] = field(default_factory=Counter)
    new_shapes: int = 0
    history: list[MethodCall] = field(default_factory=list)
    said: set[str] = field(default_factory=set)


class NumericsChecks(Observer):
    """Compares each compiled program, and the script's first calls of it, with PyTorch.

    Other observers only watch. This one runs the model, so it stays off unless the verbosity names
    `numerics`.
    """

    NAME = "numerics"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._unchecked: dict[Lowering, Compiled] = {}
        self._checked: dict[str, _Checked] = {}
        """By fingerprint."""
        self._serialized: SerializeStep | None = None
        self._loaded = weakref.WeakKeyDictionary[LoadedProgram, _Loaded]()
        self._inputs = weakref.WeakKeyDictionary[Step, list[object]]()

    def before(self, step: Step) -> None:
        if step.internal or not isinstance(step, ExecuteStep):
            return
        if not step.has_run and self._wants_call(step):
            self._inputs[step] = list(map(cloned, step.inputs or ()))

    def after(self, step: Step) -> None:
        if step.internal:
            return
        if isinstance(step, SerializeStep):
            self._serialized = step
        elif isinstance(step, LoweringStep) and step.parent is None:
            self._after_stage(step)
        elif isinstance(step, ExecuteStep) and step in self._inputs:
            self._check_call(step)

    def _after_stage(self, step: LoweringStep) -> None:
        """Checks a program that is now serialized. An earlier stage's result waits for that."""
        lowering = step.state.lowering
        self._unchecked.pop(lowering.branched_from or lowering, None)
        self._unchecked[lowering] = Compiled(
            self.tracing.state(Trails).take_finished(), keep_out_hint
        )
        if isinstance(step, ToExecutorchStep) and self._serialized is not None:
            step.ended = time.time_ns()
            self._check_program(self._unchecked.pop(lowering), self._serialized)
            self._serialized = None
        while len(self._unchecked) > _KEPT_PROGRAMS:
            self._check_unserialized(next(iter(self._unchecked)))

    def failed(self, step: Step, error: BaseException) -> None:
        if not isinstance(step, ExecuteStep):
            return
        checked = self._program_of(step)
        specs = step.program.contents.input_specs(step.method)
        if checked is None or specs is None or step.method in checked.explained:
            return
        if step.inputs is None or refused_problem(specs, step.inputs):
            return
        checked.explained.add(step.method)
        calls = [MethodCall(step.method, step.inputs)]
        name = "the call that failed"
        self.tracing.state(Searches).run(
            Progress(step.method, "input", name, "call"),
            lambda: check_failure(checked.compiled, calls, name),
        )

    def close(self, exiting: bool) -> None:
        for lowering in list(self._unchecked):
            self._check_unserialized(lowering)

    def _check_examples(self, compiled: Compiled, key: object) -> list[Event]:
        first = Progress(None, "kernel", checking.PTE, "program")
        return self.tracing.state(Searches).run(
            first, lambda: checking.check_examples(compiled), key
        )

    def _check_unserialized(self, lowering: Lowering) -> None:
        with (
            self.recorder.at_root(),
            self.recorder.inside(context=Context(program=lowering.number)),
        ):
            self._check_examples(self._unchecked.pop(lowering), lowering.number)

    def _check_program(self, compiled: Compiled, step: SerializeStep) -> None:
        if step.program is None:
            return
        program, data = step.call.result
        checked = self._checked[step.program.fingerprint] = _Checked(compiled)
        whole = replace(compiled, program=step.program, binary=Binary(program, list(data.values())))
        checked.note(self._check_examples(whole, step.program.fingerprint))
        for fingerprint in list(self._checked)[:-_KEPT_PROGRAMS]:
            del self._checked[fingerprint]

    def _program_of(self, step: ExecuteStep) -> _Checked | None:
        program = step.program.contents.program
        return self._checked.get(program.fingerprint) if program else None

    def _skip(self, loaded: _Loaded, reason: str) -> bool:
        if reason not in loaded.said:
            loaded.said.add(reason)
            name = "the script's calls"
            self.recorder.emit(
                NumericsCompared(
                    source="input", name=name, subject="call", verdict="skipped", reason=reason
                )
            )
        return False

    def _wants_call(self, step: ExecuteStep) -> bool:
        loaded, checked = self._loaded.setdefault(step.program, _Loaded()), self._program_of(step)
        if checked is None:
            return self._skip(
                loaded, "this process did not compile the program, so there is no reference"
            )
        if step.method not in checked.compiled.trails:
            return False
        loaded.calls[step.method] += 1
        if step.inputs is None:
            return self._skip(loaded, "their inputs were set by an earlier call")
        if checked.is_stateful:
            is_in_step = len(loaded.history) == loaded.calls.total() - 1
            if is_in_step and len(loaded.history) < FIRST_STATEFUL_CALLS:
                return True
            reason = "a new shape came after the calls through which the reference's state was kept"
            return step.is_new_input and self._skip(loaded, reason)
        if loaded.calls[step.method] <= FIRST_CALLS:
            return True
        loaded.new_shapes += step.is_new_input
        return step.is_new_input and (loaded.new_shapes <= NEW_SHAPES or bool(_problems(step)))

    def _check_call(self, step: ExecuteStep) -> None:
        loaded, checked = self._loaded[step.program], self._program_of(step)
        if checked is None or step.program.contents.program is None:
            return
        calls = [
            MethodCall(step.method, self._inputs.pop(step), list(map(cloned, step.call.result)))
        ]
        if checked.is_stateful:
            calls = loaded.history = [*loaded.history, *calls]
        name, problem = f"call {loaded.calls[step.method]}", next(iter(_problems(step)), None)
        wrong_input = None
        if problem is not None:
            hint = hint_for(Problem(problem.code))
            wrong_input = Mismatch(
                source="input", reason=problem.reason, hint=hint, place=problem.place
            )
        searches = step.method not in checked.explained

        def search() -> Iterable[Finding]:
            if problem and wrong_input and not problem.is_layout:
                return [
                    replace(
                        wrong_input, effect="PyTorch refuses this input, and the runtime takes it"
                    )
                ]
            return check_call(checked.compiled, calls, name, wrong_input, searches)

        first, fingerprint = (
            Progress(step.method, "input", name, "call"),
            step.program.contents.program.fingerprint,
        )
        checked.note(self.tracing.state(Searches).run(first, search, fingerprint))


def _problems(step: ExecuteStep) -> list[InputProblem]:
    return unnoticed_problems(step.program.contents.input_specs(step.method), step.inputs)
