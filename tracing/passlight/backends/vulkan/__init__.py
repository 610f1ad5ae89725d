"""Vulkan, the GPU backend."""

from passlight.backends.base import Backend, Target
from passlight.backends.vulkan import graph, querypool, refusals, shaders, weights

BACKEND = Backend(
    name="vulkan",
    ids=(shaders.BACKEND_ID,),
    wording=refusals.WORDING,
    hints=refusals.HINTS,
    build_option="EXECUTORCH_BUILD_VULKAN",
    keep_out=lambda op: f"VulkanPartitioner(operator_blocklist=[exir_ops.edge.{op}])",
    reason_log=refusals.REASON_LOG,
    inline_passes=(
        Target("executorch.backends.vulkan._passes.insert_prepack_nodes", "insert_prepack_nodes"),
    ),
    node_builder=graph.NODE_BUILDER,
    dump=graph.DUMP,
    read_blob=weights.read_blob,
    weight_writer=weights.WRITER,
    device_events=shaders.DEVICE_EVENTS,
    logs=(querypool.LOG_FORMAT,),
)
