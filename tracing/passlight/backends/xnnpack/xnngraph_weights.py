"""The weights that an XNNGraph refers to, read from a delegate's blob."""

from collections.abc import Callable
from dataclasses import replace

from passlight.backends.base import Target, delegate_graph
from passlight.readers.flatbuffers import FlatTable, Schema
from passlight.readers.plans import Blob, BlobWeight

WRITER = Target("executorch.backends.xnnpack.operators.node_visitor", "NodeVisitor.define_tensor")
SCHEMA = Schema(
    "XNNGraph",
    {
        "XNNGraph": "version:string xnodes:[XNode] xvalues:[XValue] num_externs:uint "
        "input_ids:[uint] output_ids:[uint] constant_buffer:[Buffer] mem_buffer_sizes:[uint] "
        "constant_data:[ConstantDataOffset]",
        "ConstantDataOffset": "offset:ulong size:ulong named_key:string",
        "XValue": "xvalue_union:XValueUnion",
        "XNNTensorValue": "datatype:short num_dims:uint dims:[uint] constant_buffer_idx:uint",
        "XNNQuantizedTensorValue": "tensor_value:XNNTensorValue quant_params:XNNQuantParams",
        "PerChannelQuant": "scale:[float] channel_dim:int scale_buffer_idx:uint",
        "PerChannelGroupQuant": "scale:[float] channel_dim:int group_size:int scale_bf16:[ushort] "
        "scale_buffer_idx:uint",
    },
    {
        "XValueUnion": ("XNNTensorValue", "XNNQuantizedTensorValue"),
        "XNNQuantParams": (
            *("PerChannelQuant", "PerTensorQuant"),
            *("PerTokenDynamicQuant", "PerChannelGroupQuant"),
        ),
    },
)
_DTYPES = {1: "float32", 2: "float16", 3: "int8", 4: "uint8", 5: "int32", 6: "int8", 7: "int32"}
_DTYPES |= {8: "int4", 10: "int4", 12: "int32", 14: "bfloat16"}
_SCALE_DTYPES = {"PerChannelQuant": "float32", "PerChannelGroupQuant": "bfloat16"}


def _describe_weights(value: FlatTable, weights: list[BlobWeight]) -> None:
    """Fills in the dtype and shape of the weights that one value of the graph refers to."""
    tensor = value
    if value.kind == "XNNQuantizedTensorValue":
        scales = value["quant_params"]
        tensor = value["tensor_value"]
        if scales and scales.kind in _SCALE_DTYPES and (index := scales["scale_buffer_idx"]):
            weights[index] = replace(weights[index], dtype=_SCALE_DTYPES[scales.kind])
    if tensor is not None and (index := tensor["constant_buffer_idx"]):
        dtype = _DTYPES.get(tensor["datatype"])
        weights[index] = replace(weights[index], dtype=dtype, sizes=tensor["dims"])


def read_blob(read: Callable[[int, int], bytes]) -> Blob:
    """Reads an XNNPACK delegate's weights, with dtypes and shapes. Scales have only a dtype."""
    if (opened := delegate_graph(read, b"XH00", SCHEMA)) is None:
        return Blob()
    graph, base = opened
    weights = [
        BlobWeight(entry["named_key"], base + entry["offset"], entry["size"])
        for entry in graph["constant_data"]
    ]
    for entry in graph["xvalues"]:
        if (value := entry["xvalue_union"]) is not None:
            _describe_weights(value, weights)
    return Blob([weight for weight in weights if weight.size], len(graph["output_ids"]))
