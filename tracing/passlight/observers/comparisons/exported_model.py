"""Warns of a model that goes into lowering in training mode, or with an odd example."""

import re
from collections.abc import Callable
from typing import Any

from passlight import text
from passlight.backends.registry import hint_for
from passlight.compat.torch_types import ExportedProgram
from passlight.events import Place, RunWarning, WarningCode
from passlight.explain.compile_errors import Explanation
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.dynamic_sizes import user_inputs
from passlight.graphs.ops import is_quantize_op, node_op
from passlight.graphs.places import node_place, origin_of
from passlight.graphs.signatures import Signature, input_names
from passlight.graphs.tensors import layout_name, tensor_info, tensors_in
from passlight.graphs.training_ops import is_for_training, training_nodes
from passlight.observers.errors.suspects import Suspect, Suspects
from passlight.probes.compile.compile_steps import ExportStep, LoweringStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing

_TRAINING_OP = re.compile("batch_norm|instance_norm|dropout|rrelu|bernoulli")
"""Matches the ops that a layer in training mode is decomposed into."""
_ABOUT_LAYOUT = re.compile("strides|dim.order|memory.format", re.I)

Site = tuple[str | None, int | None, str | None]


def _site(place: Place) -> Site:
    """Identifies an op by its line and module, which survive quantization and a second export."""
    return place.model_file, place.model_line, place.module


def _odd_layout(example: Any) -> str | None:
    """Describes an example's layout, unless it is one that the runtime takes."""
    if not tensors_in([example]):
        return None
    tensor = tensor_info(example)
    if 0 in tensor.strides and tensor.numel != 0:
        return "is expanded, with a stride of 0"
    layout = layout_name(tensor.dim_order)
    return None if layout in ("contiguous", "channels_last") else f"has the {layout}"


class ExportedModel(Observer):
    """Checks each exported program as its lowering begins, since that may well fail on it.

    Export itself is too early: a model for QAT is meant to be exported in training mode.
    """

    NAME = "exported_model"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._was_training: dict[Site, bool] = {}
        """For each op in its training form, whether its module was in training mode."""

    def after(self, step: Step) -> None:
        if not isinstance(step, ExportStep):
            return
        model = step.call.argument(0, "mod")
        nodes = training_nodes(step.call.result)
        # A graph that is exported again has lost the model's modes.
        if nodes and not hasattr(model, "graph"):
            modes = {path: module.training for path, module in model.named_modules()}
            for place in map(node_place, nodes):
                self._was_training[_site(place)] = modes.get(place.module or "", True)

    def before(self, step: Step) -> None:
        if isinstance(step, LoweringStep) and step.is_entry:
            for method, program in step.programs.items():
                self._check_mode(step, method, program)
                self._check_examples(step, method, program)

    def _check_mode(self, step: LoweringStep, method: str, program: ExportedProgram) -> None:
        nodes = training_nodes(program)
        if not nodes or is_for_training(program):
            return
        places = list(map(node_place, nodes))
        layers = dict.fromkeys(
            place.module or str(origin_of(node)) for place, node in zip(places, nodes, strict=True)
        )
        if not any(self._was_training.get(_site(place), True) for place in places):
            code = ReasonCode.TRAINING_ARGUMENT
        elif any(is_quantize_op(node_op(node)) for node in program.graph.nodes):
            code = ReasonCode.TRAINING_QUANTIZED
        else:
            code = ReasonCode.TRAINING_MODE
        warning = RunWarning(
            method=method,
            code=WarningCode.TRAINING_MODE,
            reason=f"the model was exported with {text.some(layers, 3)} in training mode",
            hint=hint_for(Problem(code)),
            place=places[0],
        )
        sites = set(map(_site, places))

        def fits(explanation: Explanation) -> bool:
            place = explanation.place
            return _site(place) in sites and bool(_TRAINING_OP.search(place.op or ""))

        self._foretell(step, warning, fits)

    def _check_examples(self, step: LoweringStep, method: str, program: ExportedProgram) -> None:
        for index, node in enumerate(user_inputs(program)):
            if layout := _odd_layout(node.meta.get("val")):
                label = Signature(input_names(program)).input_label(index)
                warning = RunWarning(
                    method=method,
                    code=WarningCode.INPUT_LAYOUT,
                    reason=f"the example for {label} {layout}",
                    hint=hint_for(Problem(ReasonCode.ODD_EXAMPLE)),
                )
                self._foretell(step, warning, lambda said: bool(_ABOUT_LAYOUT.search(said.reason)))

    def _foretell(
        self, entry: LoweringStep, warning: RunWarning, fits: Callable[[Explanation], bool]
    ) -> None:
        """Records a warning, and makes it a suspect for the failures of this lowering."""
        self.recorder.warn(warning)
        number = entry.state.lowering.number

        def fits_here(step: Step, explanation: Explanation) -> bool:
            return step.outermost.context.program == number and fits(explanation)

        suspect = Suspect(warning.reason, warning.hint, warning.place, fits_here)
        self.tracing.state(Suspects).add(suspect)
