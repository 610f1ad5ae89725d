"""The weights that an XNNGraph refers to, read from a delegate's blob."""

from collections.abc import Callable
from dataclasses import replace

from passlight.backends.base import Target, delegate_graph
from passlight.readers.flatbuffers import Schema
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


def read_blob(read: Callable[[int, int], bytes]) -> Blob:
    """Each weight with its dtype and shape. Scales have a dtype alone."""
    if (found := delegate_graph(read, b"XH00", SCHEMA)) is None:
        return Blob()
    graph, base = found
    weights = [
        BlobWeight(each["named_key"], base + each["offset"], each["size"])
        for each in graph["constant_data"]
    ]
    for value in (each["xvalue_union"] for each in graph["xvalues"]):
        if value is not None and value.kind == "XNNQuantizedTensorValue":
            scales = value["quant_params"]
            value = value["tensor_value"]
            if scales and scales.kind in _SCALE_DTYPES and (index := scales["scale_buffer_idx"]):
                weights[index] = replace(weights[index], dtype=_SCALE_DTYPES[scales.kind])
        if value is not None and (index := value["constant_buffer_idx"]):
            dtype = _DTYPES.get(value["datatype"])
            weights[index] = replace(weights[index], dtype=dtype, sizes=value["dims"])
    return Blob([each for each in weights if each.size], len(graph["output_ids"]))
