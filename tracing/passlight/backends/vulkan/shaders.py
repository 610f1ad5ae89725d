"""Decodes Vulkan's events in an ETDump: a call's phases, and shaders, whose names are JSON."""

import contextlib
import json
import re
from collections.abc import Sequence

from passlight.events.common import JsonObject
from passlight.profiling.device_events import DeviceEvents, Kernel
from passlight.store.sourcemap import DelegateNode

BACKEND_ID = "VulkanBackend"

# Found by pattern, since blits and infinite doubles make the name invalid as JSON. A spreadsheet
# takes the quotes around the first key for a cell's, and drops them.
_KERNEL = re.compile(r'kernel_name"?:\s*"?([^",}]+)')
_OPERATOR = re.compile(r'\boperator"?:\s*\{\s*"name":\s*"([^"]+)"')
_NODE_ID = re.compile(r'"delegate_node_id":\s*(\d{1,10})')
_VALUE_REF = re.compile(r'"value_ref":\s*(\d{1,10})')
_TENSOR = re.compile(r'\{"type": "TENSOR",[^{}]*\}')
# These move a delegate's inputs and outputs, and bear the name of whichever operator came before.
_COPY = re.compile(r"nchw_to_|_to_nchw")


def _tensors(name: str) -> list[JsonObject]:
    tensors: list[JsonObject] = []
    for tensor_json in _TENSOR.findall(name):
        with contextlib.suppress(ValueError, RecursionError):
            tensor = json.loads(tensor_json)
            tensors.append(
                {key: tensor.get(key) for key in ("dtype", "sizes", "storage", "packed_dim")}
            )
    return tensors


def decode(name: str) -> Kernel | None:
    """Reads a shader's event name, which is JSON with or without its outer braces.

    Returns None for a name in any other form.
    """
    kernel = _KERNEL.search(name)
    operator = _OPERATOR.search(name)
    if kernel is None:
        return None
    if operator is None or _COPY.search(kernel[1]):
        return Kernel(kernel[1], on_gpu=True)
    traits = []
    if node_id := _NODE_ID.search(name):
        traits.append(f"id:{int(node_id[1])}")
    if values := _VALUE_REF.findall(name):
        traits.append(f"output:{int(values[-1])}")
    return Kernel(kernel[1], operator[1], _tensors(name) or None, traits, on_gpu=True)


def _node_of(shader: Kernel, nodes: Sequence[DelegateNode]) -> DelegateNode | None:
    """Finds a shader's node by its operator, and then by node id or output if several have it."""
    named = [node for node in nodes if node.name == shader.op]
    for trait in shader.traits:
        matching = [node for node in named if trait in node.traits]
        if len(matching) == 1:
            return matching[0]
    if len(named) == 1:
        return named[0]
    return None


DEVICE_EVENTS = DeviceEvents(
    match=lambda nodes, shaders: [_node_of(shader, nodes) for shader in shaders],
    matched_by="id",
    decode=decode,
    is_phase=lambda name: name.startswith("ETVK_"),
    gpu_phase="ETVK_COMPUTE_GRAPH_EXECUTE",
)
