"""Arm: the TOSA partitioner, and the Ethos-U and VGF partitioners that are built on it.

Arm's checks form a chain: an op must pass one of the positive checks and all of the negative ones.
Each says why it refuses through `WhyNoPartitionReporter`. The last check to say no is usually not
the one that decided, so its messages are taken as they are, with no condition read from the source.
"""

import re

from passlight.backends.base import Backend
from passlight.explain.hints import hint_for_code
from passlight.explain.refusals import KnownMessage, Wording, unsupported

# An op prints as `<EdgeOpOverload: aten.sin.default>: schema = aten::sin(Tensor self) -> Tensor`.
_PRINTED_OP = re.compile(r"<EdgeOpOverload: ([\w.]+)>: schema = .*?\) -> (\([^)]*\)|[\w\[\]]+)")

_WORDING = Wording(
    (
        unsupported(r"^Not included in BaseTOSASupportList|^Op is not supported on U55"),
        unsupported(r"^Target \S+ is not supported"),
        KnownMessage("was not marked as quantized", "not_quantized"),
        KnownMessage(r"node with int64 output|Non-constant int64 input", "int64"),
        KnownMessage(r"Had torch.float64 (input|output)|dtype torch.float64 is not", "double"),
        KnownMessage("only ops which are removed in the TOSA lowering", "no_work", "neighbour"),
    ),
    needs_conditions=False,
    tidy=lambda message: _PRINTED_OP.sub(r"\1", message),
    at_boundary="it converts between float and integers at the edge of a partition, and this "
    "target takes integers only",
)

BACKEND = Backend(
    name="arm",
    ids=("TOSABackend", "EthosUBackend", "VgfBackend"),
    wording=_WORDING,
    hints=(
        hint_for_code(
            "not_quantized",
            "This target takes integers only. Quantize the model with Arm's quantizer, such as "
            "EthosUQuantizer, and see that it annotates this op.",
        ),
        hint_for_code("int64", "Arm has no int64. Give the model int32 inputs and indexes."),
        hint_for_code(
            "double", "Arm has no float64. Convert the model and its inputs with .float()."
        ),
    ),
    pass_adapter="graph_pass",
)
