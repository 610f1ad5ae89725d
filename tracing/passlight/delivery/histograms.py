"""Builds histogram data points from counted durations.

The SDK's instrument takes one value a call, so a day of serving would cost a day's calls. A timing
record already counts its durations, and the cost here follows how many distinct ones there are.
"""

import bisect
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from opentelemetry.sdk.metrics.export import (
    Buckets,
    ExponentialHistogramDataPoint,
    HistogramDataPoint,
)

_BOUNDS = tuple(base * 10.0**power for power in range(-5, 3) for base in (1, 2.5, 5))
_FINEST_SCALE = 5
"""The finest scale of an exponential histogram: 32 buckets for each doubling."""
_MOST_BUCKETS = 160


class Tally:
    """How often each duration in ns occurred, and their exact sum."""

    def __init__(self) -> None:
        self.durations = Counter[int]()
        self.total_ns = 0

    def add(self, durations: Mapping[int, int], total_ns: int) -> None:
        """Counts more durations, whose exact sum is `total_ns`."""
        self.durations.update(durations)
        self.total_ns += total_ns

    def _figures(self) -> dict[str, Any]:
        return {
            "count": self.durations.total(),
            "sum": self.total_ns / 1e9,
            "min": min(self.durations) / 1e9,
            "max": max(self.durations) / 1e9,
        }

    def explicit_point(self, **stamps: Any) -> HistogramDataPoint:
        """Returns a point with fixed buckets, in seconds. `stamps` are its attributes and times."""
        counts = [0] * (len(_BOUNDS) + 1)
        for duration, count in self.durations.items():
            counts[bisect.bisect_left(_BOUNDS, duration / 1e9)] += count
        return HistogramDataPoint(
            bucket_counts=counts, explicit_bounds=_BOUNDS, **self._figures(), **stamps
        )

    def exponential_point(self, **stamps: Any) -> ExponentialHistogramDataPoint:
        """Returns a point with exponential buckets, at the finest scale that fits their usual
        number.
        """
        logs = {ns: math.log2(ns / 1e9) for ns in self.durations if ns > 0}
        span = max(logs.values(), default=0) - min(logs.values(), default=0)
        scale = _FINEST_SCALE
        while span * 2**scale > _MOST_BUCKETS - 2:
            scale -= 1
        counts = Counter[int]()
        for duration, log in logs.items():
            counts[math.ceil(log * 2**scale) - 1] += self.durations[duration]
        indexes = range(min(counts, default=0), max(counts, default=0) + 1)
        return ExponentialHistogramDataPoint(
            scale=scale,
            zero_count=self.durations[0],
            positive=Buckets(indexes.start, [counts[index] for index in indexes]),
            negative=Buckets(0, [0]),
            flags=0,
            **self._figures(),
            **stamps,
        )


def fresh_durations(before: Mapping[int, int], now: Mapping[int, int], wanted: int) -> Counter[int]:
    """Returns the durations of the `wanted` calls that a cumulative record has gained.

    Its older values may have been rounded since `before`, and then look new too. So the gain is
    thinned evenly to the number of calls that were really made.
    """
    gained = Counter(now) - Counter(before)
    fresh = Counter[int]()
    seen = taken = 0
    for duration, count in sorted(gained.items()):
        seen += count
        fresh[duration] = seen * wanted // gained.total() - taken
        taken += fresh[duration]
    return +fresh
