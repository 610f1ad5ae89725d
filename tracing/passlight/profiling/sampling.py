"""Picks the executions of a method that get spans."""

import collections

FIRST_WITH_OPS = 3
"""By default, a method's first so many executions get a span for each op."""
FIRST_WITH_SPAN = 20
"""A method's first so many executions get a span of their own."""
MAX_OUTLIERS = 8
"""The most executions of a method that get spans for being slow."""
MAX_SHAPES = 32
"""How many shapes of input a method keeps apart. The rest count together."""
OTHER_SHAPES = "other"
_RECENT = 15
"""How many recent durations give the median that an outlier is measured against."""


class Sampler:
    """Counts a method's executions, and picks the first few and the outliers for spans."""

    def __init__(self, limit: float | None) -> None:
        """A `limit` gives op spans to that many executions, and to no outlier."""
        self.executions = 0
        self._limit = FIRST_WITH_OPS if limit is None else limit
        self._outliers_left = MAX_OUTLIERS if limit is None else 0
        self._recent: dict[str, collections.deque[int]] = collections.defaultdict(
            lambda: collections.deque(maxlen=_RECENT)
        )
        self._slowest = collections.Counter[str]()

    def next(self) -> tuple[bool, bool]:
        """Counts an execution, and returns whether it gets a span and whether its ops do."""
        self.executions += 1
        with_ops = self.executions <= self._limit
        return with_ops or self.executions <= FIRST_WITH_SPAN, with_ops

    def is_outlier(self, duration: int, shape: str = "") -> bool:
        """Notes an execution's duration, and says whether it is slow enough to get op spans.

        That takes three times the recent median and twice the last outlier, so jitter earns few.
        Only executions with inputs of one shape are compared.
        """
        recent = self._recent[shape]
        slow = (
            self._outliers_left > 0
            and len(recent) == _RECENT
            and duration > 3 * sorted(recent)[_RECENT // 2]
            and duration > 2 * self._slowest[shape]
        )
        recent.append(duration)
        if slow:
            self._outliers_left -= 1
            self._slowest[shape] = duration
        return slow
