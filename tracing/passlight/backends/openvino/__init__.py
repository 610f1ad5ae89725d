"""OpenVINO, Intel's backend. Its runtime logs no events, so its kernels are timed by a replay."""

from passlight.backends.base import Backend
from passlight.backends.openvino import blob_replay, openvino_advice, ovgraph, ovgraph_weights
from passlight.fallbacks.refusals import Wording
from passlight.rules.fallbacks import UNSUPPORTED_OP

BACKEND = Backend(
    name="openvino",
    ids=("OpenvinoBackend",),
    wording=Wording(title="OpenVINO"),
    advice={UNSUPPORTED_OP: openvino_advice.HINTS},
    rewrites=(openvino_advice.WITH_OTHER_OPS,),
    build_flags="-DEXECUTORCH_BUILD_OPENVINO=ON",
    imports_offline=False,
    node_builder=ovgraph.NODE_BUILDER,
    dump=ovgraph.DUMP,
    read_blob=ovgraph_weights.read_blob,
    stored_nodes=ovgraph_weights.stored_nodes,
    device_events=blob_replay.DEVICE_EVENTS,
)
