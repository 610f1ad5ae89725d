"""Warns of inputs that the runtime takes, but that are not as they were exported."""

from passlight.backends.registry import hint_for
from passlight.events import RunWarning, WarningCode
from passlight.explain.hints import Problem
from passlight.explain.input_mismatches import unnoticed_problems
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.probes.runtime.execute_step import ExecuteStep


class InputChecks(Observer):
    """Checks each new shape of input before the call, since a wrong input may crash the call.

    Each kind of problem is reported once for each method.
    """

    NAME = "input_checks"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._said: set[object] = set()

    def before(self, step: Step) -> None:
        if not isinstance(step, ExecuteStep) or not step.is_new_input:
            return
        contents = step.program.contents
        for problem in unnoticed_problems(contents.input_specs(step.method), step.inputs):
            key = contents.program and contents.program.fingerprint, step.method, problem.code
            if key not in self._said:
                self._said.add(key)
                code = (
                    WarningCode.INPUT_LAYOUT if problem.is_layout else WarningCode.INPUT_CONSTRAINT
                )
                reason = f"{step.method}: {problem.reason}"
                hint = hint_for(Problem(problem.code))
                self.recorder.emit(
                    RunWarning(code=code, reason=reason, hint=hint, place=problem.place)
                )
