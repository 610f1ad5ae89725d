"""Where in the user's model a node came from."""

import functools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from passlight.events import Place
from passlight.graphs.ops import is_quantize_op, node_op

_FRAME = re.compile(r'File "(.+)", line (\d+), in .*(?:\n {2,}(?!\s*File ")(.+))?')
# Matched by shape, not against this machine's folders: a program may be exported elsewhere.
_FRAMEWORK = re.compile(
    r"^<eval_with_key|^<frozen "
    r"|(^|/)torch/(_[a-z]\w*|nn|fx|export|utils|ao|autograd|amp|functional|overrides|library"
    r"|compiler|distributions|nested|jit|sparse|linalg|signal|masked|random|backends)(/|\.py$)"
    r"|-packages/(torch|torchao|sympy)/"
    r"|(^|/)executorch/(exir|backends|export|runtime|extension/pybindings)/(?!(.*/)?tests?/)"
    r"|/lib/python3[.\d]+/(?!(site|dist)-packages/)"
)


def is_framework(path: str) -> bool:
    """Whether a file is torch's, ExecuTorch's or Python's own, and so no part of the model."""
    return bool(_FRAMEWORK.search(path.replace("\\", "/")))


def innermost(frames: Iterable[tuple[str, int | None, str | None]]) -> Place:
    """The last of these (file, line, code) frames that is not torch's own."""
    for path, line, code in reversed(list(frames)):
        if not is_framework(path):
            return Place(model_file=path, model_line=line, model_code=(code or "").strip() or None)
    return Place()


@functools.lru_cache(maxsize=16384)
def place_in_trace(stack_trace: str) -> Place:
    """The model line in a stack trace as Python prints it."""
    return innermost((path, int(line), code) for path, line, code in _FRAME.findall(stack_trace))


def _own_place(node: Any) -> Place:
    place = place_in_trace(node.meta.get("stack_trace") or "")
    modules = node.meta.get("nn_module_stack")
    module = next(reversed(modules.values()))[0] if modules else None
    return replace(place, module=module) if module else place


def quantized_neighbours(node: Any) -> list[Any]:
    """The ops that a quantize op serves: its consumers and then its producers, past its kin."""
    found = []
    for direction in ("users", "all_input_nodes"):
        frontier = [node]
        for _ in range(4):
            near = [other for each in frontier for other in getattr(each, direction)]
            frontier = []
            for other in near:
                op = node_op(other)
                if op and not is_quantize_op(op):
                    found.append(other)
                elif other.op == "call_function":
                    frontier.append(other)
    return found


def line_of(node: Any) -> Place:
    """A node's model line and module. A quantize op has none, and takes its neighbour's."""
    place = _own_place(node)
    if place.model_file is None and is_quantize_op(node_op(node)):
        for neighbour in quantized_neighbours(node):
            if (borrowed := _own_place(neighbour)).model_file:
                return replace(borrowed, line_from="neighbour")
    return place


def node_place(node: Any) -> Place:
    """What any record about a node carries: its op, its name, its model line and its module."""
    return replace(line_of(node), op=node_op(node), node=node.name)


def first_ancestor(node: Any) -> Any:
    """The `NodeSource` of the exported node that this one descends from, if torch kept it."""
    source, sources = None, node.meta.get("from_node")
    while sources:
        source = sources[-1]
        sources = source.from_node
    return source


def ancestor_key(node: Any) -> tuple[str, int] | None:
    """The same for a node and for every piece that it is decomposed into."""
    ancestor = first_ancestor(node)
    return (ancestor.name, ancestor.graph_id) if ancestor else None


def origin_of(node: Any) -> str | None:
    """The torch function that the node came from, such as `scaled_dot_product_attention`."""
    if torch_fn := node.meta.get("torch_fn"):
        # "builtin_function_or_method.linear", or after a second export "OpOverload.linear.default"
        return str([*torch_fn[1].split("."), torch_fn[1]][1])
    ancestor = first_ancestor(node)
    name = ancestor.target if ancestor and "." in ancestor.target else node_op(node)
    return name.split(".")[1] if name and "." in name else name
