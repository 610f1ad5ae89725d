"""Counts how many partitions a set of fallbacks costs."""

from collections import defaultdict
from collections.abc import Set
from typing import Any

from passlight.compat.torch_types import GraphModule, Node
from passlight.graphs.kernel_nodes import becomes_an_alias, tensor_ops
from passlight.graphs.ops import is_delegate_call
from passlight.graphs.places import line_of


class PartitionCost:
    """Counts the delegate calls that must run one after another, with fallbacks between them."""

    def __init__(self, module: GraphModule) -> None:
        nodes = list(module.graph.nodes)
        self._inputs = {node: node.all_input_nodes for node in nodes}
        self._delegates = set(filter(is_delegate_call, nodes))
        self._ops = set(tensor_ops(module))
        self._now = self._needed(self._ops)

    def _needed(self, portable: Set[Any], also_delegated: Set[Any] = frozenset()) -> int:
        """Counts the delegate calls in a row, if the `portable` nodes stay outside them."""
        # Phases alternate: even ones are portable, and odd ones are delegated.
        phases: dict[Any, int] = {}
        for node, inputs in self._inputs.items():
            phase = max((phases[source] for source in inputs), default=0)
            if node in self._delegates or node in also_delegated:
                phase |= 1
            elif node in portable:
                phase += phase & 1
            phases[node] = phase
        return (max(phases.values(), default=0) + 1) // 2

    def saved_by(self, nodes: Set[Node]) -> int | None:
        """Counts the partitions that delegating these nodes would save.

        Returns None if nothing is delegated, or if a node is in a branch.
        """
        if not self._delegates or not nodes <= self._ops:
            return None
        return max(0, self._now - self._needed(self._ops, nodes))

    def splitting_views(self) -> set[Any]:
        """Finds the views that copy nothing, but cut a partition in two where no kernel does."""
        by_line = defaultdict(set)
        for node in filter(becomes_an_alias, self._ops):
            by_line[line_of(node)].add(node)
        kernels = self._ops.difference(*by_line.values())
        fewest = self._needed(kernels)
        if fewest == self._now:
            return set()
        splitting = (views for views in by_line.values() if self._needed(kernels | views) > fewest)
        return {view for views in splitting for view in views if self._joins_delegates(view)}

    def _joins_delegates(self, view: Node) -> bool:
        return self._reaches_a_delegate(view, "users") and self._reaches_a_delegate(
            view, "all_input_nodes"
        )

    def _reaches_a_delegate(self, node: Node, direction: str) -> bool:
        for other in getattr(node, direction):
            is_free = other not in self._ops or becomes_an_alias(other)
            if other in self._delegates:
                return True
            if (
                is_free
                and hasattr(other.meta.get("val"), "dtype")
                and self._reaches_a_delegate(other, direction)
            ):
                return True
        return False
