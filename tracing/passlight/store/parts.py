"""One part of a program's file: a row of `passlight size`, which the source map keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from passlight.events.common import NOWHERE, Place

Kind = Literal["weight", "state", "delegate", "instructions", "tests", "padding"]
ABSENT_FILE = "not found"
"""The `file` of a weight whose `.ptd` file is not at hand. Its size is what the program says."""


@dataclass(frozen=True, kw_only=True)
class FilePart:
    """One part of a program's file, such as a weight. A file's parts add up to its size."""

    kind: Annotated[Kind, "What it is"]
    bytes: Annotated[int, "Its size"]
    key: Annotated[str | None, "How the program refers to it, such as `constant 3` or a hash"] = (
        None
    )
    name: Annotated[str | None, "A weight's path in the model, or which delegate it is"] = None
    name_from: Annotated[
        str | None, "`module` if the name is derived from the op that reads it"
    ] = None
    dtype: Annotated[str | None, "A weight's dtype, as it is stored"] = None
    sizes: Annotated[Sequence[int] | None, "Its shape"] = None
    method: Annotated[str | None, "The first method that uses it"] = None
    backend: Annotated[str | None, "The backend whose it is; absent for portable kernels"] = None
    delegate_index: Annotated[int | None, "That delegate's index in the method"] = None
    duplicate_of: Annotated[str | None, "The earlier weight that holds the same values"] = None
    file: Annotated[str | None, "The `.ptd` file that holds it, if the program does not"] = None
    place: Place = NOWHERE

    @property
    def label(self) -> str:
        """The part's name in the model, or else its key in the file."""
        return self.name or (self.key or self.kind)[:20]


def state_key(method: str, planned_at: tuple[int, int]) -> str:
    """Returns the key of a buffer that a method changes, from its place in the memory plan."""
    return f"{method} arena {planned_at[0]} offset {planned_at[1]}"


def blob_key(method: str, delegate_index: int, offset: int) -> str:
    """Returns the key of a weight that lies in a delegate's own blob."""
    return f"{method} delegate {delegate_index} offset {offset}"


@dataclass(frozen=True, kw_only=True)
class WeightName:
    """What the model calls a stored tensor, and the op that reads it."""

    name: Annotated[str | None, "Its path in the model"] = None
    name_from: Annotated[str | None, "`module` if that is derived"] = None
    place: Place = NOWHERE
