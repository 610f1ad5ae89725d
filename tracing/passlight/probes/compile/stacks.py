"""Keeps the frames that the default export drops, so that an op in a helper gets its own line.

torch takes the whole stack for each new node, and then filters it down to the frames of `forward`.
The stack is noted on its way into that filter, and is attached to the node once that is made.
"""

import itertools
from typing import Any

from passlight.graphs.places import Frame, StackTrace, innermost, is_framework, place_in_trace
from passlight.graphs.snapshot import graphs_in
from passlight.probes.compile.steps import ExportStep
from passlight.probes.core.calls import Call, Patch, Watch
from passlight.probes.core.tracing import Tracing


def _model_frames(stack: Any) -> list[Frame]:
    """Without the script's frames, which lie outside the call of export."""
    inside = itertools.dropwhile(lambda each: "/torch/export/" not in each.filename, stack)
    own = (each for each in inside if not is_framework(each.filename))
    return [Frame(each.filename, each.lineno, each.name, each.line) for each in own]


def _watch_filter(tracing: Tracing, call: Call) -> Watch:
    if isinstance(step := tracing.step, ExportStep):
        step.stack = call.argument(1)
        yield


def _watch_new_node(tracing: Tracing, call: Call) -> Watch:
    if not isinstance(step := tracing.step, ExportStep):
        return
    step.stack = None
    yield
    # A node that is traced again inherits its trace, and torch then takes no stack.
    if call.error is None and step.stack and (text := call.result.meta.get("stack_trace")):
        call.result.meta["stack_trace"] = StackTrace.of(text, innermost(_model_frames(step.stack)))


def mark_as_whole(program: Any) -> None:
    """Notes that the traces of a strict export lack no frame."""
    for _, module in graphs_in(program.graph_module):
        for node in module.graph.nodes:
            if type(text := node.meta.get("stack_trace")) is str:
                node.meta["stack_trace"] = StackTrace.of(text, place_in_trace(text))


PATCHES = (
    Patch("stacks", "torch.fx.proxy", "TracerBase._filter_traceback_frames", _watch_filter),
    Patch(
        "stacks",
        "torch.fx.experimental.proxy_tensor",
        "_ModuleStackTracer.create_node",
        _watch_new_node,
    ),
)
