"""A graph as it was at one moment, cheap enough to take around every pass.

Nothing is copied. fx replaces a node's target, arguments and value rather than editing them, so
holding on to the old objects preserves the old graph. Counts, the fingerprint and the listing are
worked out only when someone asks.
"""

import functools
import itertools
import operator
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from passlight.compat.torch_types import GraphModule, Node
from passlight.graphs.ops import is_delegate_call, is_wrapper, op_name, target_name
from passlight.graphs.tensors import is_symbolic, is_tensor, type_text

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_PARTS = [operator.attrgetter(name) for name in ("target", "args", "kwargs")]
# Retracing turns tuples into lists, which changes nothing.
_BRACKETS = str.maketrans("()", "[]", ",")


class Row(NamedTuple):
    """A node with the parts that a pass may overwrite. fx replaces them; it never edits them."""

    node: Any
    target: Any
    args: Any
    kwargs: Any
    value: Any

    def inputs(self) -> list[Any]:
        """Returns the nodes among its arguments, in order."""
        nodes: list[Any] = []
        pending = [self.args, self.kwargs]
        while pending:
            value = pending.pop()
            if type(value).__name__ == "Node":
                nodes.append(value)
            elif isinstance(value, list | tuple | dict):
                pending += value.values() if isinstance(value, dict) else value
        return nodes[::-1]


def graph_module_of(value: Any) -> Any:
    """Returns the fx GraphModule in a program, a pass result or the module itself; else None."""
    for attribute in ("exported_program", "graph_module"):
        if not _is_graph_module(value):
            value = getattr(value, attribute, value)
    if not (_is_graph_module(value)):
        return None
    return value


def _is_graph_module(value: Any) -> bool:
    return hasattr(type(value), "recompile") and hasattr(type(value), "graph")


def attribute_of(module: GraphModule, node: Node) -> Any:
    """Returns the attribute of the module that a `get_attr` node fetches."""
    value: Any = module
    for name in node.target.split("."):
        value = getattr(value, name, None)
    return value


def graphs_in(module: GraphModule, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the module and the branches and bodies of its control flow, each with its path."""
    yield path, module
    for node in module.graph.find_nodes(op="get_attr"):
        if _is_graph_module(inner := attribute_of(module, node)):
            yield from graphs_in(inner, f"{path}{node.target}.")


def delegates_in(module: GraphModule) -> Iterator[tuple[Any, Any]]:
    """Yields each delegate call, with its lowered module."""
    for _, inner in graphs_in(module):
        for node in inner.graph.nodes:
            if is_delegate_call(node):
                yield node, attribute_of(inner, node.args[0])


def argument_text(value: Any, name_of: Callable[[Any], str]) -> str:
    """Writes an argument as text, with no addresses and no tensor data."""
    kind = type(value)
    if kind is int or kind is float or kind is bool or value is None:
        return repr(value)
    if kind.__name__ == "Node":
        return name_of(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join([argument_text(item, name_of) for item in value])}]"
    if isinstance(value, dict):
        pairs = [f"{key}={argument_text(item, name_of)}" for key, item in value.items()]
        return f"{{{', '.join(pairs)}}}"
    if is_tensor(value) or is_symbolic(value):
        return type_text(value)
    return _ADDRESS.sub("", repr(value))


def _type_key(value: Any) -> Any:
    # A shape's text, since comparing symbolic sizes would add guards.
    if type(value).__name__ == "FakeTensor":
        return (value.dtype, repr(value.shape))
    return type_text(value)


class Snapshot:
    """The nodes of a graph at one moment, with their targets, arguments and values.

    Each of those is kept as one list, which the interpreter can fill and compare in C.
    """

    def __init__(self, *modules: GraphModule) -> None:
        self._nodes = {
            path: list(inner.graph.nodes)
            for index, module in enumerate(modules)
            for path, inner in graphs_in(module, f"{index}." if index else "")
        }
        self.nodes = nodes = list(itertools.chain.from_iterable(self._nodes.values()))
        self._targets, self._args, self._kwargs = (list(map(part, nodes)) for part in _PARTS)
        self._values = [node.meta.get("val") for node in nodes]
        self._listing: str | None = None

    def _columns(self) -> tuple[list[Any], ...]:
        return self.nodes, self._targets, self._args, self._kwargs, self._values

    @functools.cached_property
    def rows(self) -> list[Row]:
        """A row for each node, branches included."""
        return list(map(Row, *self._columns()))

    @property
    def graphs(self) -> dict[str, list[Row]]:
        """The rows of the main graph, under "", and of each branch."""
        rows = iter(self.rows)
        return {
            path: list(itertools.islice(rows, len(nodes))) for path, nodes in self._nodes.items()
        }

    def listing(self, render: Callable[["Snapshot"], str]) -> str:
        """Returns the text form, rendered once."""
        self._listing = self._listing or render(self)
        return self._listing

    @functools.cached_property
    def counts(self) -> Counter[str]:
        """How often each op occurs."""
        counts = Counter[str]()
        # Only a `call_function` has a target that is not a name.
        for target, count in Counter(self._targets).items():
            if isinstance(target, str) or not (op := op_name(target)):
                continue
            if is_wrapper(target):
                counts.update(target_name(row.args[0]) for row in self.rows if row.target is target)
            else:
                counts[op] += count
        return counts

    @property
    def inputs(self) -> list[str]:
        """The names of the main graph's placeholders."""
        return [node.target for node in self._nodes[""] if node.op == "placeholder"]

    @functools.cached_property
    def fingerprint(self) -> int:
        """A hash of the ops, wiring, arguments and types, which ignores the nodes' names."""
        positions = dict(zip(self.nodes, map(str, itertools.count()), strict=False))
        replace_nodes = sys.modules["torch.fx.node"].map_arg
        # The output's type repeats its inputs', and passes fill it in as they please.
        types = [
            _type_key(v) for n, v in zip(self.nodes, self._values, strict=True) if n.op != "output"
        ]
        wiring = repr(replace_nodes((self._args, self._kwargs), positions.get))
        targets = [None if isinstance(target, str) else target for target in self._targets]
        return hash((*targets, *types, wiring.translate(_BRACKETS)))

    def is_identical(self, other: "Snapshot") -> bool:
        """Says whether both snapshots hold the very same objects."""
        return len(self.nodes) == len(other.nodes) and all(
            all(map(operator.is_, mine, theirs))
            for mine, theirs in zip(self._columns(), other._columns(), strict=True)
        )

    def differs(self, other: "Snapshot") -> bool:
        """Says whether the graphs compute different things. Other names are no difference."""
        if self is other:
            return False
        if len(self.nodes) != len(other.nodes) or self.counts != other.counts:
            return True
        return self.fingerprint != other.fingerprint
