"""Reads the memory plan that planning left on a graph's nodes."""

import itertools
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from passlight.compat.executorch import is_view_spec
from passlight.compat.torch_types import ExportedProgram, GraphModule, Node, TensorSpec
from passlight.events import MemoryPlanned, PlannedTensor
from passlight.graphs.dynamic_sizes import SYMBOL, SizeNames, dynamic_sizes
from passlight.graphs.ops import is_delegate_call, node_op, target_name
from passlight.graphs.places import line_of
from passlight.graphs.snapshot import attribute_of
from passlight.graphs.tensors import dtype_name, type_text

MAX_TENSORS = 32


"""The most tensors that a record lists as live at the peak."""
MAX_SLICES = 400
"""The most points that a record has for the live bytes over time."""


class _Planned(NamedTuple):
    """A planned tensor, with the node that makes it and its position among that node's outputs."""

    node: Node
    output: int
    spec: TensorSpec


def _specs(node: Node) -> list[Any]:
    spec = node.meta.get("spec")
    if isinstance(spec, list | tuple):
        return list(spec)
    return [spec]


def _is_planned(spec: Any) -> bool:
    # A view's spec forwards to its base's, which is counted already.
    if spec is None or not hasattr(spec, "mem_offset") or is_view_spec(spec):
        return False
    return spec.mem_id is not None and spec.mem_offset is not None and None not in spec.lifetime


def _describe(
    module: GraphModule, buffers: Container[str], node: Node, index: int, spec: TensorSpec
) -> PlannedTensor:
    """Describes a planned tensor, at the place of the op that makes it, even in a delegate."""
    maker = node
    if is_delegate_call(node):
        inner = attribute_of(module, node.args[0]).original_module.graph
        outputs = inner.output_node().args[0]
        maker = outputs[index] if len(outputs) == len(_specs(node)) else node
    if maker.op == "call_function" and target_name(maker.target) == "getitem":
        maker = maker.args[0]
    op = node_op(maker) or ("input" if maker.op == "placeholder" else "delegate")
    if maker.op == "placeholder" and maker.target in buffers:
        op = "state"
    return PlannedTensor(
        place=replace(line_of(maker), op=op, node=node.name),
        nbytes=spec.allocated_memory,
        sizes=[int(size) for size in spec.shape],
        dtype=dtype_name(spec.dtype),
        arena=spec.mem_id,
        offset=spec.mem_offset,
        first_step=spec.lifetime[0],
        last_step=spec.lifetime[1],
    )


def _planned_tensors(nodes: Sequence[Node]) -> list[_Planned]:
    """Lists each planned tensor once."""
    planned: dict[int, _Planned] = {}
    # An op shares its spec with an alloc and with getitems, and makes the better owner.
    makers = [n for n in nodes if n.op == "placeholder" or node_op(n) or is_delegate_call(n)]
    for node in [*makers, *nodes]:
        for index, spec in enumerate(_specs(node)):
            if _is_planned(spec):
                planned.setdefault(id(spec), _Planned(node, index, spec))
    return list(planned.values())


def _live_bytes(tensors: Sequence[_Planned], steps: int) -> tuple[list[int], list[_Planned]]:
    """Returns the bytes that are live at each step, and the tensors that are live at the peak."""
    starts: dict[int, list[_Planned]] = {}
    for tensor in tensors:
        starts.setdefault(tensor.spec.lifetime[0], []).append(tensor)
    live: list[_Planned] = []
    totals: list[int] = []
    at_peak: list[_Planned] = []
    peak = 0
    for step in range(steps):
        begun = [*live, *starts.get(step, ())]
        live = [tensor for tensor in begun if tensor.spec.lifetime[1] >= step]
        # Tensors that share storage in place (same arena and offset) count once.
        distinct = {(tensor.spec.mem_id, tensor.spec.mem_offset): tensor for tensor in live}
        totals.append(sum(tensor.spec.allocated_memory for tensor in distinct.values()))
        if totals[-1] > peak:
            peak = totals[-1]
            at_peak = list(distinct.values())
    return totals, at_peak


def memory_plan(
    method: str, module: GraphModule, arenas: Sequence[int], buffers: Container[str] = ()
) -> MemoryPlanned:
    """Records a method's peak, the largest tensors live at it, and the bytes live over time.

    `buffers` names the placeholders that are state, as opposed to inputs.
    """
    nodes = list(module.graph.nodes)
    totals, at_peak = _live_bytes(_planned_tensors(nodes), len(nodes))
    peak = max(totals, default=0)
    at_peak.sort(key=lambda tensor: -tensor.spec.allocated_memory)
    slices = min(len(totals), MAX_SLICES)
    edges = [len(totals) * index // slices for index in range(slices + 1)]
    return MemoryPlanned(
        method=method,
        arenas=arenas,
        peak_bytes=peak,
        peak_step=totals.index(peak),
        steps=len(totals),
        live_bytes=[max(totals[start:end]) for start, end in itertools.pairwise(edges)],
        tensors=[_describe(module, buffers, *tensor) for tensor in at_peak[:MAX_TENSORS]],
    )


def bounds_behind(
    program: ExportedProgram, tensor: PlannedTensor, names: SizeNames
) -> dict[str, int]:
    """Returns the upper bound of each dynamic size that a planned tensor's shape depends on."""
    node = next(node for node in program.graph.nodes if node.name == tensor.place.node)
    symbols = SYMBOL.findall(type_text(node.meta.get("val")))
    behind = {names.get(symbol, symbol) for symbol in symbols}
    sizes = dynamic_sizes(program, names) if behind else []
    return {size.name: size.high for size in sizes if size.name in behind and size.high}


def bounds_text(bounds: Mapping[str, int]) -> str:
    """Writes upper bounds, such as `height may be 4,096 and width may be 4,096`."""
    return " and ".join(f"{name} may be {high:,}" for name, high in sorted(bounds.items()))
