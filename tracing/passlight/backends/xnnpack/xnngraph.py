"""Notes where each node of an XNNGraph came from, and writes and reads its graph dump."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from passlight.backends.base import (
    Arguments,
    BuiltDelegate,
    DumpedNode,
    DumpFormat,
    NodeBuilder,
    Target,
    json_data,
)
from passlight.events import Place
from passlight.events.codec import fields_of
from passlight.events.common import JsonObject
from passlight.store.sourcemap import DelegateNode

_PACKAGE = "executorch.backends.xnnpack"
_INPUTS = ("input", "filter", "bias", "query", "key", "value", "scale", "mask")


def _delegate_node(xnode: Any, place: Place) -> DelegateNode:
    operator = xnode.xnode_union
    traits = [f"handle:{xnode.debug_handle}"]
    if hasattr(operator, "output_id"):
        traits.append(f"output:{operator.output_id}")
    if xnode.output_min_max:
        traits.append("clamped")
    if getattr(operator, "kernel_height", 0) == getattr(operator, "kernel_width", 0) == 1:
        traits.append("pointwise")
    return DelegateNode(type(operator).__name__.removeprefix("XNN"), place, traits)


def logged_trait(log: str) -> str | None:
    """Returns the debug handle of the node, or the id of the tensor, that failed to load."""
    if node := re.search(r"Failed to create .*node (\d+)", log):
        return f"handle:{node[1]}"
    tensor = re.search(r"Failed to define tensor (\d+)", log)
    if not (tensor):
        return None
    return f"output:{tensor[1]}"


def _added_nodes(
    call: Arguments, known: int, place_of: Callable[[Any], Place]
) -> list[DelegateNode]:
    node = call.argument(1, "node")
    graph = call.argument(2, "xnn_graph")
    return [_delegate_node(xnode, place_of(node)) for xnode in graph.xnodes[known:]]


def _as_flatc_prints(value: Any) -> Any:
    """Adapts a value to the JSON that flatc prints, where a union's type stands beside it."""
    if not dataclasses.is_dataclass(value):
        if isinstance(value, bytes | bytearray):
            return f"<{len(value)} bytes>"
        return value
    fields = {}
    for name, member in vars(value).items():
        if name.endswith("_union") or name == "quant_params":
            fields[f"{name}_type"] = type(member).__name__
        fields[name] = member
    return fields


def _write(built: BuiltDelegate) -> JsonObject:
    document = json_data(built.graph, _as_flatc_prints)
    for xnode, node in zip(document["xnodes"], built.nodes, strict=False):
        xnode["source"] = fields_of(node.place)
    return dict(document)


def _read(document: Mapping[str, Any]) -> list[DumpedNode]:
    nodes = []
    for xnode in document["xnodes"]:
        ids = {key: value for key, value in xnode["xnode_union"].items() if key.endswith("_id")}
        reads = [value for key, value in ids.items() if key.startswith(_INPUTS)]
        writes = [value for key, value in ids.items() if key.startswith("output")]
        nodes.append(DumpedNode(xnode["xnode_union_type"], xnode.get("source", {}), reads, writes))
    return nodes


NODE_BUILDER = NodeBuilder(
    Target(f"{_PACKAGE}.operators.node_visitor", "NodeVisitor.define_node", subclasses=True),
    _added_nodes,
)
DUMP = DumpFormat(
    "xnngraph",
    Target(f"{_PACKAGE}.serialization.xnnpack_graph_serialize", "serialize_xnnpack_binary"),
    _write,
    _read,
)
