"""Says why a partitioner left each op behind, from all that its checks were seen to do.

Most ops that fall back were never refused by a check of their own. One may be a piece of an op that
was refused before decomposition, may serve an op that fell back, or may have no config at all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from passlight.compat.torch_types import Node
from passlight.fallbacks.refusals import Refusal, Wording
from passlight.graphs.ops import is_quantize_op, node_op
from passlight.graphs.places import ancestor_key, quantized_neighbours
from passlight.rules import fallbacks as rules

EarlyRefusals = Mapping[tuple[str, int], Refusal]
"""Refusals from before decomposition, by `ancestor_key`."""


def _config_name(node: Node) -> str:
    parts = str(getattr(node.target, "__name__", node.target)).split(".")
    return ".".join(parts[1:] if len(parts) > 2 else parts)


@dataclass(frozen=True)
class Evidence:
    """The checks and refusals that one partitioner was seen to make on one method."""

    backend: str
    wording: Wording
    configs: frozenset[str] | None
    """The names of its configs, if it is the kind that has them."""
    checked: Mapping[Any, Refusal | None]
    """By node. None means that the check accepted it."""
    early: EarlyRefusals

    def why_left(self, node: Node, in_branch: bool) -> Refusal:
        """Says why the partitioner did not tag this node."""
        return (
            self._with_neighbour(node, in_branch)
            or self._as_piece(node)
            or self.checked.get(node)
            or self._never_refused(node, in_branch)
        )

    def _with_neighbour(self, node: Node, in_branch: bool) -> Refusal | None:
        """Explains a quantize op by the op that it serves, if that op fell back too."""
        own = self.checked.get(node)
        # A quantize op that was checked and refused fails for its own reasons.
        if is_quantize_op(node_op(node)) and (own is None or own.cause == "unsupported_op"):
            for neighbour in quantized_neighbours(node):
                if "delegation_tag" not in neighbour.meta:
                    theirs = self.why_left(neighbour, in_branch)
                    reason = f"fell back with {node_op(neighbour)}: {theirs.reason}"
                    return replace(
                        theirs,
                        cause="neighbour",
                        reason=reason,
                        root_cause=theirs.root_cause or theirs.cause,
                    )
        return None

    def _as_piece(self, node: Node) -> Refusal | None:
        """Explains a node by the refusal of the op that it was decomposed from."""
        key = ancestor_key(node)
        whole = self.early.get(key) if key else None
        if whole is None or whole.op == node_op(node):
            return None
        if whole.cause == "excluded":
            return replace(whole, reason=f"a piece of {whole.op}: {whole.reason}")
        reason = f"a piece of {whole.op}, refused whole: {whole.reason}"
        return replace(whole, cause="decomposed", reason=reason)

    def _never_refused(self, node: Node, in_branch: bool) -> Refusal:
        """Explains a node that fell back although no check refused it."""
        if node in self.checked:
            if self.wording.at_boundary and is_quantize_op(node_op(node)):
                return Refusal("constraint", self.wording.at_boundary)
            reason = "supported, but left out of every partition with the ops around it"
            return Refusal("neighbour", reason)
        if self.configs is not None and (name := _config_name(node)) not in self.configs:
            if name in self.wording.all_configs():
                reason = "its config is not among the partitioner's `configs`"
                return Refusal("excluded", reason, rules.CONFIGS)
            reason = self.wording.lacks(node_op(node) or "", self.backend, self.configs)
            if is_quantize_op(node_op(node)) and (served := quantized_neighbours(node)):
                # A backend takes these with a quantized op, though it has no config for them.
                reason += f" on its own, and took {node_op(served[0])} without it"
            return Refusal("unsupported_op", reason, rules.UNSUPPORTED_OP)
        if in_branch:
            reason = "inside a control-flow branch, where the partitioner does not look"
            return Refusal("control_flow", reason)
        reason = "the partitioner did not tag it, and ran no check that passlight can see"
        return Refusal("unknown", reason)
