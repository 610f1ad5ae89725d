"""Warns when a process builds one program, and then loads another in its place."""

import os

from passlight.backends.registry import hint_for
from passlight.events import RunWarning, WarningCode
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.probes.compile.compile_steps import SerializeStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.probes.runtime.loading import LoadStep
from passlight.readers.pte import Program


def _interface(program: Program) -> object:
    """Returns what two builds of a model share: the methods, and each input's dtype and rank."""
    return frozenset(
        (name, *(tensor and (tensor.dtype, len(tensor.sizes)) for tensor in method.inputs))
        for name, method in program.methods.items()
    )


class StalePrograms(Observer):
    """Compares each program that is loaded with those that this process has built.

    The warning waits for the end of the run, because a script that loads its new program too is
    comparing the two on purpose.
    """

    NAME = "stale_programs"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._built: set[str] = set()
        self._never_loaded: dict[object, list[str]] = {}
        """For each interface that was built and not loaded, what was loaded in its place."""

    def after(self, step: Step) -> None:
        if isinstance(step, SerializeStep) and step.program is not None:
            self._built.add(step.program.fingerprint)
            self._never_loaded.setdefault(_interface(step.program), [])

    def before(self, step: Step) -> None:
        if not isinstance(step, LoadStep) or step.program is None or not self._never_loaded:
            return
        interface = _interface(step.program)
        if step.program.fingerprint in self._built:
            self._never_loaded.pop(interface, None)
        elif interface in self._never_loaded:
            is_path = isinstance(step.source, str | os.PathLike)
            name = str(step.source) if is_path else "a buffer"
            if name not in self._never_loaded[interface]:
                self._never_loaded[interface].append(name)

    def flush(self) -> None:
        for names in self._never_loaded.values():
            for name in names:
                warning = RunWarning(
                    code=WarningCode.OTHER_PROGRAM,
                    reason=f"the script loaded {name}, which is not the program that it had just "
                    "built, though it has the same methods",
                    hint=hint_for(Problem(ReasonCode.STALE_FILE)),
                )
                self.recorder.warn(warning)

    def close(self, exiting: bool) -> None:
        self.flush()
