"""Reads the times in an ETDump without decoding it, where its blocks are like ones seen before.

Each execution leaves one block, and the runtime lays the blocks end to end, the newest first. Two
executions of the same ops leave the same bytes, but for their times and for the offsets that point
out of the block. A template is one decoded block with those places marked. It learns the offsets by
comparing blocks that decoded to the same events, so a name or an instruction is never marked, and
a block in which other ops ran never fits.
"""

import itertools
import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from passlight.readers.etdump import MAGIC, Events, Ints

_WORD = 8
# In a flatbuffer's vtable, where the root's list of blocks is described.
_BLOCKS_SLOT = 6


def _number(data: bytes, code: str, at: int) -> int:
    return int(struct.unpack_from(code, data, at)[0])


@dataclass(frozen=True)
class Blocks:
    """Where the blocks of an ETDump lie, in running order and counted in 8-byte words."""

    data: bytes
    starts: Ints
    sizes: list[int]

    @staticmethod
    def of(data: bytes) -> "Blocks | None":
        """Finds the blocks in what the runtime has just written, unless they lie otherwise."""
        if data[8:12] != MAGIC:
            return None
        root = 4 + _number(data, "<I", 4)
        field = root + _number(data, "<H", root - _number(data, "<i", root) + _BLOCKS_SLOT)
        if field == root:
            return None
        first = field + _number(data, "<I", field) + 4
        offsets = np.frombuffer(data, "<u4", _number(data, "<I", first - 4), first)
        starts = (np.arange(first, first + 4 * len(offsets), 4) + offsets + _WORD - 1) // _WORD
        edges = [len(data) // _WORD, *starts.tolist()]
        sizes = [end - start for end, start in itertools.pairwise(edges)]
        return Blocks(data, starts, sizes) if min(sizes, default=0) > 0 else None

    def words(self, blocks: list[int]) -> Ints:
        """Returns a copy of these blocks, which must be of one size, with a line for each."""
        size = self.sizes[blocks[0]]
        shape = len(self.data) // _WORD - size + 1, size
        windows: Ints = np.ndarray(shape, "<i8", self.data, strides=(_WORD, _WORD))
        return windows[self.starts[blocks]]


class Template:
    """What every block of one size and one sequence of events has in common."""

    def __init__(self, words: Ints, times: Ints) -> None:
        """`times` indexes `words`, with a line for the events' starts and one for their ends."""
        self._times = times
        # Offsets take half a word, and may share it with an instruction's number.
        self._halves = words.view(np.int32)
        self._fixed = np.ones(len(self._halves), np.bool_)
        self._fixed[2 * times] = self._fixed[2 * times + 1] = False

    @staticmethod
    def of(blocks: Blocks, events: Events, block: int) -> "Template | None":
        """Returns the template of a decoded block.

        None if a time of it is not a word of its own.
        """
        part = slice(events.bounds[block], events.bounds[block + 1])
        at = np.array([events.start_at[part], events.end_at[part]], np.int64)
        times = at // _WORD - blocks.starts[block]
        if not at.size or (at % _WORD).any():
            return None
        if times.min() < 0 or times.max() >= blocks.sizes[block]:
            return None
        return Template(blocks.words([block])[0], times)

    def absorb(self, other: "Template") -> bool:
        """Also fits `other`'s block from now on, unless its times lie elsewhere.

        `other` must be of the same size, and have decoded to the same events.
        """
        if not np.array_equal(self._times, other._times):
            return False
        self._fixed &= self._halves == other._halves
        return True

    def fits(self, words: Ints) -> NDArray[np.bool_]:
        """Returns, for each line of `words`, whether it is a block of this template's events."""
        differs = words.view(np.int32) != self._halves
        differs &= self._fixed
        fitting: NDArray[np.bool_] = np.logical_not(differs.any(axis=1))
        return fitting

    def times_in(self, words: Ints) -> tuple[Ints, Ints]:
        """Returns the starts and the ends of the events, with a line for each line of `words`."""
        return words.take(self._times[0], axis=1), words.take(self._times[1], axis=1)
