"""Warns of weights that the `.pte` holds more than once."""

from passlight import text
from passlight.backends.registry import hint_for
from passlight.events import RunWarning, WarningCode
from passlight.explain.hints import Problem
from passlight.probes.compile.compile_steps import SerializeStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer

_LEAST_SHARE, _LEAST_BYTES = 0.01, 16 << 10


class DuplicateWeights(Observer):
    """One warning a program, about its largest copy, and only if the copies matter."""

    NAME = "duplicate_weights"

    def after(self, step: Step) -> None:
        if not isinstance(step, SerializeStep) or step.anatomy is None:
            return
        parts = step.anatomy.parts
        copies = sorted((each for each in parts if each.duplicate_of), key=lambda each: -each.bytes)
        wasted = sum(each.bytes for each in copies)
        if wasted < max(_LEAST_BYTES, _LEAST_SHARE * step.anatomy.size):
            return
        copy = copies[0]
        first = next(each for each in parts if each.label == copy.duplicate_of)
        holders = " and for ".join(each.backend or "a portable kernel" for each in (first, copy))
        also = f", as {copy.label}" if copy.label != first.label else ""
        reason = f"{first.label} ({text.size(copy.bytes)}) is stored again{also}: for {holders}"
        reason += f"; copies take {text.size(wasted)} of {text.size(step.anatomy.size)}"
        is_split = (first.backend is None) != (copy.backend is None)
        hint = (
            hint_for(Problem("shared_weight", first.backend or copy.backend)) if is_split else None
        )
        self.recorder.warn(
            RunWarning(
                code=WarningCode.DUPLICATE_WEIGHT, reason=reason, hint=hint, place=copy.place
            )
        )
