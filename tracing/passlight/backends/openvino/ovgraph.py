"""Notes the fx nodes that OpenVINO compiles, and writes and reads the dump of its own graph."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from passlight.backends.base import (
    Arguments,
    BuiltDelegate,
    DumpedNode,
    DumpFormat,
    NodeBuilder,
    Target,
)
from passlight.backends.openvino.layers import NO_WORK, Layer, model_in
from passlight.events import Place
from passlight.events.codec import fields_of
from passlight.events.common import JsonObject
from passlight.graphs.ops import node_op
from passlight.store.sourcemap import DelegateNode

_COMPILE = Target("openvino.frontend.pytorch.torchdynamo.compile", "openvino_compile")
_HEAVY = re.compile(r"aten\.(convolution|linear|addmm|b?mm)\.")


def _added_nodes(
    call: Arguments, known: int, place_of: Callable[[Any], Place]
) -> list[DelegateNode]:
    """Lists the ops of the graph, by the names with which OpenVINO begins those of its layers."""
    ops = filter(node_op, call.argument(0, "gm").graph.nodes)
    return [DelegateNode(node.name, place_of(node)) for node in ops]


def main_node(names: Sequence[str], nodes: Mapping[str, DelegateNode]) -> DelegateNode | None:
    """Picks the node that stands for some fused ones: the one that does the most, or the first."""
    named = [nodes[name] for name in names if name in nodes]
    heavy = [node for node in named if _HEAVY.match(node.place.op or "")]
    return next(iter(heavy or named), None)


def _described(layer: Layer, nodes: Mapping[str, DelegateNode]) -> JsonObject:
    described = {"id": layer.id, "type": layer.type, "inputs": layer.inputs, "data": layer.data}
    node = main_node(layer.fx_names, nodes)
    return described | {"source": fields_of(node.place)} if node else described


def _write(built: BuiltDelegate) -> JsonObject | None:
    if (model := model_in(built.blob)) is None:
        return None
    nodes = {node.name: node for node in built.nodes}
    return {"layers": [_described(layer, nodes) for layer in model.layers]}


def _read(document: Mapping[str, Any]) -> list[DumpedNode]:
    return [
        DumpedNode(layer["type"], layer.get("source", {}), layer["inputs"], [layer["id"]])
        for layer in document["layers"]
        if layer["type"] not in NO_WORK
    ]


NODE_BUILDER = NodeBuilder(_COMPILE, _added_nodes)
DUMP = DumpFormat("ovgraph", _COMPILE, _write, _read)
