"""Checks a memory plan for a node that writes over a tensor which is still needed.

The result of control flow is not copied out of its branch: it stays where the branch put it. So it
lives in the branch's memory, and all that a later branch writes may overlap it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from passlight.compat.torch_types import GraphModule, Node
from passlight.graphs.ops import is_delegate_call, node_op, target_name
from passlight.graphs.snapshot import attribute_of, graph_module_of, graphs_in


class _Region(NamedTuple):
    arena: int
    start: int
    end: int

    def overlaps(self, other: "_Region") -> bool:
        return self.arena == other.arena and self.start < other.end and other.start < self.end


def _own_regions(node: Node) -> Iterator[_Region]:
    specs = node.meta.get("spec", ())
    for spec in specs if isinstance(specs, list | tuple) else [specs]:
        if getattr(spec, "mem_offset", None) is not None:
            yield _Region(spec.mem_id, spec.mem_offset, spec.mem_offset + spec.allocated_memory)


def _branches(module: GraphModule, node: Node) -> list[GraphModule]:
    held = (attribute_of(module, given) for given in node.all_input_nodes if given.op == "get_attr")
    return [branch for branch in held if graph_module_of(branch) is branch]


def _is_writer(node: Node) -> bool:
    return bool(node_op(node)) or is_delegate_call(node)


def _written(module: GraphModule, node: Node) -> list[_Region]:
    """The memory that a node writes, with all that its branches write."""
    writers = [node]
    for branch in _branches(module, node):
        writers += [inner for _, graph in graphs_in(branch) for inner in graph.graph.nodes]
    return [region for writer in filter(_is_writer, writers) for region in _own_regions(writer)]


def _held(module: GraphModule, node: Node) -> list[_Region]:
    """The memory in which a node's result lies."""
    branches = _branches(module, node)
    results = [result for one in branches for result in one.graph.output_node().all_input_nodes]
    return [region for result in results or [node] for region in _own_regions(result)]


def _readers(node: Node) -> Iterator[Node]:
    """The nodes that read a node's result, also through views and `getitem`."""
    for user in node.users:
        if _is_writer(user) or user.op == "output":
            yield user
        else:
            yield from _readers(user)


def first_overlap(module: GraphModule) -> tuple[Node, Node] | None:
    """Returns the first node that writes over a live tensor, and the node that made that tensor."""
    positions = {node: position for position, node in enumerate(module.graph.nodes)}
    live: list[tuple[Node, int, list[_Region]]] = []
    for node, position in positions.items():
        # `copy_` writes a buffer back, which is meant to replace its old value.
        if not _is_writer(node) or target_name(node.target).startswith("aten.copy_."):
            continue
        live = [(maker, last, held) for maker, last, held in live if last > position]
        written = _written(module, node)
        for maker, _, held in live:
            if any(region.overlaps(other) for region in held for other in written):
                return node, maker
        last_read = max((positions[reader] for reader in _readers(node)), default=position)
        live.append((node, last_read, _held(module, node)))
    return None
