"""Finds the `.pte` inside a bundled program (`.bpte`), which wraps it with test inputs."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from passlight.errors import InputError

if TYPE_CHECKING:
    from passlight.readers.pte import Source

_MAGIC = re.compile(rb"BP\d\d")
# Where the root's vtable has its third field, which is the program.
_PROGRAM_ENTRY = 8


@dataclass(frozen=True)
class _Window:
    """A part of a source, which is read only where it is sliced."""

    source: "Source"
    start: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self.size)
        return self.source[self.start + start : self.start + stop]


def is_bundle(head: bytes) -> bool:
    """Whether a file's first 8 bytes are a bundled program's."""
    return _MAGIC.fullmatch(head[4:8]) is not None


def unwrapped(source: "Source", name: str) -> "Source":
    """The program in a bundle, or else `source` itself. Raises InputError, which says `name`."""
    if not is_bundle(source[:8]):
        return source

    def require(holds: bool) -> None:
        if not holds:
            raise InputError(f"{name} is cut or corrupt: the bundle has no whole program")

    def number(at: int, width: int, signed: bool = False) -> int:
        require(0 <= at <= len(source) - width)
        return int.from_bytes(source[at : at + width], "little", signed=signed)

    root = number(0, 4)
    vtable = root - number(root, 4, signed=True)
    require(number(vtable, 2) > _PROGRAM_ENTRY)
    field = root + number(vtable + _PROGRAM_ENTRY, 2)
    vector = field + number(field, 4)
    size = number(vector, 4)
    require(field != root and vector + 4 + size <= len(source))
    return _Window(source, vector + 4, size)
