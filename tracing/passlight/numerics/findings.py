"""The findings that a search sends to the script's process, and how they describe an op."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from passlight import text
from passlight.compat.pytorch import schema_of
from passlight.events import Mismatch, NumericsCompared, Place, QuantizationSite, RunWarning
from passlight.events.accuracy import Source, Subject
from passlight.experiments.worker import Raised
from passlight.graphs.ops import op_name, target_name
from passlight.graphs.places import node_place
from passlight.graphs.snapshot import Row, argument_text
from passlight.graphs.tensors import is_tensor, tensors_in, typed_layout
from passlight.numerics.gaps import Gap
from passlight.numerics.runnables import flat


@dataclass(frozen=True)
class Progress:
    """Announces a comparison or a search that is about to begin.

    If the time runs out, the last one that was announced is recorded as `skipped`.
    """

    method: str | None
    source: Source
    name: str
    subject: Subject | None = None

    def skipped(self, reason: str) -> NumericsCompared:
        """The record that says why this work could not be done."""
        return NumericsCompared(**vars(self), verdict="skipped", reason=reason)

    def compared(self, gap: Gap, differs: bool, inputs: str) -> NumericsCompared:
        """The record of this comparison's result."""
        return NumericsCompared(
            **vars(self),
            verdict="differs" if differs else "same",
            inputs=inputs,
            sqnr_db=gap.sqnr_db,
            max_error=gap.max_error,
            non_finite=gap.non_finite,
            reason=gap.words() if differs else None,
        )


@dataclass(frozen=True)
class OwnFault:
    """An exception in passlight's own code, after which a search went on with other work."""

    work: Progress
    message: str
    traceback: str

    @classmethod
    def of(cls, work: Progress, error: Exception) -> "OwnFault":
        """The finding for an exception that has just been caught."""
        message = f"{type(error).__name__}: {error}"
        return cls(work, message, "".join(traceback.format_exception(error)))

    def error(self) -> Exception:
        """The exception to raise in the script's process under PASSLIGHT_STRICT."""
        error = Raised(self.message)
        error.add_note(self.traceback)
        return error


Finding = Progress | OwnFault | NumericsCompared | Mismatch | QuantizationSite | RunWarning


def with_effect(mismatch: Mismatch, gap: Gap) -> Mismatch:
    """The mismatch, with what it does to the model's output."""
    return replace(mismatch, effect=gap.words(), sqnr_db=gap.sqnr_db, max_error=gap.max_error)


def short_name(row: Row) -> str:
    """The op's name without namespace and overload: `hardtanh`, for `aten.hardtanh.default`."""
    name = target_name(row.target)
    return name.split(".")[1] if "." in name else name


def place_of(row: Row) -> Place:
    """The node's place, with the op that it had when the snapshot was taken."""
    return replace(node_place(row.node), op=op_name(row.target))


def call_text(row: Row) -> str:
    """The op with the arguments that are neither tensors nor their defaults."""
    parameters = getattr(schema_of(row.target), "arguments", ())
    given = (
        dict(zip((parameter.name for parameter in parameters), row.args, strict=False)) | row.kwargs
    )
    shown = []
    for parameter in parameters:
        value = given.get(parameter.name)
        has_nodes = any(type(item).__name__ == "Node" for item in flat(value))
        if value is not None and not has_nodes and value != parameter.default_value:
            shown.append(f"{parameter.name}={argument_text(value, str)}")
    return f"{short_name(row)}({', '.join(shown)})" if shown else short_name(row)


def on_inputs(values: Sequence[Any]) -> str:
    """Describes an op's tensor inputs, such as ` on float32[1, 3, 6, 5] channels_last`."""
    types = [typed_layout(value) for value in flat(values) if is_tensor(value)]
    return f" on {text.some(types, 3)}" if types else ""


def about(row: Row, args: Sequence[Any], source: Source, reason: str) -> Mismatch:
    """A mismatch at this node, whose positional arguments had these values."""
    tensors = tensors_in(flat(args))[:8]
    return Mismatch(source=source, reason=reason, tensors=tensors, place=place_of(row))
