"""Notes where each operator of a VkGraph came from, and writes and reads its graph dump."""

import enum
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
        DelegateNode(
            added.name, place_of(node), [f"id:{added.node_id}", f"output:{added.args[-1]}"]
        )
        for added in builder.chain[known:]
    ]


def _plain(value: Any) -> Any:
    return json_data(value, lambda member: member.name if isinstance(member, enum.Enum) else member)


def _value(value: Any) -> JsonObject:
    """Describes a value of the graph.

    A tensor also gets the layout that the runtime will give it.
    """
    described = {"value_type": type(value).__name__, "value": _plain(value)}
    if described["value_type"] != "VkTensor":
        return described
    try:
        sizes = map(plain_size, value.dims)
        layout = vars(vulkan_tensor_info(sizes, value.storage_type, value.memory_layout))
    except ValueError as error:
        layout = {"derived": False, "error": str(error)}
    return described | {"tensor": layout}


def _write(built: BuiltDelegate) -> JsonObject:
    graph = built.graph
    document = _plain(graph) | {"values": [_value(entry.value) for entry in graph.values]}
    for operator, node in zip(document["chain"], built.nodes, strict=False):
        operator["source"] = fields_of(node.place)
    return dict(document)


def _read(document: Mapping[str, Any]) -> list[DumpedNode]:
    def members(index: int) -> list[int]:
        value = document["values"][index]
        if value["value_type"] == "ValueList":
            return list(value["value"]["items"])
        return [index]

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
