"""Reads what `prepare_pt2e` and `prepare_qat_pt2e` have put into a model."""

from collections.abc import Sequence
from typing import Any

from passlight.compat.torch_types import GraphModule, Node
from passlight.graphs.tensors import is_tensor

ANNOTATION = "quantization_annotation"
"""The key in a node's `meta` under which a quantizer says what it wants."""


def observers_in(model: GraphModule) -> list[Any]:
    """Lists the observers and fake quantizers of a model, with those inside them."""
    return [module for _, module in model.named_modules() if hasattr(module, "calculate_qparams")]


def is_uncalibrated(model: GraphModule) -> bool:
    """Says whether the model has observers that need data, and none of them has seen any."""
    least_values = [
        observer.min_val
        for observer in observers_in(model)
        if is_tensor(getattr(observer, "min_val", None))
        and not getattr(observer, "is_dynamic", False)
    ]
    # An observer's least value begins as infinity, or as an empty tensor.
    unseen = (not least.is_meta and least.isposinf().all() for least in least_values)
    return bool(least_values) and all(unseen)


def fused_names(given: Sequence[Node], prepared: GraphModule) -> dict[str, str | None]:
    """Maps each node that QAT made after annotating to the name that the quantizer saw.

    `given` has the nodes from before. Fusing a convolution with its batch norm replaces them, and
    hands their annotations on. A new node that stands for none of them maps to None.
    """
    now = set(prepared.graph.nodes)
    replaced = {
        id(node.meta[ANNOTATION]): node.name
        for node in given
        if node not in now and node.op == "call_function" and ANNOTATION in node.meta
    }
    if not replaced:
        return {}
    return {node.name: replaced.get(id(node.meta.get(ANNOTATION))) for node in now - set(given)}
