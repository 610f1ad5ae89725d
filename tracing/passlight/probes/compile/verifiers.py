"""Watches the graph verifiers.

A verifier runs a thousand times for a model, so its call only becomes a step if it raises.
"""

import sys

from passlight.compat.executorch import verifier_error_will_be_caught
from passlight.graphs.snapshot import Snapshot
from passlight.probes.compile.compile_steps import VerifierStep
from passlight.probes.core.calls import Call
from passlight.probes.core.tracing import Tracing
from passlight.probes.core.watchers import Patch, Watch


def _raises_to_the_script() -> bool:
    """Returns whether a verifier's error will reach a script that uses ExecuTorch."""
    return "executorch.exir" in sys.modules and not verifier_error_will_be_caught()


def _watch_verifier(tracing: Tracing, call: Call) -> Watch:
    """Runs an empty step after a verifier has raised, so that its failure is recorded."""
    yield
    if call.error is not None and (tracing.step or _raises_to_the_script()):
        name = type(call.args[0]).__name__.lstrip("_")
        step = VerifierStep(name, "stage", call, python_name=name)
        step.graph = Snapshot(call.argument(1))
        with tracing.running(step, recorded=False):
            pass


PATCHES = (
    Patch("verifiers", "torch._export.verifier", "Verifier._check_graph_module", _watch_verifier),
)
