"""Reads the fields of ExecuTorch's private `_Emitter`, which turns a graph into instructions."""

import importlib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from passlight.compat.torch_types import ExportedProgram, Node

EMITTER_MODULE = "executorch.exir.emit._emitter"

_EXTERNAL = 1
"""The `TensorDataLocation` of a tensor that is stored in a `.ptd` file."""
Emitter = Any
"""An `_Emitter`. Only this module reads its fields."""

_FIELDS = ("chain", "node", "name", "exported_program", "emitter_state")


@dataclass(frozen=True)
class StoredTensor:
    """Where the emitter has put a weight or a buffer."""

    buffer_index: int
    """The number of the constant buffer that holds its values."""
    planned_at: tuple[int, int] | None
    """The arena and the offset of a mutable buffer. None for a constant."""
    external_key: str | None = None
    """Its key in a `.ptd` file, if it is stored in one."""


def current_node(emitter: Emitter) -> Node:
    """Returns the node that is being emitted."""
    node: Node = emitter.node
    return node


def instructions_so_far(emitter: Emitter) -> Sequence[Any]:
    """Returns the instructions that have been emitted for the current graph."""
    instructions: Sequence[Any] = emitter.chain.instructions
    return instructions


def method_name(emitter: Emitter) -> str:
    """Returns the name of the method that is being emitted."""
    return str(emitter.name)


def method_program(emitter: Emitter) -> ExportedProgram:
    """Returns the program of the method that is being emitted."""
    program: ExportedProgram = emitter.exported_program
    return program


def stored_tensor(emitter: Emitter, emitted_value: Any) -> StoredTensor | None:
    """Says where the value that `placeholder` returned is stored. None if it is no tensor."""
    if not hasattr(emitted_value, "id"):
        return None
    tensor = emitter.emitter_state.values[emitted_value.id].val
    if not hasattr(tensor, "data_buffer_idx"):
        return None
    allocation = tensor.allocation_info
    extra = tensor.extra_tensor_info
    if allocation is None and extra is not None and extra.location == _EXTERNAL:
        return StoredTensor(tensor.data_buffer_idx, None, extra.fully_qualified_name)
    if allocation is None:
        return StoredTensor(tensor.data_buffer_idx, None)
    return StoredTensor(tensor.data_buffer_idx, (allocation.memory_id, allocation.memory_offset))


def has_its_fields() -> bool:
    """Checks that the installed emitter's source still uses each field that is read here."""
    source = inspect.getsource(importlib.import_module(EMITTER_MODULE))
    return all(f"self.{field}" in source for field in _FIELDS)
