"""Says which nodes of a lowered graph will run as kernels on tensors.

`to_executorch` removes asserts and all that only fed them, and turns most views into aliases.
Arithmetic on sizes stays, but works on plain numbers. None of those is an op worth delegating.
"""

from typing import Any

from passlight.compat.pytorch import schema_of
from passlight.compat.torch_types import Node
from passlight.graphs.ops import is_wrapper, node_op
from passlight.graphs.tensors import is_symbolic

_VIEW = "aten.view_copy.default"


def _is_assert(op: str) -> bool:
    return op.startswith(("aten._assert", "aten.sym_constrain_range"))


def _gives_a_number(node: Node) -> bool:
    value = node.meta.get("val")
    return is_symbolic(value) or isinstance(value, int | float)


def _has_effect(node: Node) -> bool:
    schema = schema_of(node.target)
    return is_wrapper(node.target) or bool(schema and (schema.is_mutable or not schema.returns))


def tensor_ops(module: Any) -> list[Any]:
    """Lists, in order, the nodes that work on tensors and remain once asserts are removed."""
    needed = set[Any]()
    kept = []
    for node in reversed(module.graph.nodes):
        op = node_op(node)
        if op is not None and _is_assert(op):
            continue
        if node.op == "output" or node in needed or (op is not None and _has_effect(node)):
            needed.update(node.all_input_nodes)
            if op is not None and not _gives_a_number(node):
                kept.append(node)
    return kept[::-1]


def becomes_an_alias(node: Node) -> bool:
    """Says whether the node is a view that copies nothing.

    A view that is an output is copied after all.
    """
    return node_op(node) == _VIEW and all(user.op != "output" for user in node.users)
