"""The events that say how close a program's numbers come to PyTorch's, and where they part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from passlight.events.common import NOWHERE, Event, Hint, Place, Reason, Tensors

Source = Literal["input", "state", "quantization", "pass", "delegate", "kernel"]
Subject = Literal["stage", "program", "call", "float", "weights"]
SourceField = Annotated[Source, "One of " + ", ".join(get_args(Source))]
Sqnr = Annotated[float | None, "Signal to noise in dB, within ±200, of the output that is worst"]
MaxError = Annotated[float | None, "The largest difference between finite values"]


@dataclass(frozen=True, kw_only=True)
class NumericsCompared(Event):
    """For each boundary that was compared with the reference, or could not be."""

    NAME = "numerics.compared"
    TOPIC = "numerics"

    source: SourceField
    name: Annotated[str, "The stage, the `.pte`, or the script's call that was compared"]
    subject: Annotated[
        Subject | None,
        "What was compared: a `stage`'s graph, the `program` on export's examples, a `call` of the "
        "script's, the quantized model with the `float` one, or quantized `weights` alone",
    ] = None
    verdict: Annotated[Literal["same", "differs", "skipped"], "`same`, `differs` or `skipped`"]
    inputs: Annotated[str | None, "Which inputs were used, or their shapes"] = None
    sqnr_db: Sqnr = None
    max_error: MaxError = None
    non_finite: Annotated[int | None, "NaNs and infinities that only one side has"] = None
    reason: Annotated[str | None, "Why, with the deciding values"] = None
    hint: Hint = None


@dataclass(frozen=True, kw_only=True)
class Mismatch(Event):
    """Once for each root cause of wrong numbers, never for what follows from it."""

    NAME = "mismatch"
    TOPIC = "numerics"
    LEVEL = "error"

    source: SourceField
    reason: Reason
    effect: Annotated[str | None, "What it does to the output, in words"] = None
    hint: Hint = None
    sqnr_db: Sqnr = None
    max_error: MaxError = None
    tensors: Tensors = None
    place: Place = NOWHERE


@dataclass(frozen=True, kw_only=True)
class QuantizationSite(Event):
    """For each quantized tensor that is worth a row."""

    NAME = "quantization.site"
    TOPIC = "numerics"

    name: Annotated[str, "Which tensor it is, such as `the output of add`"]
    scale: Annotated[float | None, "One step of the integers; the largest, if by channel"] = None
    range: Annotated[Sequence[float] | None, "The least and greatest value that set it"] = None
    sqnr_db: Annotated[float | None, "Signal to noise in dB of the tensor itself"] = None
    output_sqnr_db: Annotated[float | None, "The model's, with only this one quantized"] = None
    in_float_sqnr_db: Annotated[
        float | None, "The model's, with the ops at this site and at all worse ones left in float"
    ] = None
    nodes: Annotated[Sequence[str] | None, "The nodes to leave out of the quantizer for that"] = (
        None
    )
    reason: Annotated[str | None, "Why, with the deciding values"] = None
    place: Place = NOWHERE
