"""Times the kernels of an OpenVINO delegate, by running its blob again with counters on."""

import importlib
import io
import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from passlight.backends.openvino.layers import fx_name
from passlight.profiling.device_events import DeviceEvents, Kernel, Replay
from passlight.store.sourcemap import DelegateNode

_WARM_UP_CALLS = 2


def _import_openvino() -> Any:
    """Imports OpenVINO without its package for telemetry, which reports each import to Intel."""
    modules: Any = sys.modules
    modules.setdefault("openvino_telemetry", None)
    return importlib.import_module("openvino")


def _fx_names(compiled: Any) -> Mapping[str, list[str]]:
    """Lists, for each kernel, the names of the fx nodes that it does the work of.

    A change of layout comes from no node, and is put down to the kernel that it prepares for, or
    else to the one whose result it changes.
    """

    def own_names(op: Any) -> list[str]:
        fused = op.get_rt_info()["originalLayersNames"].astype(str).split(",")
        return [fx_name(name) for name in (op.get_friendly_name(), *fused)]

    names = {}
    for op in compiled.get_runtime_model().get_ordered_ops():
        readers = [port.get_node() for out in op.outputs() for port in out.get_target_inputs()]
        sources = [value.get_node() for value in op.input_values()]
        near = (op, *readers, *sources)
        names[op.get_friendly_name()] = [name for each in near for name in own_names(each)]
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
    fx_names = _fx_names(compiled)
    return [
        (Kernel(kind, traits=fx_names.get(name, ())), round(statistics.median(seconds) * 1e9))
        for (name, kind), seconds in times.items()
    ]


def _match(nodes: Sequence[DelegateNode], kernels: Sequence[Kernel]) -> list[DelegateNode | None]:
    """Gives each kernel the first node that it names."""
    by_name = {node.name: node for node in nodes}
    return [next(filter(None, map(by_name.get, kernel.traits)), None) for kernel in kernels]


DEVICE_EVENTS = DeviceEvents(_match, "name", replay=_replay)
