"""Declares how Vulkan words its refusals, and the hints for them."""

from passlight.backends.base import ReasonLog, Target
from passlight.explain.hints import Hint
from passlight.explain.reason_codes import ReasonCode
from passlight.explain.refusals import KnownMessage, Wording, unsupported

REASON_LOG = ReasonLog(
    Target(
        "executorch.backends.vulkan.partitioner.vulkan_partitioner",
        "VulkanSupportedOperators.log_skip",
    ),
)

WORDING = Wording(
    (
        unsupported("no operator implementation|Op is compatible"),
        KnownMessage("allowlist", ReasonCode.ALLOWLIST, "excluded"),
        KnownMessage("blocklist", ReasonCode.BLOCKLIST, "excluded"),
        KnownMessage(
            "contains bool tensor|no dynamic shape support", ReasonCode.OPTIONS, "excluded"
        ),
        KnownMessage(
            "of non compatible linear node|has an unsupported consumer",
            ReasonCode.NEIGHBOUR,
            "neighbour",
        ),
    )
)

HINTS = (
    Hint(
        "conv_batch",
        "Export with a batch size of 1.",
        when=lambda problem: "batches" in problem.values,
    ),
)
