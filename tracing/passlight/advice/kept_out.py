"""Keeps single nodes out of any backend's delegates."""

from collections.abc import Callable
from typing import Any

import torch
from executorch.exir.backend.partitioner import Partitioner
from executorch.exir.dialects._ops import ops

from passlight.compat.torch_types import ExportedProgram, Node
from passlight.graphs.ops import node_op
from passlight.graphs.places import code_of, line_of, origin_of
from passlight.graphs.snapshot import graphs_in

# A partitioner may print the name of an op that it refuses, so the name says what happened.
torch.library.define("passlight::kept_out", "(Tensor x) -> Tensor")


class KeptOut(Partitioner):  # type: ignore[misc]
    """A partitioner that wraps another partitioner, and hides some nodes from it."""

    def __init__(self, partitioner: Any, is_chosen: Callable[[Node], bool]) -> None:
        super().__init__()
        self._partitioner = partitioner
        self._is_chosen = is_chosen

    def transform_for_pre_decomposition(self, program: ExportedProgram) -> Any:
        return self._partitioner.transform_for_pre_decomposition(program)

    def ops_to_not_decompose(self, program: ExportedProgram) -> tuple[Any, Any]:
        whole_ops, is_supported = self._partitioner.ops_to_not_decompose(program)

        def stays_whole(node: Node) -> bool:
            return not self._is_chosen(node) and (is_supported is None or is_supported(node))

        return whole_ops, stays_whole if whole_ops else is_supported

    def partition(self, program: ExportedProgram) -> Any:
        nodes = [node for _, graph in graphs_in(program.graph_module) for node in graph.graph.nodes]
        targets = {node: node.target for node in nodes if self._is_chosen(node)}
        for node in targets:
            # Removing a node's tag afterwards would leave cycles, so it poses as an op that no
            # backend takes.
            node.target = ops.edge.passlight.kept_out.default
        try:
            return self._partitioner.partition(program)
        finally:
            for node, target in targets.items():
                node.target = target


def keep_out(partitioner: Any, op: str, module: str | None = None, code: str | None = None) -> Any:
    """Returns a partitioner that works like another, but leaves some nodes to portable kernels.

    Args:
        partitioner: Any backend's partitioner.
        op: The torch function that the nodes come from, such as `"dropout"`, or their op's name.
        module: Only the nodes in the module with this path.
        code: Only the nodes on a line of a `forward` that has this text.
    """

    def is_chosen(node: Node) -> bool:
        name = node_op(node)
        if name is None or op not in (origin_of(node), name, *name.split(".")[1:2]):
            return False
        return module in (None, line_of(node).module) and code in (None, code_of(node))

    return KeptOut(partitioner, is_chosen)
