"""The VkGraph: where each of its operators came from, and its graph dump."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from passlight.backends.base import (
    Arguments,
    DumpedNode,
    DumpFormat,
    NodeBuilder,
    Target,
    json_data,
)
from passlight.backends.vulkan.tensor_layout import vulkan_tensor_info
from passlight.events import Place
from passlight.events.codec import fields_of
from passlight.events.common import JsonObject
from passlight.graphs.tensors import plain_size
from passlight.store.sourcemap import DelegateNode

_PACKAGE = "executorch.backends.vulkan.serialization"


def _added_nodes(
    call: Arguments, known: int, place_of: Callable[[Any], Place]
) -> list[DelegateNode]:
    builder = call.argument(0)
    node = call.argument(1, "node")
    return [
        DelegateNode(each.name, place_of(node), [f"id:{each.node_id}", f"output:{each.args[-1]}"])
        for each in builder.chain[known:]
    ]


def _plain(value: Any) -> Any:
    return json_data(value, lambda each: each.name if isinstance(each, enum.Enum) else each)


def _value(value: Any) -> JsonObject:
    """A value of the graph. A tensor also gets the layout that the runtime will give it."""
    described = {"value_type": type(value).__name__, "value": _plain(value)}
    if described["value_type"] != "VkTensor":
        return described
    try:
        sizes = map(plain_size, value.dims)
        layout = vars(vulkan_tensor_info(sizes, value.storage_type, value.memory_layout))
    except ValueError as error:
        layout = {"derived": False, "error": str(error)}
    return described | {"tensor": layout}


def _write(graph: Any, nodes: Sequence[DelegateNode]) -> JsonObject:
    document = _plain(graph) | {"values": [_value(each.value) for each in graph.values]}
    for operator, node in zip(document["chain"], nodes, strict=False):
        operator["source"] = fields_of(node.place)
    return dict(document)


def _read(document: Mapping[str, Any]) -> list[DumpedNode]:
    def members(index: int) -> list[int]:
        value = document["values"][index]
        return list(value["value"]["items"]) if value["value_type"] == "ValueList" else [index]

    nodes = []
    for operator in document["chain"]:
        *inputs, output = operator["args"]
        reads = [member for index in inputs for member in members(index)]
        nodes.append(
            DumpedNode(operator["name"], operator.get("source", {}), reads, members(output))
        )
    return nodes


NODE_BUILDER = NodeBuilder(
    Target(f"{_PACKAGE}.vulkan_graph_builder", "VkGraphBuilder.process_call_function_node"),
    _added_nodes,
)
DUMP = DumpFormat(
    "vkgraph", Target(f"{_PACKAGE}.vulkan_graph_serialize", "serialize_vulkan_graph"), _write, _read
)
