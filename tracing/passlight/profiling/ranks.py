"""Percentiles of counted durations. They need no numpy, which would slow every command's start."""

import bisect
import itertools
from collections.abc import Mapping


def _ranked(durations: Mapping[int, int], *percents: int) -> list[int]:
    """Returns the duration at each percentile. `durations` maps a duration to its count."""
    if not durations:
        return [0] * len(percents)
    values = sorted(durations)
    running = list(itertools.accumulate(map(durations.__getitem__, values)))
    return [
        values[bisect.bisect_left(running, running[-1] * percent / 100)] for percent in percents
    ]


def percentile(durations: Mapping[int, int], percent: int) -> int:
    """Returns a percentile by nearest rank, so the answer is a duration that was counted."""
    return _ranked(durations, percent)[0]


def percentiles(durations: Mapping[int, int], longest: int) -> dict[str, int]:
    """Returns the fields `p50_ns` to `max_ns`. Rounding never lifts one above the exact longest."""
    p50, p90, p99 = (min(longest, value) for value in _ranked(durations, 50, 90, 99))
    return {"p50_ns": p50, "p90_ns": p90, "p99_ns": p99, "max_ns": longest}
