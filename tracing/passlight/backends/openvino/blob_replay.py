"""Times the kernels of an OpenVINO delegate, by running its blob again with counters on."""

import importlib
import io
import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from passlight.backends.openvino.layers import NO_WORK, Model, fx_name, model_in
from passlight.backends.openvino.ovgraph import main_node
from passlight.profiling.device_events import DeviceEvents, Kernel, Replay
from passlight.store.sourcemap import DelegateNode

_WARM_UP_CALLS = 2


def _import_openvino() -> Any:
    """Imports OpenVINO without its package for telemetry, which reports each import to Intel."""
    modules: Any = sys.modules
    modules.setdefault("openvino_telemetry", None)
    return importlib.import_module("openvino")


def _fx_names(compiled: Any, model: Model | None) -> Mapping[str, list[str]]:
    """Lists, for each kernel, the names of the fx nodes that it does the work of.

    A change of layout comes from no layer, and is put down to the kernel that it prepares for, or
    else to the one whose result it changes.
    """
    working = (layer for layer in (model.layers if model else ()) if layer.type not in NO_WORK)
    of_layer = {layer.name: layer.fx_names for layer in working}

    def own_names(op: Any) -> list[str]:
        layers = op.get_rt_info()["originalLayersNames"].astype(str).split(",")
        if model is None:
            return list(filter(None, map(fx_name, layers)))
        return [name for layer in layers for name in of_layer.get(layer, ())]

    names = {}
    for op in compiled.get_runtime_model().get_ordered_ops():
        readers = [port.get_node() for out in op.outputs() for port in out.get_target_inputs()]
        sources = [value.get_node() for value in op.input_values()]
        nearest = filter(None, map(own_names, (op, *readers, *sources)))
        names[op.get_friendly_name()] = next(nearest, [])
    return names


def _replay(given: Replay) -> list[tuple[Kernel, int]]:
    """Returns each kernel that runs, with its median time in nanoseconds."""
    device = given.specs.get("device", b"CPU").decode()
    core = _import_openvino().Core()
    compiled = core.import_model(io.BytesIO(given.blob), device, {"PERF_COUNT": "YES"})
    times = defaultdict(list)
    for _ in range(given.calls):
        # A request's counters are means over its calls, which one slow call would spoil.
        request = compiled.create_infer_request()
        for _ in range(_WARM_UP_CALLS):
            request.infer(list(given.inputs))
        for row in request.profiling_info:
            if row.status.name == "EXECUTED":
                times[row.node_name, row.node_type].append(row.real_time.total_seconds())
    fx_names = _fx_names(compiled, model_in(given.blob))
    return [
        (Kernel(kind, traits=fx_names.get(name, ())), round(statistics.median(seconds) * 1e9))
        for (name, kind), seconds in times.items()
    ]


def _match(nodes: Sequence[DelegateNode], kernels: Sequence[Kernel]) -> list[DelegateNode | None]:
    """Gives each kernel the main one of the nodes that it names."""
    by_name = {node.name: node for node in nodes}
    return [main_node(kernel.traits, by_name) for kernel in kernels]


DEVICE_EVENTS = DeviceEvents(_match, "name", replay=_replay)
