"""Picks the executions of a method that get spans."""

import collections
import math
from dataclasses import dataclass, field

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
"""The median that an outlier is measured against is worked out anew after this many executions."""


@dataclass(slots=True)
class _Pace:
    """How long the executions with inputs of one shape have lately taken."""

    recent: list[int] = field(default_factory=list)
    """The durations since the median was last worked out."""
    longest_usual: float = math.inf
    """Three times that median."""
    last_outlier: int = 0

    def note(self, duration: int) -> None:
        """Adds an execution's duration."""
        self.recent.append(duration)
        if len(self.recent) >= _RECENT:
            self.longest_usual = 3 * sorted(self.recent)[_RECENT // 2]
            self.recent = []


class Sampler:
    """Counts a method's executions, and picks the first few and the outliers for spans."""

    def __init__(self, limit: float | None) -> None:
        """A `limit` gives op spans to that many executions, and to no outlier."""
        self.executions = 0
        self._with_ops = FIRST_WITH_OPS if limit is None else limit
        self.with_span = max(self._with_ops, FIRST_WITH_SPAN)
        """How many of the first executions get a span."""
        self._outliers_left = MAX_OUTLIERS if limit is None else 0
        self._paces: dict[str, _Pace] = collections.defaultdict(_Pace)

    def next(self) -> tuple[bool, bool]:
        """Counts an execution, and returns whether it gets a span and whether its ops do."""
        self.executions += 1
        return self.executions <= self.with_span, self.gets_op_spans(self.executions)

    def gets_op_spans(self, number: int) -> bool:
        """Whether the execution of this number, from 1, is one of the first that get op spans."""
        return number <= self._with_ops

    def is_usual(self, duration: int, shape: str) -> bool:
        """Notes a duration that is too short for an outlier. Any other is left for `is_outlier`."""
        pace = self._paces[shape]
        if duration > pace.longest_usual:
            return False
        pace.note(duration)
        return True

    def is_outlier(self, duration: int, shape: str = "") -> bool:
        """Notes an execution's duration, and says whether it is slow enough to get op spans.

        That takes three times the recent median and twice the last outlier, so jitter earns few.
        Only executions with inputs of one shape are compared.
        """
        pace = self._paces[shape]
        is_slow = duration > max(pace.longest_usual, 2 * pace.last_outlier)
        pace.note(duration)
        if not is_slow or self._outliers_left == 0:
            return False
        self._outliers_left -= 1
        pace.last_outlier = duration
        return True
