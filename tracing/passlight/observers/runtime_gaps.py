"""Warns, as a program is serialized, of each backend and kernel that the runtime here lacks."""

from passlight.backends.registry import hint_for
from passlight.events import RunWarning
from passlight.explain.runtime_errors import missing_from
from passlight.observers.source_maps import source_of
from passlight.probes.compile.steps import SerializeStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer
from passlight.probes.runtime.registry import installed_registry


class RuntimeGaps(Observer):
    """It is only a warning, because the program may be meant for another runtime."""

    NAME = "runtime_gaps"

    def after(self, step: Step) -> None:
        if not isinstance(step, SerializeStep) or step.program is None:
            return
        if (registry := installed_registry()) is None:
            return
        for name, instructions in step.emit.instructions.items():
            sources = [source_of(each, {}) for each in instructions]
            for gap in missing_from(registry, step.program.methods[name], sources):
                what = gap.reason("the installed runtime")
                warning = RunWarning(
                    method=name,
                    code=gap.code,
                    reason=f"{what}, so {name} will not load here; a device's runtime may have it",
                    hint=hint_for(gap.problem),
                    place=gap.place,
                )
                self.recorder.warn(warning)
