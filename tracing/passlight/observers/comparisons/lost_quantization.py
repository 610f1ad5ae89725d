"""Warns when a quantized model was never calibrated, or was never lowered."""

import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace

from passlight.backends.registry import hint_for
from passlight.events import Place, RunWarning, WarningCode
from passlight.explain.compile_errors import frame_at
from passlight.explain.hints import Problem
from passlight.explain.reason_codes import ReasonCode
from passlight.graphs.ops import is_quantize_op, node_op
from passlight.graphs.places import innermost, line_of
from passlight.graphs.prepared_models import is_uncalibrated, observers_in
from passlight.graphs.snapshot import Snapshot
from passlight.observers.comparisons.comparison import Comparison
from passlight.probes.compile.compile_steps import LoweringStep, RewriteStep
from passlight.probes.core.steps import Step
from passlight.probes.core.tracing import Observer, Tracing
from passlight.probes.core.wrappers import is_wrapper_frame

_Source = tuple[str | None, str | None, int | None, str | None]
"""An op, with its model file, line and module."""


def _is_conversion(step: Step) -> bool:
    return isinstance(step, RewriteStep) and step.name == "convert_pt2e"


def _calling_line() -> Place:
    """Returns the line of the script that called the running stage."""
    frames = list(traceback.walk_stack(sys._getframe()))
    wrappers = (index for index, (frame, _) in enumerate(frames) if is_wrapper_frame(frame))
    callers = frames[next(wrappers, len(frames)) :]
    places = (innermost([frame_at(frame, line)]) for frame, line in callers)
    return next((place for place in places if place.model_file), Place())


def _is_quantized(graph: Snapshot) -> bool:
    return any(map(is_quantize_op, graph.counts))


def _sources(graph: Snapshot) -> set[_Source]:
    """Returns where a graph's ops come from, by which two graphs of one model are recognized."""
    sources = set[_Source]()
    for node in graph.nodes:
        if (op := node_op(node)) and not is_quantize_op(op):
            place = line_of(node)
            sources.add((op, place.model_file, place.model_line, place.module))
    return sources


class MissingCalibration(Comparison[bool]):
    """Warns when `convert_pt2e` is given a model whose observers have seen no data."""

    NAME = "missing_calibration"

    def note(self, step: Step) -> bool | None:
        if not _is_conversion(step):
            return None
        return is_uncalibrated(step.call.argument(0, "model"))

    def compare(self, step: Step, asked: bool) -> Iterator[RunWarning]:
        if asked:
            yield RunWarning(
                code=WarningCode.NOT_CALIBRATED,
                reason="the model was not calibrated: its observers saw no data before "
                "convert_pt2e, so their scales are defaults that do not fit its values",
                hint=hint_for(Problem(WarningCode.NOT_CALIBRATED)),
                place=_calling_line(),
            )


@dataclass(frozen=True)
class _Converted:
    """A model that came out of `convert_pt2e`, and has not been lowered yet."""

    sources: set[_Source]
    had_observers: bool


class UnusedQuantization(Observer):
    """Warns when a model is converted, and then only its float form is lowered.

    A script may lower the float form first, to compare the two. So the warning waits for the end.
    """

    NAME = "unused_quantization"

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self._had_observers = False
        self._converted: _Converted | None = None
        self._warning: RunWarning | None = None

    def before(self, step: Step) -> None:
        if step.internal:
            return
        if _is_conversion(step):
            self._had_observers = bool(observers_in(step.call.argument(0, "model")))
        elif isinstance(step, LoweringStep) and step.is_entry and self._converted is not None:
            self._check_lowering(step, self._converted)

    def after(self, step: Step) -> None:
        if isinstance(step, RewriteStep) and _is_conversion(step) and not step.internal:
            graph = step.graph_after
            # Observers that only cast, as to float16, leave no quantize op to look for.
            if graph is not None and (_is_quantized(graph) or not self._had_observers):
                self._converted = _Converted(_sources(graph), self._had_observers)

    def failed(self, step: Step, error: BaseException) -> None:
        # The script may have been on its way to lowering the converted model.
        if step.parent is None:
            self._warning = None

    def close(self, exiting: bool) -> None:
        if self._warning is not None:
            self.recorder.warn(self._warning)

    def _check_lowering(self, step: LoweringStep, converted: _Converted) -> None:
        graphs = [Snapshot(program.graph_module) for program in step.programs.values()]
        if any(map(_is_quantized, graphs)):
            self._converted = None
            self._warning = None
        elif any(
            2 * len(_sources(graph) & converted.sources) > len(converted.sources)
            for graph in graphs
        ):
            warning = _not_quantized(converted)
            self._warning = replace(warning, stage=step.name, program=step.state.lowering.number)


def _not_quantized(converted: _Converted) -> RunWarning:
    if converted.had_observers:
        cause = "the model that convert_pt2e returned was never lowered"
        code = ReasonCode.FLOAT_LOWERED
    else:
        cause = "the quantizer chose no op, so convert_pt2e had nothing to convert"
        code = ReasonCode.NOTHING_ANNOTATED
    return RunWarning(
        code=WarningCode.NOT_QUANTIZED,
        reason=f"the program that is lowered here is not quantized: {cause}",
        hint=hint_for(Problem(code)),
        place=_calling_line(),
    )
