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
    """Each weight with its dtype and shape."""
    if (found := delegate_graph(read, b"VH00", SCHEMA)) is None:
        return Blob()
    graph, base = found
    weights = [
        BlobWeight(each["named_key"], base + each["offset"], each["length"])
        for each in graph["constants"]
    ]
    for value in (each["value"] for each in graph["values"]):
        if value is not None and value.kind == "VkTensor" and (index := value["constant_id"]) >= 0:
            dtype = _DTYPES.get(value["datatype"])
            weights[index] = replace(weights[index], dtype=dtype, sizes=value["dims"])
    return Blob([each for each in weights if each.size], len(graph["output_ids"]))
