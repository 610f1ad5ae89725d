"""Reads the times of a dump without decoding it, where it is like one that was decoded."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from passlight.readers.etdump import Events, Ints

SEED_EXECUTIONS = 5
"""Enough to stretch: the first two are laid out unlike the rest, and a step takes three to see."""
_WORD = 8
_BLOCK_OFFSET_BYTES = 4


def _words(data: bytes) -> Ints:
    return np.frombuffer(data, "<i8", len(data) // _WORD)


@dataclass(frozen=True)
class Template:
    """The 8-byte words that end a dump of like executions. The next differs only in its times."""

    size: int
    words: Ints
    is_time: NDArray[np.bool_]
    times: Ints
    """Indexes `words`: the starts and then the ends, with a line for each execution."""

    @staticmethod
    def of(data: bytes, events: Events) -> "Template | None":
        times_at = np.array([events.start_at, events.end_at], np.int64)
        if not times_at.size or not times_at.all() or (times_at % _WORD).any():
            return None
        words, times = _words(data), times_at.reshape(2, len(events.bounds) - 1, -1) // _WORD
        is_time = np.zeros(len(words), np.bool_)
        is_time[times] = True
        return Template(len(data), words, is_time, times)

    def stretched(self, count: int) -> "Template | None":
        """The same for more executions. A dump grows at its front, by equal steps."""
        more, strides = count - self.times.shape[1], -np.diff(self.times[:, -3:], axis=1)
        if more < 1 or not 0 < strides.min() == strides.max():
            return None
        # Before the first time lies the list of executions, which only the size vouches for.
        stride, first = int(strides.min()), int(self.times.min())
        words, is_time, times = self.words[first:], self.is_time[first:], self.times - first
        steps, last = np.arange(1, more + 1)[:, None], words[:stride]
        # In place, since touching new memory costs more than the arithmetic.
        longer = np.empty(more * stride + len(words), np.int64)
        added, longer[more * stride :] = longer[: more * stride].reshape(more, stride), words
        np.multiply(last - words[stride : 2 * stride], steps[::-1], out=added)
        added += last
        return Template(
            self.size + more * (stride * _WORD + _BLOCK_OFFSET_BYTES),
            longer,
            np.concatenate([np.tile(is_time[:stride], more), is_time]),
            np.concatenate([times, times[:, -1:] - stride * steps], axis=1) + more * stride,
        )

    def times_in(self, data: bytes) -> Ints | None:
        """The starts and the ends in `data`, unless more than those and its padding differs."""
        words = _words(data)[-len(self.words) :]
        if abs(len(data) - self.size) >= _WORD or len(words) != len(self.words):
            return None
        return None if ((words != self.words) > self.is_time).any() else words.take(self.times)
