"""Reads the profile events of an ETDump with numpy, many events at a time.

An ETDump is a flatbuffer with a table for each event. Following their offsets one by one is what
makes other readers slow. Here each hop is a single gather over all the tables, and every offset is
checked against the file's length before it is used.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from passlight.errors import InputError
from passlight.readers import wraps

MAGIC = b"ED00"
Ints = NDArray[np.int64]

_CHUNK = 1 << 16
"""The events that are read in one step, which bounds the memory used."""
_MIX = np.uint64(0x9E3779B97F4A7C15)
"""The multiplier of the hash by which equal names are found."""
_SHORT_NAME = 128
"""Names of up to this many bytes are hashed together. Longer names are decoded one by one."""
_MAX_DISTINCT_NAMES = 1_000_000
# Slots of the ProfileEvent table.
_NAME = 0
_INSTRUCTION = 2
_DELEGATE_NUMBER = 3
_DELEGATE_NAME = 4
_START = 6
_END = 7


@dataclass(frozen=True)
class Events:
    """The profile events of an ETDump, with one array for each field.

    A block is ETDump's record of one execution. Block `b` holds the events from `bounds[b]` up to
    `bounds[b + 1]`.
    """

    names: list[str]
    bounds: Ints
    name: NDArray[np.int32]
    """Indexes `names`. A delegate's event goes by its debug id."""
    instruction: NDArray[np.int32]
    from_delegate: NDArray[np.bool_]
    start: Ints
    end: Ints
    start_at: NDArray[np.uint32]
    """Where in the file each time is stored; 0 where the time is 0 and was left out."""
    end_at: NDArray[np.uint32]
    has_wrapped: bool = False
    """Whether a 32-bit counter wrapped. If so, the times have been put on an unbroken clock."""


class _Corrupt(Exception):
    """The ETDump is damaged. The message says how."""


def is_etdump(head: bytes) -> bool:
    """Says whether a file's first 12 bytes are an ETDump's, with or without a size in front."""
    return MAGIC in (head[4:8], head[8:12])


def numbers_in(data: Any, dtype: str) -> NDArray[Any]:
    """Views bytes as an array whose item `i` is the number that starts at byte `i`."""
    count = max(0, len(data) - np.dtype(dtype).itemsize + 1)
    return np.ndarray((count,), dtype, data, strides=(1,))


class _Reader:
    """Reads a flatbuffer at many positions at once. Position 0 stands for an absent field."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.names: dict[str, int] = {"": 0}
        # Offsets may be shared, so a small file can claim to hold a great deal.
        self._text_budget = 4 * len(data) + (1 << 20)

    def read(self, dtype: str, at: Ints) -> Ints:
        """Reads the number at each position, once all are known to lie in the file."""
        view = numbers_in(self.data, dtype)
        if at.size and (at.min() < 0 or at.max() >= len(view)):
            raise _Corrupt("an offset points outside it")
        return view[at].astype(np.int64, copy=False)

    def fields(self, tables: Ints, *slots: int) -> list[Ints]:
        """Returns, for each slot, the position at which each table stores it, or 0."""
        vtables = tables - self.read("<i4", tables)
        sizes = self.read("<u2", vtables)
        positions = []
        for slot in slots:
            present = sizes > 4 + 2 * slot
            offsets = self.read("<u2", vtables + present * (4 + 2 * slot)) * present
            positions.append((tables + offsets) * (offsets > 0))
        return positions

    def scalars(self, dtype: str, at: Ints, default: int) -> Ints:
        """Reads a scalar field at each position, with `default` where it is absent."""
        return np.where(at > 0, self.read(dtype, at), default)

    def follow(self, at: Ints) -> Ints:
        """Returns the position that the offset at each position points to."""
        return at + self.read("<u4", at)

    def vectors(self, at: Ints) -> tuple[Ints, Ints]:
        """Returns where each vector's items begin, and how many it has."""
        starts = self.follow(at) * (at > 0)
        return starts + 4, self.scalars("<u4", starts, 0)

    def intern(self, name: str) -> int:
        """Returns a name's index in `names`, and adds the name if it is new."""
        if len(self.names) > _MAX_DISTINCT_NAMES:
            raise _Corrupt(f"it has over {_MAX_DISTINCT_NAMES:,} distinct event names")
        return self.names.setdefault(name, len(self.names))

    def _text(self, start: int, length: int) -> int:
        return self.intern(self.data[start : start + length].decode(errors="replace"))

    def strings(self, at: Ints) -> Ints:
        """Reads the string field at each position, as an index into `names`."""
        starts, lengths = self.vectors(at)
        if (starts + lengths > len(self.data)).any():
            raise _Corrupt("a name runs past its end")
        starts, first, inverse = np.unique(starts, return_index=True, return_inverse=True)
        lengths = lengths[first]
        self._text_budget -= int(lengths.sum())
        if self._text_budget < 0:
            raise _Corrupt("its names are longer than the file")
        ids = np.zeros(len(starts), np.int64)
        short = (lengths <= _SHORT_NAME) & (starts + _SHORT_NAME + 8 <= len(self.data))
        ids[short] = self._short_strings(starts[short], lengths[short])
        ids[~short] = list(map(self._text, starts[~short].tolist(), lengths[~short].tolist()))
        return ids[inverse]

    def _short_strings(self, starts: Ints, lengths: Ints) -> Ints:
        """Hashes the names and decodes each distinct name once, since every event has a copy."""
        words = numbers_in(self.data, "<u8")
        hashes = lengths.astype(np.uint64) * _MIX
        for offset in range(0, int(lengths.max(initial=0)), 8):
            spare = (8 * (8 - np.clip(lengths - offset, 0, 8))).astype(np.uint64)
            hashes = (hashes ^ np.where(spare < 64, words[starts + offset] << spare, 0)) * _MIX
            hashes ^= hashes >> np.uint64(29)
        _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        ids = list(map(self._text, starts[first].tolist(), lengths[first].tolist()))
        return np.array(ids, np.int64)[inverse]

    def profile_events(self, slots: Ints) -> tuple[NDArray[np.bool_], list[NDArray[Any]]]:
        """Says which of these events are profile events, and reads the columns of those."""
        (profile,) = self.fields(self.follow(slots), 0)
        is_profile = profile > 0
        name, instruction, number, label, start, end = self.fields(
            self.follow(profile[is_profile]),
            *(_NAME, _INSTRUCTION, _DELEGATE_NUMBER, _DELEGATE_NAME, _START, _END),
        )
        names = self.strings(np.where(label > 0, label, name))
        numbers = self.scalars("<i4", number, -1)
        numbered = (numbers != -1) & (label == 0)
        distinct, inverse = np.unique(numbers[numbered], return_inverse=True)
        names[numbered] = np.array([self.intern(str(n)) for n in distinct], np.int64)[inverse]
        return is_profile, [
            names.astype(np.int32),
            self.scalars("<i4", instruction, -1).astype(np.int32),
            (label > 0) | numbered,
            self.scalars("<i8", start, 0),
            self.scalars("<i8", end, 0),
            start.astype(np.uint32),
            end.astype(np.uint32),
        ]

    def events(self, root: int, progress: Callable[[int, int], None]) -> Events:
        """Reads the profile events of every block, a chunk at a time."""
        (block_list,) = self.fields(self.follow(np.array([root])), 1)
        (first,), (count,) = self.vectors(block_list)
        if first + 4 * count > len(self.data):
            raise _Corrupt("its list of blocks is longer than the file")
        (event_lists,) = self.fields(self.follow(first + 4 * np.arange(count)), 3)
        starts, counts = self.vectors(event_lists)
        bounds = np.concatenate([[0], np.cumsum(counts)])
        total = int(bounds[-1])
        if 4 * total > len(self.data):
            raise _Corrupt("its lists of events are longer than the file")
        kept = np.zeros(count, np.int64)
        chunks = []
        for begin in range(0, max(total, 1), _CHUNK):
            index = np.arange(begin, min(total, begin + _CHUNK))
            block = np.searchsorted(bounds, index, "right") - 1
            is_profile, columns = self.profile_events(starts[block] + 4 * (index - bounds[block]))
            kept += np.bincount(block[is_profile], minlength=count)
            chunks.append(columns)
            progress(begin + len(index), total)
        joined = [np.concatenate(column) for column in zip(*chunks, strict=True)]
        name, instruction, from_delegate, start, end, start_at, end_at = joined
        bounds = np.concatenate([[0], np.cumsum(kept)])
        return Events(
            list(self.names), bounds, name, instruction, from_delegate, start, end, start_at, end_at
        )


def decode(
    data: bytes, name: str = "the ETDump", progress: Callable[[int, int], None] = lambda *_: None
) -> Events:
    """Reads every profile event. Raises InputError, which calls the file `name`."""
    if not is_etdump(data):
        raise InputError(f"{name} is not an ETDump: it lacks the {MAGIC.decode()} mark")
    prefixed = data[4:8] != MAGIC
    if prefixed and (expected := int.from_bytes(data[:4], "little") + 4) > len(data):
        raise InputError(f"{name} is cut: it has {len(data):,} of its {expected:,} bytes")
    try:
        events = _Reader(data).events(4 if prefixed else 0, progress)
        times = wraps.unwrap(events.start, events.end, events.from_delegate, events.bounds)
        events = replace(events, start=times.start, end=times.end, has_wrapped=times.has_wrapped)
        if (events.end - events.start < 0).any():
            raise _Corrupt("an event ends before it starts")
    except _Corrupt as error:
        raise InputError(f"{name} is corrupt: {error}") from None
    return events
