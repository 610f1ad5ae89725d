"""Picks the executions of a method that get spans."""

import collections

FIRST_WITH_OPS = 3
FIRST_WITH_SPAN = 20
MAX_OUTLIERS = 8
_RECENT = 15


class Sampler:
    """Counts a method's executions, and picks the first few and the outliers for spans."""

    def __init__(self, limit: float | None) -> None:
        """A `limit` gives op spans to that many executions, and to no outlier."""
        self.executions = 0
        self._limit = FIRST_WITH_OPS if limit is None else limit
        self._outliers_left = MAX_OUTLIERS if limit is None else 0
        self._recent = collections.deque[int](maxlen=_RECENT)
        self._slowest = 0

    def next(self) -> tuple[bool, bool]:
        """Whether the next execution gets a span, and whether its ops do."""
        self.executions += 1
        with_ops = self.executions <= self._limit
        return with_ops or self.executions <= FIRST_WITH_SPAN, with_ops

    def is_outlier(self, duration: int) -> bool:
        """Notes an execution's duration, and says whether it is slow enough to get op spans.

        That takes three times the recent median and twice the last outlier, so jitter earns few.
        """
        slow = (
            self._outliers_left > 0
            and len(self._recent) == _RECENT
            and duration > 2 * self._slowest
            and duration > 3 * sorted(self._recent)[_RECENT // 2]
        )
        self._recent.append(duration)
        if slow:
            self._outliers_left -= 1
            self._slowest = duration
        return slow
