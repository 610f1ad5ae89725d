"""Vulkan: its wording of refusals, and its VkGraph."""

import enum
from typing import Any

from passlight.explain.fallbacks import Wording
from passlight.graphs.tensors import plain_size
from passlight.graphs.vulkan import vulkan_tensor_info
from passlight.probes.compile.delegates import Delegate
from passlight.probes.compile.dumps import json_data
from passlight.probes.compile.partitioning import CHECK, WORDINGS, watch_reason
from passlight.probes.compile.passes import inline_pass
from passlight.probes.core.patching import Call, Patch, Watch
from passlight.probes.core.steps import Tracing
from passlight.store.sourcemap import DelegateNode

_PACKAGE = "executorch.backends.vulkan"

WORDINGS["VulkanBackend"] = Wording(
    causes=(
        ("no operator implementation|Op is compatible", "unsupported_op"),
        ("allowlist|blocklist|contains bool tensor|no dynamic shape support", "excluded"),
        ("of non compatible linear node|has an unsupported consumer", "neighbour"),
    )
)


def _watch_operator(tracing: Tracing, call: Call) -> Watch:
    delegate, builder = tracing.find(Delegate), call.args[0]
    yield
    if delegate is not None and call.error is None:
        added = builder.chain[-1]
        traits = [f"id:{added.node_id}", f"output:{added.args[-1]}"]
        delegate.nodes.append(DelegateNode(added.name, delegate.describe(call.argument(1)), traits))


def _plain(value: Any) -> Any:
    return json_data(value, lambda each: each.name if isinstance(each, enum.Enum) else each)


def _value(value: Any) -> dict[str, Any]:
    described = {"value_type": type(value).__name__, "value": _plain(value)}
    if described["value_type"] != "VkTensor":
        return described
    try:
        sizes = map(plain_size, value.dims)
        layout = vars(vulkan_tensor_info(sizes, value.storage_type, value.memory_layout))
    except ValueError as error:
        layout = {"derived": False, "error": str(error)}
    return described | {"tensor": layout}


def _watch_serialize(tracing: Tracing, call: Call) -> Watch:
    delegate, graph = tracing.find(Delegate), call.argument(0)
    yield
    if delegate is not None and delegate.dumping and call.error is None:
        delegate.format = "vkgraph"
        delegate.graph = _plain(graph) | {"values": [_value(each.value) for each in graph.values]}
        for operator, node in zip(delegate.graph["chain"], delegate.nodes, strict=False):
            operator["source"] = node.fields


PATCHES = (
    Patch(
        "vulkan.reasons",
        f"{_PACKAGE}.partitioner.vulkan_partitioner",
        "VulkanSupportedOperators.log_skip",
        watch_reason,
        topics=CHECK,
    ),
    Patch(
        "vulkan",
        f"{_PACKAGE}.serialization.vulkan_graph_builder",
        "VkGraphBuilder.process_call_function_node",
        _watch_operator,
    ),
    Patch(
        "vulkan",
        f"{_PACKAGE}.serialization.vulkan_graph_serialize",
        "serialize_vulkan_graph",
        _watch_serialize,
    ),
    inline_pass(f"{_PACKAGE}._passes.insert_prepack_nodes", "insert_prepack_nodes"),
)
