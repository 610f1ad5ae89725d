"""Picks the executions of a method that get spans."""

import collections
import math
from collections.abc import Sequence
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
RECENT = 15
"""The median that an outlier is measured against is worked out anew after this many executions."""


@dataclass(slots=True)
class Pace:
    """How long the executions with inputs of one shape have lately taken."""

    recent: list[int] = field(default_factory=list)
    """The durations that have been noted since the median was last worked out."""
    longest_usual: float = math.inf
    """Three times that median."""
    last_outlier: int = 0

    def note(self, duration: int) -> None:
        """Adds an execution's duration."""
        self.recent.append(duration)
        if len(self.recent) >= RECENT:
            self.follow(self.recent)

    def follow(self, durations: Sequence[int]) -> None:
        """Works out the median of the last `RECENT` of these durations."""
        self.longest_usual = 3 * sorted(durations[-RECENT:])[RECENT // 2]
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
        self.paces: dict[str, Pace] = collections.defaultdict(Pace)
        """The pace of each shape of input."""

    def next(self) -> tuple[bool, bool]:
        """Counts an execution, and returns whether it gets a span and whether its ops do."""
        self.executions += 1
        return self.executions <= self.with_span, self.gets_op_spans(self.executions)

    def gets_op_spans(self, number: int) -> bool:
        """Whether the execution of this number, from 1, is one of the first that get op spans."""
        return number <= self._with_ops

    def is_outlier(self, duration: int, shape: str = "") -> bool:
        """Notes an execution's duration, and says whether it is slow enough to get op spans.

        That takes three times the recent median and twice the last outlier, so jitter earns few.
        Only executions with inputs of one shape are compared.
        """
        pace = self.paces[shape]
        is_slow = duration > max(pace.longest_usual, 2 * pace.last_outlier)
        pace.note(duration)
        if not is_slow or self._outliers_left == 0:
            return False
        self._outliers_left -= 1
        pace.last_outlier = duration
        return True
