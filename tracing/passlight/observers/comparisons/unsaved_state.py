"""Warns of a mutated buffer whose initial value is not saved in the `.pte`."""

from typing import Any

from passlight import text
from passlight.compat.torch_types import ExportedProgram
from passlight.events import Place, RunWarning, WarningCode
from passlight.explain.hints import initialize_hint
from passlight.graphs.mutated_buffers import buffer_values, mutated_buffers, saved_buffers
from passlight.probes.compile.compile_steps import EmitStep, ExportStep, ToExecutorchStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing


def _is_zero(tensor: Any) -> bool:
    """Whether a tensor is all zeros. A tensor with no values to look at counts as zero."""
    has_values = type(tensor).__name__ == "Tensor" and not tensor.is_meta and not tensor.is_sparse
    return not has_values or tensor.is_quantized or not tensor.bool().any()


class UnsavedState(Observer):
    """Warns of a buffer that the model changes, and whose first value the `.pte` lacks.

    A buffer is judged as it was at export, since calling the model afterwards changes it.
    """

    NAME = "unsaved_state"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._zero_at_export: dict[str, bool] = {}
        self._mutated: dict[str, dict[str, Place]] = {}

    def before(self, step: Step) -> None:
        if isinstance(step, ToExecutorchStep) and self.tracing.wants("check"):
            self._mutated = {
                name: mutated_buffers(program) for name, program in step.programs.items()
            }

    def after(self, step: Step) -> None:
        if isinstance(step, ExportStep) and self.tracing.wants("check"):
            buffers = buffer_values(step.call.result)
            self._zero_at_export |= {name: _is_zero(value) for name, value in buffers.items()}
        elif isinstance(step, EmitStep):
            for method, program in step.programs.items():
                self._check(method, program, self._mutated.pop(method, {}))

    def _check(self, method: str, program: ExportedProgram, mutated: dict[str, Place]) -> None:
        values = buffer_values(program)
        saved = saved_buffers(program)
        lost = [
            name
            for name in mutated
            if name in values
            and name not in saved
            and not (self._zero_at_export.get(name) or _is_zero(values[name]))
        ]
        if lost:
            warning = RunWarning(
                method=method,
                code=WarningCode.UNINITIALIZED_STATE,
                reason=f"the model changes {text.some(lost, 3)}, whose initial value is not zero "
                "and is not saved in the .pte",
                hint=initialize_hint(lost),
                place=mutated[lost[0]],
            )
            self.recorder.warn(warning)
