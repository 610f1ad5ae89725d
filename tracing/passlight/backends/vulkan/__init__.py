"""Vulkan, the GPU backend."""

from passlight.backends.base import Backend, Target
from passlight.backends.vulkan import (
    querypool,
    shaders,
    vkgraph,
    vkgraph_weights,
    vulkan_messages,
    vulkan_wording,
)
from passlight.backends.vulkan.vulkan_float16 import HALF_PRECISION

BACKEND = Backend(
    name="vulkan",
    ids=(shaders.BACKEND_ID,),
    kernel_noun="shader",
    wording=vulkan_wording.WORDING,
    advice={None: [vulkan_wording.BATCH_OF_ONE]},
    build_flags="-DEXECUTORCH_BUILD_VULKAN=ON",
    android_package="org.pytorch:executorch-android-vulkan",
    keep_out=lambda op: f"VulkanPartitioner(operator_blocklist=[exir_ops.edge.{op}])",
    component=vulkan_messages.COMPONENT,
    half_precision=HALF_PRECISION,
    reason_log=vulkan_wording.REASON_LOG,
    inline_passes=(
        Target("executorch.backends.vulkan._passes.insert_prepack_nodes", "insert_prepack_nodes"),
    ),
    node_builder=vkgraph.NODE_BUILDER,
    dump=vkgraph.DUMP,
    read_blob=vkgraph_weights.read_blob,
    weight_writer=vkgraph_weights.WRITER,
    device_events=shaders.DEVICE_EVENTS,
    logs=(querypool.LOG_FORMAT,),
)
