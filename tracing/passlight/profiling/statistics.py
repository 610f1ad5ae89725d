"""Duration statistics in bounded memory: exact totals, and percentiles from counted values.

Every row's tally is in one sorted array, whose keys pack the row with the duration. A batch of
executions is then counted with a few numpy calls, however many ops it has. Once a row has had many
calls its durations are rounded, which bounds how many distinct keys there can be.
"""

from collections.abc import Hashable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from passlight.events import Durations
from passlight.profiling.ranks import percentiles
from passlight.readers.etdump import Ints

L = TypeVar("L")

EXACT_CALLS = 32
"""Up to this many calls every duration is kept. Past it, five significant bits of each are."""
_VALUE_BITS = 42
"""The low bits of a key, which hold the duration. The bits above them hold the row."""
_LONGEST = (1 << _VALUE_BITS) - 1
_BUCKET_BITS = 12
"""The bits of a rounded duration: a float32's 8 of exponent and top 4 of fraction."""
_DROPPED_BITS = 19
"""The low bits of a float32's fraction, which rounding drops."""


def _buckets(values: Ints) -> NDArray[np.int32]:
    """Returns the exponent and five significant bits of each value: the top of its float."""
    return values.astype(np.float32).view(np.int32) >> _DROPPED_BITS


def _middles(buckets: NDArray[Any]) -> Ints:
    """Returns the duration in the middle of each bucket."""
    bits = buckets.astype(np.int32) << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)
    middles: Ints = np.minimum(bits.view(np.float32).astype(float), _LONGEST).astype(np.int64)
    return middles


def _rounded_tally(rows: Ints, durations: Ints) -> tuple[Ints, Ints]:
    """Returns the keys of these durations, and how often each occurs.

    Narrow integers sort fastest.
    """
    narrow: Any = np.int32 if len(rows) < 1 << (31 - _BUCKET_BITS) else np.int64
    columns: NDArray[Any] = np.arange(len(rows), dtype=narrow)
    packed, counts = np.unique(columns << _BUCKET_BITS | _buckets(durations), return_counts=True)
    column, bucket = np.divmod(packed, 1 << _BUCKET_BITS)
    return rows[column] << _VALUE_BITS | _middles(bucket), counts


class Statistics(Generic[L]):
    """A table with a row for each thing that is timed, which has a label of the caller's."""

    def __init__(self) -> None:
        self._rows: dict[Hashable, int] = {}
        self._labels: list[L] = []
        # Calls, total, longest and time in kernels, by row.
        self._sums = np.zeros((4, 0), np.int64)
        self._written = np.zeros(0, np.int64)
        # Sorted (row, duration) pairs packed in one integer, and how often each was seen.
        self._keys = np.zeros(0, np.int64)
        self._counts = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._labels)

    def row(self, key: Hashable, label: L) -> int:
        """Returns the number of the row with this key, which is added with `label` if it is new."""
        if key not in self._rows:
            self._rows[key] = len(self._labels)
            self._labels.append(label)
        return self._rows[key]

    def _grow(self) -> None:
        if more := len(self._labels) - len(self._written):
            self._sums = np.pad(self._sums, ((0, 0), (0, more)))
            self._written = np.pad(self._written, (0, more))

    def add(self, rows: Ints, durations: Ints) -> None:
        """Counts executions. `durations` has a line for each, and a column for each row."""
        self._grow()
        calls, total, longest, _ = self._sums
        was_exact = (calls[rows] <= EXACT_CALLS).any()
        np.add.at(calls, rows, len(durations))
        np.add.at(total, rows, durations.sum(axis=0))
        np.maximum.at(longest, rows, durations.max(axis=0, initial=0))
        rough = calls > EXACT_CALLS
        if rough[rows].all():
            fresh, counts = _rounded_tally(rows, durations)
        else:
            fresh = (rows << _VALUE_BITS | np.minimum(durations, _LONGEST)).ravel()
            counts = np.ones(len(fresh), np.int64)
        keys = np.concatenate([self._keys, fresh])
        if was_exact:
            row = keys >> _VALUE_BITS
            value = keys & _LONGEST
            keys = np.where(rough[row], row << _VALUE_BITS | _middles(_buckets(value)), keys)
        # Usually two sorted runs, which a stable sort merges in one pass.
        order = np.argsort(keys, kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        self._keys = keys[order[firsts]]
        self._counts = np.add.reduceat(np.concatenate([self._counts, counts])[order], firsts)

    def add_inner(self, rows: Ints, nanoseconds: Ints) -> None:
        """Notes time of these delegates that their kernels' own rows account for."""
        np.add.at(self._sums[3], rows, nanoseconds)

    def changed(self) -> Iterator[tuple[int, L, Durations, int]]:
        """Yields each row that has had calls since it was last yielded.

        An item holds the row's number, its label, its figures and its time in inner kernels.
        """
        self._grow()
        rows = np.flatnonzero(self._sums[0] != self._written)
        self._written = self._sums[0].copy()
        edges = np.searchsorted(self._keys >> _VALUE_BITS, [rows, rows + 1]).T.tolist()
        values = (self._keys & _LONGEST).tolist()
        counts = self._counts.tolist()
        for row, (low, high), sums in zip(rows, edges, self._sums[:, rows].T.tolist(), strict=True):
            calls, total, longest, inner = sums
            durations = dict(zip(values[low:high], counts[low:high], strict=True))
            ranks = percentiles(durations, longest)
            figures = Durations(calls=calls, total_ns=total, durations=durations, **ranks)
            yield int(row), self._labels[row], figures, inner
