"""Warns of a mutated buffer whose initial value is not saved in the `.pte`."""

import weakref
from typing import Any

from passlight import text
from passlight.compat.torch_types import ExportedProgram
from passlight.events import Place, RunWarning, WarningCode
from passlight.explain.hints import initialize_hint
from passlight.graphs.mutated_buffers import buffer_values, mutated_buffers, saved_buffers
from passlight.probes.compile.compile_steps import EmitStep, ExportStep, ToExecutorchStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing


def _has_values(tensor: Any) -> bool:
    """Whether a buffer is an ordinary tensor, whose values can be looked at."""
    is_plain = type(tensor).__name__ == "Tensor" and str(tensor.layout) == "torch.strided"
    return is_plain and not tensor.is_meta and not tensor.is_quantized


def _is_zero(tensor: Any) -> bool:
    """Whether a tensor is all zeros. A tensor with no values to look at counts as zero."""
    return not _has_values(tensor) or not tensor.bool().any()


class _ExportedBuffers:
    """Remembers which buffers were all zeros when they were exported.

    Two models may have a buffer of one name, so a buffer is known by its storage as well.
    """

    def __init__(self) -> None:
        self._by_storage = weakref.WeakKeyDictionary[object, dict[str, bool]]()
        self._always_zero: dict[str, bool] = {}

    def add(self, name: str, tensor: Any) -> None:
        """Notes the value of a buffer that has just been exported."""
        if _has_values(tensor):
            is_zero = _is_zero(tensor)
            self._by_storage.setdefault(tensor.untyped_storage(), {})[name] = is_zero
            self._always_zero[name] = is_zero and self._always_zero.get(name, True)

    def was_zero(self, name: str, tensor: Any) -> bool:
        """Whether a buffer was zero at export.

        A copy of a buffer counts as zero only if every exported buffer of that name was zero.
        """
        known = self._by_storage.get(tensor.untyped_storage(), {})
        return known.get(name, self._always_zero.get(name, False))


class UnsavedState(Observer):
    """Warns of a buffer that the model changes, and whose first value the `.pte` lacks.

    A buffer is judged as it was at export, since calling the model afterwards changes it.
    """

    NAME = "unsaved_state"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._exported = _ExportedBuffers()
        self._mutated: dict[str, dict[str, Place]] = {}

    def before(self, step: Step) -> None:
        if isinstance(step, ToExecutorchStep) and self.tracing.wants("check"):
            self._mutated = {
                name: mutated_buffers(program) for name, program in step.programs.items()
            }

    def after(self, step: Step) -> None:
        if isinstance(step, ExportStep) and self.tracing.wants("check"):
            for name, value in buffer_values(step.call.result).items():
                self._exported.add(name, value)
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
            and not (_is_zero(values[name]) or self._exported.was_zero(name, values[name]))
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
            # `warn` would drop the equal warning of a second model.
            self.recorder.emit(warning)
