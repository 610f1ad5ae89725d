"""Finds the op and the model line behind an exception from calling a prepared model."""

import linecache
import re

from passlight.compat.torch_types import GraphModule
from passlight.explain.compile_errors import Explanation, summary_of, traceback_frames
from passlight.graphs.ops import node_op
from passlight.graphs.places import node_place

_ASSIGNED = re.compile(r"\s*(\w+)(?::[^=]*)? = ")
"""Matches a line of the code that fx generates, which assigns to the name of a node."""


def explain_calibration(model: GraphModule, error: BaseException) -> Explanation:
    """Blames the node whose line of the model's generated `forward` was running."""
    reason = summary_of(error)
    nodes = {node.name: node for node in model.graph.nodes}
    code = getattr(getattr(model, "forward", None), "__code__", None)
    for frame, line in traceback_frames(error):
        if frame.f_code is not code:
            continue
        assigned = _ASSIGNED.match(linecache.getline(frame.f_code.co_filename, line))
        node = nodes.get(assigned[1]) if assigned else None
        if node is not None and node.op == "call_module" and node.all_input_nodes:
            # An observer has no line, so the op whose result it was given stands for it.
            node = node.all_input_nodes[0]
        if node is not None and node_op(node):
            return Explanation(reason, node_place(node))
    return Explanation(reason)
