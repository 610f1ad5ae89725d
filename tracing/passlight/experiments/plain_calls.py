"""Calls the user's module in plain PyTorch, with no export, to see whether it takes some inputs."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from passlight import text
from passlight.advice.example_source import arguments_with, is_plain
from passlight.advice.recipes import ExportCall
from passlight.events import Place
from passlight.events.common import NOWHERE
from passlight.experiments.modes import restored
from passlight.explain.tracebacks import frame_at, summary_of, traceback_frames
from passlight.graphs.places import innermost
from passlight.running import worker
from passlight.running.confinement import refusal_behind


@dataclass(frozen=True)
class PlainCall:
    """What came of calling a module without export."""

    refusal: str | None = None
    """The exception that it raised, with the parameters that the inputs leave out."""
    place: Place = NOWHERE
    """The model's line that raised."""
    has_odd_outputs: bool = False
    """Whether it returned more than tensors in tuples, lists and dicts."""
    has_returned: bool = False


def _left_out(call: ExportCall, message: str) -> list[str]:
    """The parameters of `forward` that an error names, and that the examples do not give."""
    names = list(inspect.signature(call.model.forward).parameters)[len(call.args) :]
    words = message.replace("'", " ").replace(",", " ").split()
    return [name for name in names if name in words and name not in call.kwargs]


def _call(call: ExportCall, inputs: Sequence[Any] | None) -> Iterator[PlainCall]:
    args, kwargs = (call.args, call.kwargs) if inputs is None else arguments_with(call, inputs)
    try:
        with restored(call.modes):
            outputs = call.model(*args, **kwargs)
    except Exception as error:
        if refusal_behind(error):
            return
        refusal = summary_of(error)
        if names := _left_out(call, refusal):
            refusal = f"{refusal.rstrip('.')}. The examples leave out {text.some(names, 4)}"
        # The first frame is this function's.
        frames = [frame_at(*frame) for frame in traceback_frames(error)[1:]]
        yield PlainCall(refusal, innermost(frames))
    else:
        yield PlainCall(has_odd_outputs=not is_plain(outputs), has_returned=True)


def plain_call(call: ExportCall, inputs: Sequence[Any] | None = None) -> PlainCall:
    """Calls an export's module on these flat inputs, or else on its examples, in a worker."""
    try:
        results = list(worker.in_fork(lambda: _call(call, inputs), worker.INNER_SECONDS))
    except (worker.Crashed, worker.Stalled, worker.Raised):
        results = []
    return results[0] if results else PlainCall()
