"""Picks the executions of a method that get spans."""

import collections
import sys
from collections.abc import Sequence

FIRST_WITH_OPS = 3
FIRST_WITH_SPAN = 20
MAX_OUTLIERS = 8
_RECENT = 15


class Sampler:
    """Picks the executions that get spans."""

    def __init__(self, limit: float | None) -> None:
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

    def _outlier_past(self) -> int:
        """Three times the recent median and twice the last outlier, so that jitter earns few."""
        if not self._outliers_left or len(self._recent) < _RECENT:
            return sys.maxsize
        return max(3 * sorted(self._recent)[_RECENT // 2], 2 * self._slowest)

    def is_outlier(self, duration: int) -> bool:
        slow = duration > self._outlier_past()
        self._recent.append(duration)
        if slow:
            self._outliers_left -= 1
            self._slowest = duration
        return slow

    def unremarkable_up_to(self) -> int | None:
        """How long the next executions may take and get no span. None if they get one anyway."""
        past_the_first = self.executions >= max(self._limit, FIRST_WITH_SPAN)
        return self._outlier_past() if past_the_first else None

    def passed_over(self, durations: Sequence[int]) -> None:
        self.executions += len(durations)
        self._recent.extend(durations)
