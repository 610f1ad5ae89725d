"""Reads which tensors an ETDump's debug events have logged, and where in the debug buffer."""

from dataclasses import dataclass

from passlight.readers import etdump
from passlight.readers.flatbuffers import Flatbuffer, FlatTable, Schema
from passlight.readers.schemas import DTYPES

_SCHEMA = Schema(
    "ETDump",
    {
        "ETDump": "version:uint run_data:[RunData]",
        "RunData": "name:string bundled_input_index:int allocators:[Allocator] events:[Event]",
        "Event": "profile_event:ProfileEvent allocation_event:AllocationEvent "
        "debug_event:DebugEvent",
        "DebugEvent": "chain_index:ulong instruction_id:int debug_entry:Value "
        "delegate_debug_id_int:int delegate_debug_id_str:string",
        "Value": "val:byte tensor:Tensor tensor_list:TensorList int_value:Int float_value:Float "
        "double_value:Double bool_value:Bool output:Bool",
        "Bool": "bool_val:bool",
        "TensorList": "tensors:[Tensor]",
        "Tensor": "scalar_type:byte sizes:[long] strides:[long] offset:long",
    },
)


@dataclass(frozen=True)
class DebugTensor:
    """A tensor that the runtime has copied into the debug buffer."""

    instruction: int | None
    """None for one of the method's outputs."""
    dtype: str
    sizes: tuple[int, ...]
    offset: int


def _tensors_of(event: FlatTable | None) -> list[DebugTensor]:
    entry = event and event["debug_entry"]
    # What a delegate logs from its inside has an id of the delegate's own.
    if (
        not event
        or not entry
        or event["delegate_debug_id_str"]
        or event["delegate_debug_id_int"] > 0
    ):
        return []
    tensors = [entry["tensor"]]
    if (listed := entry["tensor_list"]) is not None:
        tensors = listed["tensors"]
    is_output = entry["output"] is not None and entry["output"]["bool_val"]
    instruction = None if is_output else event["instruction_id"]
    return [
        DebugTensor(
            instruction,
            DTYPES.get(tensor["scalar_type"], ("unknown",))[0],
            tensor["sizes"],
            tensor["offset"],
        )
        for tensor in tensors
        if tensor is not None
    ]


def logged_tensors(data: bytes, most_calls: int) -> list[list[DebugTensor]]:
    """Lists the tensors of the first executions that logged any. Raises Corrupt."""
    start = 0 if data[4:8] == etdump.MAGIC else 4
    calls: list[list[DebugTensor]] = []
    for block in Flatbuffer(data, _SCHEMA, start).root["run_data"]:
        tensors = [
            tensor for event in block["events"] for tensor in _tensors_of(event["debug_event"])
        ]
        if tensors:
            calls.append(tensors)
        if len(calls) == most_calls:
            break
    return calls
