"""A layer or an example that eager quantization has packed, which export cannot take."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from passlight import text
from passlight.explain.script_lines import examples_line, module_line
from passlight.findings import Advice, Finding, Rule, where
from passlight.graphs.tensors import dtype_name, is_tensor
from passlight.recorder.open_spans import message_of
from passlight.rules.checks import Check, Failed

_ABOUT_PACKING = re.compile(r"quantized|PackedParams|qu?int8", re.I)
_EAGER_QUANTIZED = re.compile(r"torch\.ao\.nn\.(intrinsic\.)?quantized\.(?!reference)")


def _packed_layers(model: Any) -> Finding | None:
    packed: list[str] = []
    for path, module in model.named_modules():
        is_inner = any(path.startswith(f"{outer}.") for outer in packed)
        if _EAGER_QUANTIZED.match(type(module).__module__) and not is_inner:
            packed.append(path or "the model")
    if not packed:
        return None
    reason = f"eager quantization has packed {text.some(packed, 3)}"
    return Finding(EAGER_QUANTIZED, reason, made_at=module_line())


def _packed_example(examples: Sequence[Any]) -> Finding | None:
    """Names the first example input that eager quantization has made."""
    for position, example in enumerate(examples):
        if is_tensor(example) and example.is_quantized:
            reason = (
                f"example input {position} is a quantized tensor, of {dtype_name(example.dtype)}"
            )
            return Finding(
                EAGER_QUANTIZED, reason, values={"packed": "example"}, made_at=examples_line()
            )
    return None


class PackedTensors(Check):
    """Looks through the model only once export has failed with a word of quantization."""

    def cause_of(self, failed: Failed) -> Finding | None:
        if not failed.exporting or not _ABOUT_PACKING.search(message_of(failed.error)):
            return None
        model, examples = failed.exporting
        return _packed_layers(model) or _packed_example(examples)


EAGER_QUANTIZED = Rule(
    "eager_quantized",
    "A layer or an example was packed by eager quantization.",
    [
        Advice(
            "quantized_example",
            "Export with a float example. A model from convert_pt2e quantizes its inputs itself.",
            where("packed", "example"),
        ),
        Advice(
            "eager_quantized",
            "Export the float model, and quantize that with prepare_pt2e and convert_pt2e. Then "
            "lower it with the partitioner of the quantizer's backend.",
        ),
    ],
    [PackedTensors],
)
