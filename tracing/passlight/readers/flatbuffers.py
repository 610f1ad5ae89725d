"""Reads a flatbuffer by its fields' names, from a declared schema, and only where it is asked to.

Every offset is checked before it is used. Offsets may be shared, so that a small file can claim to
hold a great deal, and each buffer therefore has a budget of items that may be read from it.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_ITEMS = 5_000_000
_SCALARS = {
    "bool": "?",
    "byte": "b",
    "ubyte": "B",
    "short": "h",
    "int": "i",
    "uint": "I",
    "long": "q",
    "ulong": "Q",
    "float": "f",
    "double": "d",
}
_WIDTHS = {name: struct.calcsize(code) for name, code in _SCALARS.items()}


class Corrupt(ValueError):
    """The bytes are not what the schema says. The message says how."""


@dataclass(frozen=True)
class Schema:
    """The part of a `.fbs` file that we read."""

    root: str
    tables: Mapping[str, str]
    """Each table's first fields, in order, as `name:type`. An enum is given as its integer."""
    unions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    slots: dict[str, dict[str, tuple[int, str]]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for table, declared in self.tables.items():
            slot = 0
            fields = self.slots.setdefault(table, {})
            for name, _, kind in (entry.partition(":") for entry in declared.split()):
                # A union takes two slots, of which the first says which member it is.
                slot += kind in self.unions
                fields[name] = slot, kind
                slot += 1


class Flatbuffer:
    """A flatbuffer that lies in `data`, from `start` to `end`."""

    def __init__(self, data: Any, schema: Schema, start: int = 0, end: int | None = None) -> None:
        self.data = data
        self.schema = schema
        self.start = start
        self.end = len(data) if end is None else min(end, len(data))
        self._items_left = min(2 * (self.end - start) + 1024, MAX_ITEMS)

    @property
    def root(self) -> "FlatTable":
        """The outermost table of the flatbuffer."""
        return FlatTable(self, self.schema.root, self.start + self.number("uint", self.start))

    def require(self, at: int, size: int) -> None:
        """Raises Corrupt unless these bytes lie in the buffer."""
        if at < self.start or at + size > self.end:
            raise Corrupt("an offset points outside it")

    def number(self, kind: str, at: int) -> Any:
        """Returns the scalar at this position."""
        self.require(at, _WIDTHS[kind])
        return struct.unpack_from(f"<{_SCALARS[kind]}", self.data, at)[0]

    def spend(self, items: int) -> None:
        """Counts items that are about to be read."""
        self._items_left -= items
        if self._items_left < 0:
            raise Corrupt(f"it lists more items than it can hold, or over {MAX_ITEMS:,}")


@dataclass(frozen=True)
class FlatTable:
    """One table. A field that is absent reads as 0, as empty, or as None."""

    buffer: Flatbuffer
    kind: str
    at: int

    def _position(self, slot: int) -> int:
        """Returns where the table stores a field, or 0 if the field is absent."""
        vtable = self.at - self.buffer.number("int", self.at)
        self.buffer.require(vtable, 2)
        entry = vtable + 4 + 2 * slot
        if entry + 2 > vtable + struct.unpack_from("<H", self.buffer.data, vtable)[0]:
            return 0
        self.buffer.require(entry, 2)
        offset = struct.unpack_from("<H", self.buffer.data, entry)[0]
        return int(offset and self.at + offset)

    def _target(self, slot: int) -> int:
        """Returns where a field's offset points, or 0 if the field is absent."""
        at = self._position(slot)
        return int(at and at + self.buffer.number("uint", at))

    def span(self, name: str) -> tuple[int, int]:
        """Returns where a vector's items begin in the data, and how many there are.

        None are read.
        """
        slot, kind = self.buffer.schema.slots[self.kind][name]
        if not (at := self._target(slot)):
            return 0, 0
        count = self.buffer.number("uint", at)
        self.buffer.require(at + 4, count * (1 if kind == "string" else _WIDTHS.get(kind[1:-1], 4)))
        return at + 4, count

    def _vector(self, name: str, item: str) -> Any:
        start, count = self.span(name)
        self.buffer.spend(count)
        numbers = struct.unpack_from(f"<{count}{_SCALARS.get(item, 'I')}", self.buffer.data, start)
        if item in _SCALARS:
            return numbers
        return [FlatTable(self.buffer, item, start + 4 * i + to) for i, to in enumerate(numbers)]

    def __getitem__(self, name: str) -> Any:
        buffer = self.buffer
        slot, kind = buffer.schema.slots[self.kind][name]
        if kind in _SCALARS:
            at = self._position(slot)
            if at:
                return buffer.number(kind, at)
            return 0
        if kind == "string":
            start, count = self.span(name)
            buffer.spend(count // 8)
            return bytes(buffer.data[start : start + count]).decode(errors="replace")
        if kind.startswith("["):
            return self._vector(name, kind[1:-1])
        if kind in buffer.schema.unions:
            members = buffer.schema.unions[kind]
            at = self._position(slot - 1)
            number = buffer.number("ubyte", at) if at else 0
            kind = members[number - 1] if 0 < number <= len(members) else ""
        at = self._target(slot)
        if at and kind:
            return FlatTable(buffer, kind, at)
        return None
