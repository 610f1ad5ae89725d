"""The memory plan that planning left on a graph's nodes."""

import itertools
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from passlight.compat.executorch import is_view_spec
from passlight.compat.torch_types import Node
from passlight.events import MemoryPlanned, PlannedTensor
from passlight.graphs.ops import is_delegate_call, node_op, target_name
from passlight.graphs.places import line_of
from passlight.graphs.snapshot import attribute_of
from passlight.graphs.tensors import dtype_name

MAX_TENSORS = 32
MAX_SLICES = 400


def _specs(node: Node) -> list[Any]:
    spec = node.meta.get("spec")
    return list(spec) if isinstance(spec, list | tuple) else [spec]


def _is_planned(spec: Any) -> bool:
    # A view's spec forwards to its base's, which is counted already.
    if spec is None or not hasattr(spec, "mem_offset") or is_view_spec(spec):
        return False
    return spec.mem_id is not None and spec.mem_offset is not None and None not in spec.lifetime


def _describe(
    module: Any, buffers: Container[str], node: Node, index: int, spec: Any
) -> PlannedTensor:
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


def memory_plan(
    method: str, module: Any, arenas: Sequence[int], buffers: Container[str] = ()
) -> MemoryPlanned:
    """The peak, the largest tensors live at it, and the bytes live over time.

    `buffers` has the placeholders that are state, and no inputs.
    """
    nodes = list(module.graph.nodes)
    planned: dict[int, tuple[Any, int, Any]] = {}
    # An op shares its spec with an alloc and with getitems, and makes the better owner.
    makers = [n for n in nodes if n.op == "placeholder" or node_op(n) or is_delegate_call(n)]
    for node in [*makers, *nodes]:
        for index, spec in enumerate(_specs(node)):
            if _is_planned(spec):
                planned.setdefault(id(spec), (node, index, spec))

    # Tensors that share storage in place (same arena and offset) count once.
    starts: dict[int, list[Any]] = {}
    for entry in planned.values():
        starts.setdefault(entry[2].lifetime[0], []).append(entry)
    live: list[Any] = []
    totals: list[int] = []
    at_peak: list[Any] = []
    peak = 0
    for step in range(len(nodes)):
        live = [entry for entry in [*live, *starts.get(step, ())] if entry[2].lifetime[1] >= step]
        distinct = {(entry[2].mem_id, entry[2].mem_offset): entry for entry in live}
        totals.append(sum(entry[2].allocated_memory for entry in distinct.values()))
        if totals[-1] > peak:
            peak = totals[-1]
            at_peak = list(distinct.values())

    at_peak.sort(key=lambda entry: -entry[2].allocated_memory)
    slices = min(len(totals), MAX_SLICES)
    edges = [len(totals) * index // slices for index in range(slices + 1)]
    return MemoryPlanned(
        method=method,
        arenas=arenas,
        peak_bytes=peak,
        peak_step=totals.index(peak),
        steps=len(totals),
        live_bytes=[max(totals[start:end]) for start, end in itertools.pairwise(edges)],
        tensors=[_describe(module, buffers, *entry) for entry in at_peak[:MAX_TENSORS]],
    )
