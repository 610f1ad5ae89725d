"""A quantizer that leaves most of a model's weights in float."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from passlight import text
from passlight.compat.torch_types import GraphModule, Node
from passlight.explain.script_lines import own_line
from passlight.findings import Advice, Finding, Rule, where
from passlight.graphs.ops import is_quantize_op, node_op
from passlight.graphs.places import node_place, origin_of
from passlight.graphs.snapshot import attribute_of
from passlight.graphs.tensors import is_tensor
from passlight.rules.checks import Check

if TYPE_CHECKING:
    from passlight.probes.compile.compile_steps import ExportStep, QuantizeStep, RewriteStep

_LEAST_BYTES = 64 << 10
_PRODUCTS = ("aten.matmul.default", "aten.mm.default")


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


class FloatWeights(Check):
    """Compares the weights that `convert_pt2e` has quantized with those that it has not."""

    def after_rewrite(self, step: RewriteStep) -> Iterator[Finding]:
        if step.name != "convert_pt2e":
            return
        model = step.call.result
        sizes = _weight_bytes(model)
        left = {weight: size for weight, size in sizes.items() if _stays_float(model, weight)}
        has_quantized = any(is_quantize_op(node_op(node)) for node in model.graph.nodes)
        total = sum(sizes.values())
        if not has_quantized or max(left.values(), default=0) < max(_LEAST_BYTES, total / 2):
            return
        weight = max(left, key=left.__getitem__)
        reader = next(iter(weight.users))
        reason = (
            f"the quantizer left {weight.target}, which {origin_of(reader)} reads, in float: "
            f"it is {text.size(left[weight])} of the model's {text.size(total)}"
        )
        yield Finding(WEIGHT_LEFT_FLOAT, reason, node_place(reader))


def _skipped_layer(model: Any) -> Finding | None:
    """Names the linear layer that `quantize_` has left in float, if it is most of the model."""
    torch = sys.modules["torch"]
    weights = list(model.named_parameters(remove_duplicate=False))
    uses = Counter(id(weight) for _, weight in weights)
    plain = {name: weight for name, weight in weights if type(weight) is torch.nn.Parameter}
    # A quantized weight takes at most a byte for each of its elements.
    total = sum(weight.nbytes if name in plain else weight.numel() for name, weight in weights)
    for path, layer in model.named_modules() if len(plain) < len(weights) else ():
        weight = plain.get(f"{path}.weight") if isinstance(layer, torch.nn.Linear) else None
        # A weight that an embedding shares is often left alone on purpose.
        if weight is None or uses[id(weight)] > 1:
            continue
        if weight.nbytes > max(_LEAST_BYTES, total / 2):
            reason = (
                f"quantize_ left {path}, whose inputs are {layer.in_features} wide, in float: "
                f"its {text.size(weight.nbytes)} are most of the model's weights"
            )
            return Finding(WEIGHT_LEFT_FLOAT, reason, values={"layer": path}, made_at=own_line())
    return None


class SkippedLayers(Check):
    """Looks at a model after each `quantize_`, and warns at export, since more calls may follow."""

    def start(self) -> None:
        self._latest: Finding | None = None

    def after_quantize(self, step: QuantizeStep) -> None:
        self._latest = _skipped_layer(step.model)

    def after_export(self, step: ExportStep) -> Iterator[Finding]:
        if self._latest is not None:
            yield self._latest
        self._latest = None


WEIGHT_LEFT_FLOAT = Rule(
    "weight_left_float",
    "One weight that the PT2E quantizer left in float is over half of the model. Under `numerics`, "
    "a layer that `quantize_` skipped counts too.",
    [
        Advice(
            "skipped_layer",
            "Unless that is meant, have quantize_ take $layer too. If its width is no multiple of "
            "the group size, give it a call of its own, with PerAxis(0) and int8.",
            where("layer"),
        ),
        Advice(
            "weight_as_linear",
            "Quantizers know a weight of linear, and often not one of matmul. Hold the weight as "
            "(out, in), and write F.linear(x, weight).",
            lambda finding: finding.op in _PRODUCTS,
        ),
    ],
    [FloatWeights, SkippedLayers],
)
