"""Watches calibration and `quantize_`, which only `numerics` has a use for."""

import weakref
from typing import Any

from passlight.compat.pytorch import leaves_of
from passlight.graphs.tensors import is_tensor
from passlight.probes.compile.compile_steps import QuantizeStep
from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import SessionState, Tracing
from passlight.probes.core.watchers import Patch, Watch

_MOST_INPUTS = 4
"""How many calibration calls of each model have their inputs copied."""


class Calibration(SessionState):
    """Copies of the first inputs that each prepared model was called with."""

    def __init__(self, tracing: Tracing) -> None:
        super().__init__(tracing)
        self.inputs = weakref.WeakKeyDictionary[Any, list[list[Any]]]()


def _watch_graph_call(tracing: Tracing, call: Call) -> Watch:
    """Copies the inputs when the script calibrates a model that has observers in it."""
    module = call.argument(1)
    if tracing.step is None and hasattr(module, "activation_post_process_0"):
        kept = tracing.state(Calibration).inputs.setdefault(module, [])
        if len(kept) < _MOST_INPUTS:
            leaves = leaves_of((call.args[2:], call.kwargs))
            kept.append([leaf.detach().clone() if is_tensor(leaf) else leaf for leaf in leaves])
        yield


def _watch_quantize(tracing: Tracing, call: Call) -> Watch:
    """Records the script's call of torchao's `quantize_`."""
    if tracing.step is None:
        with tracing.running(
            QuantizeStep(call.name, "stage", call, model=call.argument(0, "model"))
        ):
            yield


PATCHES = (
    Patch(
        "calibration",
        "torch.fx.graph_module",
        "_WrappedCall.__call__",
        _watch_graph_call,
        topics=("numerics",),
    ),
    Patch(
        "quantize_",
        "torchao.quantization.quant_api",
        "quantize_",
        _watch_quantize,
        topics=("numerics",),
    ),
)
