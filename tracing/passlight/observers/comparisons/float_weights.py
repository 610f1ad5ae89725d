"""Warns when a quantizer leaves most of a model's weights in float."""

from collections.abc import Iterator

from passlight import text
from passlight.compat.torch_types import GraphModule, Node
from passlight.events import RunWarning, WarningCode
from passlight.graphs.ops import is_quantize_op, node_op
from passlight.graphs.places import node_place, origin_of
from passlight.graphs.snapshot import attribute_of
from passlight.graphs.tensors import is_tensor
from passlight.observers.comparisons.comparison import Comparison
from passlight.probes.compile.compile_steps import RewriteStep
from passlight.probes.core.steps import Step

_LEAST_BYTES = 64 << 10
_PRODUCTS = ("aten.matmul.default", "aten.mm.default")
_AS_LINEAR = (
    "Quantizers know a weight of linear, and often not one of matmul. Hold the weight as "
    "(out, in), and write F.linear(x, weight)."
)


def _weight_bytes(model: GraphModule) -> dict[Node, int]:
    """Returns the size of each weight that the graph reads."""
    sizes = {}
    for node in model.graph.find_nodes(op="get_attr"):
        value = attribute_of(model, node)
        if node.users and is_tensor(value):
            sizes[node] = value.numel() * value.element_size()
    return sizes


def _stays_float(model: GraphModule, weight: Node) -> bool:
    is_quantized = any(is_quantize_op(node_op(user)) for user in weight.users)
    return not is_quantized and attribute_of(model, weight).is_floating_point()


class FloatWeights(Comparison[bool]):
    """Compares the weights that `convert_pt2e` has quantized with those that it has not."""

    NAME = "float_weights"

    def note(self, step: Step) -> bool | None:
        return True if isinstance(step, RewriteStep) and step.name == "convert_pt2e" else None

    def compare(self, step: Step, asked: bool) -> Iterator[RunWarning]:
        model = step.call.result
        sizes = _weight_bytes(model)
        left = {weight: size for weight, size in sizes.items() if _stays_float(model, weight)}
        has_quantized = any(is_quantize_op(node_op(node)) for node in model.graph.nodes)
        total = sum(sizes.values())
        if not has_quantized or max(left.values(), default=0) < max(_LEAST_BYTES, total / 2):
            return
        weight = max(left, key=left.__getitem__)
        reader = next(iter(weight.users))
        yield RunWarning(
            code=WarningCode.WEIGHT_LEFT_FLOAT,
            reason=f"the quantizer left {weight.target}, which {origin_of(reader)} reads, in "
            f"float: it is {text.size(left[weight])} of the model's {text.size(total)}",
            hint=_AS_LINEAR if node_op(reader) in _PRODUCTS else None,
            place=node_place(reader),
        )
