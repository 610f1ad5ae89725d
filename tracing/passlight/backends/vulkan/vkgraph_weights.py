"""The weights that a VkGraph refers to, read from a delegate's blob."""

from collections.abc import Callable
from dataclasses import replace

from passlight.backends.base import Target, delegate_graph
from passlight.readers.flatbuffers import Schema
from passlight.readers.plans import Blob, BlobWeight

WRITER = Target(
    "executorch.backends.vulkan.serialization.vulkan_graph_builder",
    "VkGraphBuilder.maybe_add_constant_tensor",
)
SCHEMA = Schema(
    "VkGraph",
    {
        "VkGraph": "version:string chain:[OperatorCall] values:[VkValue] input_ids:[uint] "
        "output_ids:[uint] constants:[VkBytes]",
        "VkBytes": "offset:ulong length:ulong named_key:string",
        "VkValue": "value:GraphTypes",
        "VkTensor": "datatype:byte dims:[uint] constant_id:int",
    },
    {"GraphTypes": ("Null", "Int", "Double", "Bool", "VkTensor")},
)
_DTYPES = dict(
    enumerate(("bool", "uint8", "int8", "int32", "float16", "float32", "float64", "int64"))
)


def read_blob(read: Callable[[int, int], bytes]) -> Blob:
    """Reads the weights of a Vulkan delegate, each with its dtype and shape."""
    if (opened := delegate_graph(read, b"VH00", SCHEMA)) is None:
        return Blob()
    graph, base = opened
    weights = [
        BlobWeight(entry["named_key"], base + entry["offset"], entry["length"])
        for entry in graph["constants"]
    ]
    for value in (entry["value"] for entry in graph["values"]):
        if value is not None and value.kind == "VkTensor" and (index := value["constant_id"]) >= 0:
            dtype = _DTYPES.get(value["datatype"])
            weights[index] = replace(weights[index], dtype=dtype, sizes=value["dims"])
    return Blob([weight for weight in weights if weight.size], len(graph["output_ids"]))
