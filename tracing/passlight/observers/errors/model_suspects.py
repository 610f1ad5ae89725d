"""Offers the model's own faults as the cause when export or lowering fails."""

import weakref
from collections.abc import Callable

from passlight.backends.registry import hint_for
from passlight.compat.pytorch import leaves_of
from passlight.explain import model_faults
from passlight.explain.compile_errors import Explanation
from passlight.explain.model_faults import ModelFault
from passlight.observers.errors.suspects import Suspect, Suspects
from passlight.probes.compile.compile_steps import (
    BackendStep,
    EmitStep,
    ExportStep,
    LoweringStep,
    RewriteStep,
)
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer

Fits = Callable[[Step, Explanation], bool]


def _reads_weights(step: Step, _: Explanation) -> bool:
    return any(isinstance(outer, EmitStep | BackendStep) for outer in step.lineage())


def _removes_mutations(step: Step, explanation: Explanation) -> bool:
    is_decomposition = any(isinstance(outer, RewriteStep) for outer in step.lineage())
    return is_decomposition and explanation.problem is None


def _lost_the_input(_: Step, explanation: Explanation) -> bool:
    return "does not point to a user input" in explanation.reason


_LOWERING_FAULTS = (
    (model_faults.weights_without_values, _reads_weights),
    (model_faults.changed_constant, _removes_mutations),
    (model_faults.changed_input, _lost_the_input),
)
"""How to find each fault in a program, and the failures that it causes."""


class ModelSuspects(Observer):
    """Looks through the model only once a stage has failed, so it costs nothing otherwise.

    It must be told of a failure before `Failures`, which asks for the suspects.
    """

    NAME = "model_suspects"

    def failed(self, step: Step, error: BaseException) -> None:
        if step.parent is not None or not isinstance(error, Exception):
            return
        if isinstance(step, ExportStep):
            examples = leaves_of([step.call.argument(1, "args"), step.call.argument(2, "kwargs")])
            fault = model_faults.export_fault(step.call.argument(0, "mod"), examples, error)
            self._add(step, fault, lambda *_: True)
        programs = []
        if isinstance(step, LoweringStep):
            programs = list(step.programs.values())
        elif isinstance(step, RewriteStep) and hasattr(step.call.argument(0), "graph_signature"):
            programs = [step.call.argument(0)]
        for program in programs:
            for find, fits in _LOWERING_FAULTS:
                self._add(step, find(program), fits)

    def _add(self, stage: Step, fault: ModelFault | None, fits: Fits) -> None:
        """Makes a fault a suspect for the failure of this one stage."""
        if fault is None:
            return
        failing = weakref.ref(stage)

        def fits_here(step: Step, explanation: Explanation) -> bool:
            return step.outermost is failing() and fits(step, explanation)

        suspect = Suspect(fault.reason, hint_for(fault.problem), fault.place, fits_here)
        self.tracing.state(Suspects).add(suspect)
