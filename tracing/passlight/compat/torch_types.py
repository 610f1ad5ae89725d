"""Types for the objects of torch that passlight reads.

They are Protocols, because the commands that only read a run must not import torch. Each lists
the members that passlight uses.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol


class Tensor(Protocol):
    """A `torch.Tensor`. In a graph it is a fake one, whose sizes may be symbolic."""

    shape: Sequence[Any]
    dtype: Any
    device: Any
    is_meta: bool
    is_sparse: bool
    is_quantized: bool

    def dim(self) -> int: ...
    def numel(self) -> Any: ...
    def element_size(self) -> int: ...
    def stride(self) -> Sequence[Any]: ...
    def is_contiguous(self) -> bool: ...
    def is_floating_point(self) -> bool: ...
    def flatten(self) -> Any: ...
    def detach(self) -> "Tensor": ...
    def clone(self) -> "Tensor": ...


class Node(Protocol):
    """A `torch.fx.Node`: one op, input, weight or output of a graph."""

    op: str
    name: str
    target: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    meta: dict[str, Any]
    users: Mapping["Node", None]
    all_input_nodes: list["Node"]
    graph: "Graph"

    def is_impure(self) -> bool: ...


class Graph(Protocol):
    """A `torch.fx.Graph`."""

    nodes: Iterable[Node]
    owning_module: "GraphModule"

    def find_nodes(self, *, op: str) -> list[Node]: ...
    def output_node(self) -> Node: ...


class TensorSpec(Protocol):
    """ExecuTorch's `TensorSpec`, on which memory planning notes where a tensor lives, and when."""

    shape: Sequence[Any]
    dtype: Any
    allocated_memory: int
    mem_id: int
    mem_offset: int
    lifetime: Sequence[int]


class Module(Protocol):
    """A `torch.nn.Module`."""

    training: bool

    def named_modules(self) -> Iterator[tuple[str, "Module"]]: ...
    def named_children(self) -> Iterator[tuple[str, Any]]: ...
    def named_parameters(
        self, *, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]: ...
    def named_buffers(self) -> Iterator[tuple[str, Tensor]]: ...
    def get_submodule(self, target: str) -> "Module": ...


class GraphModule(Module, Protocol):
    """A `torch.fx.GraphModule`: a graph, with the submodules and constants that it refers to."""

    graph: Graph
    meta: dict[str, Any]


class ExportedProgram(Protocol):
    """A `torch.export.ExportedProgram`: one method's graph, with its signature and weights."""

    graph: Graph
    graph_module: GraphModule
    graph_signature: Any
    state_dict: dict[str, Any]
    constants: dict[str, Any]
    range_constraints: Mapping[Any, Any]
    example_inputs: Any
    call_spec: Any
    module_call_graph: Any
