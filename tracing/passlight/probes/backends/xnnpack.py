"""XNNPACK: its wording of refusals, and its XNNGraph."""

import dataclasses
import sys
from typing import Any

from passlight.explain.fallbacks import Wording
from passlight.probes.compile.delegates import Delegate
from passlight.probes.compile.dumps import json_data
from passlight.probes.compile.partitioning import WORDINGS
from passlight.probes.core.patching import Call, Patch, Watch, watched
from passlight.probes.core.steps import Tracing
from passlight.store.sourcemap import DelegateNode

_PACKAGE = "executorch.backends.xnnpack"


def _has_config(name: str) -> bool:
    configs = sys.modules[f"{_PACKAGE}.partition.config"].ALL_PARTITIONER_CONFIGS
    return any(config.target_name == name for config in configs)


WORDINGS["XnnpackBackend"] = Wording(
    causes=(("not enabled precision types", "excluded"),), has_config=_has_config
)


def _inner_node(xnode: Any, fields: dict[str, Any]) -> DelegateNode:
    operator = xnode.xnode_union
    kernel = getattr(operator, "kernel_height", 0), getattr(operator, "kernel_width", 0)
    traits = ["clamped"] * bool(xnode.output_min_max) + ["pointwise"] * (kernel == (1, 1))
    return DelegateNode(type(operator).__name__.removeprefix("XNN"), fields, traits)


def _watch_define_node(tracing: Tracing, call: Call) -> Watch:
    delegate, node, graph = tracing.find(Delegate), call.args[0], call.args[1]
    yield
    if delegate is not None and (added := graph.xnodes[len(delegate.nodes) :]):
        delegate.nodes += [_inner_node(xnode, delegate.describe(node)) for xnode in added]


_DEFINE_NODE = Patch("xnnpack", "", "", _watch_define_node)


def _watch_visitors(tracing: Tracing, call: Call) -> Watch:
    # The visitors are made afresh for each delegate, so there is nothing to restore.
    yield
    for visitor in (call.result or {}).values():
        visitor.define_node = watched(_DEFINE_NODE, visitor.define_node, "define_node")


def _as_flatc_prints(value: Any) -> Any:
    """A union's member has its type beside it."""
    if not dataclasses.is_dataclass(value):
        return f"<{len(value)} bytes>" if isinstance(value, bytes | bytearray) else value
    fields = {}
    for name, member in vars(value).items():
        if name.endswith("_union") or name == "quant_params":
            fields[f"{name}_type"] = type(member).__name__
        fields[name] = member
    return fields


def _watch_serialize(tracing: Tracing, call: Call) -> Watch:
    delegate = tracing.find(Delegate)
    if delegate is not None and delegate.dumping:
        delegate.format, delegate.graph = "xnngraph", json_data(call.argument(0), _as_flatc_prints)
        for xnode, node in zip(delegate.graph["xnodes"], delegate.nodes, strict=False):
            xnode["source"] = node.fields
    yield


PATCHES = (
    Patch("xnnpack", f"{_PACKAGE}.operators.node_visitor", "get_node_visitors", _watch_visitors),
    Patch(
        "xnnpack",
        f"{_PACKAGE}.serialization.xnnpack_graph_serialize",
        "serialize_xnnpack_binary",
        _watch_serialize,
    ),
)
