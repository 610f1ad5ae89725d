"""Turns an exported program's asserts about its inputs into guards for the source map.

`to_executorch` drops them. A position past the end of a KV cache then gets as far as some later
op, which fails for a reason that has nothing to do with it.
"""

from dataclasses import replace
from typing import Any

from passlight.compat.torch_types import ExportedProgram, Node
from passlight.graphs.dynamic_sizes import SizeGuard, size_variable, user_inputs, value_variable
from passlight.graphs.ops import node_op
from passlight.graphs.places import node_place
from passlight.graphs.tensors import is_tensor

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%"}
_TESTS = {"le": "<=", "lt": "<", "ge": ">=", "gt": ">", "eq": "==", "ne": "!="}
_READS = ("aten.item.default", "aten._local_scalar_dense.default")
_PICKS = ("aten.select.int", "aten.select_copy.int")


class _Unknown(Exception):
    """The value does not follow from the inputs' sizes and single elements."""


def _element(node: Node, inputs: dict[Any, int]) -> str:
    """Names the input element that this node holds. Raises `_Unknown` if it holds none."""
    if node in inputs:
        return value_variable(inputs[node], 0)
    source: Any = node.args[0] if node_op(node) in _PICKS else None
    if source in inputs and source.meta["val"].dim() == 1 and isinstance(node.args[2], int):
        return value_variable(inputs[source], node.args[2])
    raise _Unknown


def _source(value: Any, inputs: dict[Any, int], nested: bool = False) -> str:
    """Writes a value as Python source over the inputs. Raises `_Unknown` if it cannot."""
    if isinstance(value, int):
        return str(value)
    if not hasattr(value, "users"):
        raise _Unknown
    op = node_op(value) or ""
    if op in _READS:
        return _element(value.args[0], inputs)
    if op == "aten.sym_size.int" and value.args[0] in inputs:
        return size_variable(inputs[value.args[0]], value.args[1])
    name = op.removeprefix("operator.")
    if name not in _SIGNS | _TESTS:
        raise _Unknown
    left, right = (_source(operand, inputs, nested=name in _SIGNS) for operand in value.args)
    joined = f"{left} {(_SIGNS | _TESTS)[name]} {right}"
    if nested:
        return f"({joined})"
    return joined


def _reader(node: Node) -> Node | None:
    """Finds the node that reads the element which an assert is about. It has the model's line."""
    for source in node.all_input_nodes:
        if node_op(source) in _READS:
            return source
        if reader := _reader(source):
            return reader
    return None


def input_asserts(program: ExportedProgram) -> list[SizeGuard]:
    """Returns a guard for each assert that is about an element of an input.

    Asserts on sizes alone are left out, because their guards are recorded during export.
    """
    inputs = {node: index for index, node in enumerate(user_inputs(program))}
    inputs = {node: index for node, index in inputs.items() if is_tensor(node.meta.get("val"))}
    guards: dict[str, SizeGuard] = {}
    for node in program.graph.nodes:
        if node_op(node) != "aten._assert_scalar.default":
            continue
        try:
            test = _source(node.args[0], inputs)
        except _Unknown:
            continue
        if (reader := _reader(node)) is not None:
            place = node_place(node) if node_place(node).model_file else node_place(reader)
            guards.setdefault(test, SizeGuard(test, replace(place, op=None, node=None)))
    return list(guards.values())
