"""Warns of weights that the `.pte` holds more than once."""

from passlight import text
from passlight.backends.registry import hint_for
from passlight.events import RunWarning, WarningCode
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.probes.compile.compile_steps import SerializeStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer
from passlight.readers.anatomy import Anatomy
from passlight.store.parts import FilePart

# Copies that take less than either of these are not worth a warning.
_LEAST_SHARE = 0.01
_LEAST_BYTES = 16 << 10


def _warning(anatomy: Anatomy, copy: FilePart, wasted: int) -> RunWarning:
    first = next(part for part in anatomy.parts if part.label == copy.duplicate_of)
    holders = " and for ".join(part.backend or "a portable kernel" for part in (first, copy))
    also = f", as {copy.label}" if copy.label != first.label else ""
    reason = f"{first.label} ({text.size(copy.bytes)}) is stored again{also}: for {holders}"
    reason += f"; copies take {text.size(wasted)} of {text.size(anatomy.size)}"
    hint = None
    if (first.backend is None) != (copy.backend is None):
        hint = hint_for(Problem(ReasonCode.SHARED_WEIGHT, first.backend or copy.backend))
    return RunWarning(code=WarningCode.DUPLICATE_WEIGHT, reason=reason, hint=hint, place=copy.place)


class DuplicateWeights(Observer):
    """Gives a program one warning, about its largest copied weight, if the copies matter."""

    NAME = "duplicate_weights"

    def after(self, step: Step) -> None:
        if not isinstance(step, SerializeStep) or step.anatomy is None:
            return
        copies = [part for part in step.anatomy.parts if part.duplicate_of]
        wasted = sum(part.bytes for part in copies)
        if wasted >= max(_LEAST_BYTES, _LEAST_SHARE * step.anatomy.size):
            largest = max(copies, key=lambda part: part.bytes)
            self.recorder.warn(_warning(step.anatomy, largest, wasted))
