"""The nodes of a program whose values depend on no input and on no state."""

import re
from collections.abc import Callable
from typing import Any

from passlight.graphs.ops import node_op
from passlight.graphs.places import origin_of

_CASTS = ("aten._to_copy.default", "dim_order_ops._to_dim_order_copy.default")
_ARITHMETIC = re.compile(r"_*[ri]?(add|sub|mul|div|truediv)_*")
_HELD = ("PARAMETER", "BUFFER", "CONSTANT_TENSOR")


def _is_repeatable(node: Any) -> bool:
    is_random = any(
        tag.name == "nondeterministic_seeded" for tag in getattr(node.target, "tags", ())
    )
    return not is_random and "empty" not in (node_op(node) or "") and not node.is_impure()


def constant_nodes(program: Any, passes: Callable[[Any], bool] = lambda _: True) -> set[Any]:
    """Those of the main graph. A call for which `passes` is false counts as not constant."""
    signature = program.graph_signature
    mutated = set(signature.buffers_to_mutate.values())
    held = {
        spec.arg.name
        for spec in signature.input_specs
        if spec.kind.name in _HELD and spec.target not in mutated
    }
    found = set[Any]()
    for node in program.graph.nodes:
        if node.op == "call_function":
            if found.issuperset(node.all_input_nodes) and _is_repeatable(node) and passes(node):
                found.add(node)
        elif node.op == "get_attr" or node.name in held:
            found.add(node)
    return found


def cast_literal(program: Any, node: Any) -> int | None:
    """The whole number in the model's code that this node casts to a float, as in `x * 100`."""
    # A decomposition has numbers of its own, which the model's code cannot change.
    if node_op(node) not in _CASTS or not _ARITHMETIC.fullmatch(origin_of(node) or ""):
        return None
    source = node.args[0]
    specs = program.graph_signature.input_specs
    target = next((spec.target for spec in specs if spec.arg.name == source.name), None) or ""
    value = {**program.constants, **program.state_dict}.get(target)
    if value is None or "_lifted_tensor_constant" not in target or value.dim() or value.is_meta:
        return None
    is_cast = not value.is_floating_point() and node.meta["val"].is_floating_point()
    return int(value) if is_cast else None
