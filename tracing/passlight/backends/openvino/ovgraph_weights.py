"""Finds the weights in an OpenVINO delegate's blob, and the fx node that each one came from."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from passlight.backends.base import BuiltDelegate
from passlight.backends.openvino.layers import Constant, Layer, Model, model_in, read_model
from passlight.readers.plans import Blob, BlobWeight

_MOST_DIMENSIONS = 8
"""A list of no more integers than this is taken for a shape or for axes."""
_REACH = 4
"""The most layers, or nodes, that lie between a weight and the op that it belongs to."""


def _weights(model: Model) -> list[Constant]:
    """Picks the constants that are neither a single number nor an op's list of integers."""
    return [
        constant
        for constant in model.constants
        if math.prod(constant.sizes)
        > (_MOST_DIMENSIONS if constant.dtype in ("int32", "int64") else 1)
    ]


def read_blob(read: Callable[[int, int], bytes]) -> Blob:
    """Reads the weights of an OpenVINO delegate, each with its dtype and shape."""
    if (model := read_model(read)) is None:
        return Blob()
    weights = [
        BlobWeight("", one.offset, one.size, one.dtype, one.sizes) for one in _weights(model)
    ]
    return Blob(weights, sum(layer.type == "Result" for layer in model.layers))


def _downstream(layer: Layer, readers: Mapping[int, Layer]) -> Iterator[Layer]:
    """Yields a layer, its reader, and that one's reader, as far as `_REACH`."""
    for _ in range(_REACH):
        yield layer
        if layer.id not in readers:
            return
        layer = readers[layer.id]


def _attributes_behind(nodes: Sequence[Any]) -> Iterator[Any]:
    """Yields the nodes of weights among these nodes and their sources, the nearest first."""
    for _ in range(_REACH):
        yield from (node for node in nodes if node.op == "get_attr")
        nodes = list(dict.fromkeys(source for node in nodes for source in node.all_input_nodes))


def stored_nodes(built: BuiltDelegate) -> dict[int, Any]:
    """Returns the fx node of each weight that can be told, by the weight's offset in the blob.

    A constant that OpenVINO has folded loses its name. It is then the nearest weight that has as
    many elements, among those of the ops that read it.
    """
    if (model := model_in(built.blob)) is None:
        return {}
    nodes = {node.name: node for node in built.graph.graph.nodes}
    readers = {source: layer for layer in reversed(model.layers) for source in layer.inputs}

    def elements(node: Any) -> int:
        return math.prod(getattr(operator.attrgetter(node.target)(built.graph), "shape", ()))

    found = {}
    for weight in _weights(model):
        candidates = (
            attribute
            for layer in _downstream(weight.layer, readers)
            for attribute in _attributes_behind([nodes[n] for n in layer.fx_names if n in nodes])
            if elements(attribute) == math.prod(weight.sizes)
        )
        if (node := next(candidates, None)) is not None:
            found[weight.offset] = node
    return found
