"""XNNPACK, the CPU backend."""

from passlight.backends.base import Backend
from passlight.backends.xnnpack import graph, kernels, refusals, weights

BACKEND = Backend(
    name="xnnpack",
    ids=("XnnpackBackend",),
    wording=refusals.WORDING,
    hints=refusals.HINTS,
    build_option="EXECUTORCH_BUILD_XNNPACK",
    keep_out=refusals.keep_out,
    max_rank=6,
    logged_trait=graph.logged_trait,
    node_builder=graph.NODE_BUILDER,
    dump=graph.DUMP,
    read_blob=weights.read_blob,
    weight_writer=weights.WRITER,
    device_events=kernels.DEVICE_EVENTS,
)
