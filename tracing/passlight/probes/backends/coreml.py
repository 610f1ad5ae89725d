"""Core ML: its wording of refusals, which it logs once each and without the node."""

from passlight.explain.fallbacks import Wording
from passlight.probes.compile.partitioning import CHECK, WORDINGS, note_reason
from passlight.probes.core.patching import Call, Patch, Watch
from passlight.probes.core.steps import Tracing

WORDINGS["CoreMLBackend"] = Wording(
    causes=(
        ("skip_ops_for_coreml_delegation", "excluded"),
        (r"^(?!.* with ).*not supported by CoreML", "unsupported_op"),
    )
)


def _watch_log(tracing: Tracing, call: Call) -> Watch:
    message = str(call.argument(1)).removeprefix("Skipping op for CoreML delegation because ")
    note_reason(tracing, None, message.partition("  Overriding")[0])
    yield


PATCHES = (
    Patch(
        "coreml.reasons",
        "executorch.backends.apple.coreml.partition.coreml_partitioner",
        "_OperatorsSupportedForCoreMLBackend.log_once",
        _watch_log,
        topics=CHECK,
    ),
)
