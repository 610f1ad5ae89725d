"""Reads the values in a check's condition, without running any of the check's code."""

import abc
import ast
import inspect
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

from passlight import text
from passlight.compat.torch_types import Node
from passlight.graphs.ops import node_op, target_name
from passlight.graphs.tensors import dtype_name, is_symbolic, is_tensor, type_text

UNKNOWN: Any = type("Unknown", (), {})()
"""Stands for a value that cannot be found without running the check's code."""

_CONTAINERS = (list, tuple, set, frozenset, dict)
_NODE_ATTRIBUTES = frozenset(("op", "name", "target", "args", "kwargs", "meta", "users"))
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_TYPES = {kind.__name__: kind for kind in (int, float, bool, str, list, tuple)}
_FUNCTIONS: dict[str, Any] = {
    "len": len,
    "sorted": sorted,
    "list": list,
    "tuple": tuple,
    "bool": bool,
}


def is_node(value: Any) -> bool:
    """Says whether the value is an fx node."""
    return type(value).__name__ == "Node" and hasattr(value, "users")


def is_op(value: Any) -> bool:
    """Says whether the value is an op of torch or ExecuTorch, with or without an overload."""
    return type(value).__name__.endswith(("OpOverload", "OpOverloadPacket"))


def _is_inert(value: Any) -> bool:
    """Says whether comparing the value runs no user code and adds no guard."""
    if isinstance(value, _CONTAINERS):
        return all(map(_is_inert, value))
    plain = value is None or isinstance(value, int | float | str) or inspect.isbuiltin(value)
    return plain or is_op(value) or is_node(value) or type(value).__name__ == "dtype"


def _attribute(owner: Any, name: str) -> Any:
    """Reads an attribute, unless that would run a property or other code."""
    if is_node(owner):
        if name in _NODE_ATTRIBUTES:
            return getattr(owner, name)
        return UNKNOWN
    if is_tensor(owner):
        if name in ("dtype", "shape", "ndim"):
            return getattr(owner, name)
        return UNKNOWN
    if is_op(owner) and name == "__name__":
        return owner.__name__
    value = inspect.getattr_static(owner, name, UNKNOWN)
    if hasattr(type(value), "__get__"):
        return UNKNOWN
    return value


def is_type_test(expression: ast.expr) -> TypeGuard[ast.Call]:
    """Says whether the expression is a call of `isinstance`."""
    return isinstance(expression, ast.Call) and ast.unparse(expression.func) == "isinstance"


def _is_instance(value: Any, kinds: Any) -> Any:
    """Answers `isinstance` by inheritance alone, since a class may run its own code for it."""
    listed = kinds if isinstance(kinds, tuple) else (kinds,)
    if value is UNKNOWN or not all(isinstance(kind, type) for kind in listed):
        return UNKNOWN
    if any(kind in type(value).__mro__ for kind in listed):
        return True
    if any(isinstance(kind, abc.ABCMeta) for kind in listed):
        return UNKNOWN
    return False


def _builtin_call(name: str, arguments: list[Any]) -> Any:
    """Calls a builtin such as `len` or `min`, if that can have no effect on these arguments."""
    if name == "len" and len(arguments) == 1 and isinstance(arguments[0], _CONTAINERS):
        return len(arguments[0])
    if not _is_inert(arguments):
        return UNKNOWN
    if name in _FUNCTIONS and len(arguments) == 1:
        return _FUNCTIONS[name](*arguments)
    if name in ("min", "max") and len(arguments) > 1:
        return {"min": min, "max": max}[name](arguments)
    return UNKNOWN


def _method_call(owner: Any, method: str, arguments: list[Any]) -> Any:
    """Calls one of the few methods of a dict or a tensor that only read it."""
    if isinstance(owner, dict) and method == "get" and _is_inert(arguments):
        return dict.get(owner, *arguments)
    if is_tensor(owner) and method in ("dim", "size") and _is_inert(arguments):
        return getattr(owner, method)(*arguments)
    if is_tensor(owner) and method == "numel" and _is_inert(tuple(owner.shape)):
        return math.prod(owner.shape)
    return UNKNOWN


def _call(call: ast.Call, names: Mapping[str, Any]) -> Any:
    arguments = [evaluate(argument, names) for argument in call.args]
    if is_type_test(call):
        return _is_instance(*arguments)
    if isinstance(call.func, ast.Name):
        return _builtin_call(call.func.id, arguments)
    if isinstance(call.func, ast.Attribute):
        return _method_call(evaluate(call.func.value, names), call.func.attr, arguments)
    return UNKNOWN


def _item(container: Any, key: Any) -> Any:
    """Looks up an item of a dict, a list or a tuple."""
    if isinstance(container, dict) and isinstance(key, int | str):
        return dict.get(container, key, UNKNOWN)
    if isinstance(container, list | tuple) and isinstance(key, int):
        return container[key]
    return UNKNOWN


def _operation(expression: ast.expr, names: Mapping[str, Any]) -> Any:
    """Evaluates a negation, arithmetic on numbers, or one comparison."""
    match expression:
        case ast.UnaryOp(ast.USub(), operand) if _is_inert(value := evaluate(operand, names)):
            return -value
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            operands = evaluate(left, names), evaluate(right, names)
            if all(isinstance(number, int | float) for number in operands):
                return _ARITHMETIC[type(sign)](*operands)
        case ast.Compare(left, [sign], [right]):
            operands = evaluate(left, names), evaluate(right, names)
            if _is_inert(operands):
                return _COMPARISONS[type(sign)](*operands)
    return UNKNOWN


def _evaluate(expression: ast.expr, names: Mapping[str, Any]) -> Any:
    match expression:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name, _TYPES.get(name, UNKNOWN))
        case ast.Attribute(owner, name):
            return _attribute(evaluate(owner, names), name)
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            values = [evaluate(item, names) for item in items]
            if any(value is UNKNOWN for value in values):
                return UNKNOWN
            if isinstance(expression, ast.Tuple):
                return tuple(values)
            return values
        case ast.Subscript(owner, index):
            return _item(evaluate(owner, names), evaluate(index, names))
        case ast.Call():
            return _call(expression, names)
    return _operation(expression, names)


def evaluate(expression: ast.expr, names: Mapping[str, Any]) -> Any:
    """Returns the expression's value, or UNKNOWN where finding it could have an effect."""
    try:
        return _evaluate(expression, names)
    except (TypeError, LookupError, AttributeError, ArithmeticError):
        return UNKNOWN


def truth(expression: ast.expr, names: Mapping[str, Any]) -> bool | None:
    """Says whether the expression is true. None where that cannot be found without effect."""
    if isinstance(expression, ast.UnaryOp) and isinstance(expression.op, ast.Not):
        inner = truth(expression.operand, names)
        if inner is None:
            return None
        return not inner
    value = evaluate(expression, names)
    if not (_is_inert(value)):
        return None
    return bool(value)


def _show_node(node: Node) -> str:
    shown = type_text(node.meta.get("val")) or node.name
    if op := node_op(node):
        return f"{shown} from {op}"
    return shown


def _show_items(container: Iterable[Any]) -> str:
    items = [str(item) if is_symbolic(item) else show(item) or "…" for item in container]
    if not isinstance(container, list | tuple):
        items.sort()
    return f"[{text.some(items, 8)}]"


def show(value: Any) -> str | None:
    """Words a value as a person would say it. Returns None if that would tell them nothing."""
    if is_node(value):
        return _show_node(value)
    if is_tensor(value):
        return type_text(value)
    if is_symbolic(value):
        return f"the dynamic size {value}"
    if is_op(value) or inspect.isbuiltin(value):
        return target_name(value)
    if type(value).__name__ == "dtype":
        return dtype_name(value)
    if isinstance(value, _CONTAINERS):
        return _show_items(value)
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    return None
