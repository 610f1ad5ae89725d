"""Turns the counters that some delegates log into durations.

Microseconds are only scaled. Cycles have no known rate, so a kernel that is counted in them gets
its share of a time that is known: the closest total in microseconds, or else the delegate call's.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from passlight.profiling.device_events import Counter
from passlight.readers.etdump import Ints

_LONGEST_US = 10**15
"""Longer counts are cut to this, so that their nanoseconds fit in 64 bits."""


@dataclass(frozen=True)
class CallCounters:
    """The counters of one delegate call, each by its event's index in the block."""

    microseconds: list[int]
    cycles: list[int]
    """The cycle counters of single kernels."""
    all_cycles: int | None
    shared_time: int
    """The event whose time the cycles divide among them."""

    @classmethod
    def of(cls, call: int, counters: Mapping[int, Counter]) -> "CallCounters":
        """Sorts the counters inside the event `call` by what they measure."""

        def closest_total(unit: str) -> int | None:
            ranks = {
                event: counter.total
                for event, counter in counters.items()
                if counter.unit == unit and counter.total
            }
            return max(ranks, key=ranks.__getitem__, default=None)

        total_time = closest_total("us")
        return cls(
            [event for event, counter in counters.items() if counter.unit == "us"],
            [
                event
                for event, counter in counters.items()
                if counter.unit == "cycles" and counter.total is None
            ],
            closest_total("cycles"),
            call if total_time is None else total_time,
        )

    def convert(self, logged: Ints, durations: Ints) -> None:
        """Fills in the counters' columns of `durations`. Both have a line for each execution."""
        durations[:, self.microseconds] = logged[:, self.microseconds].clip(max=_LONGEST_US) * 1000
        cycles = logged[:, self.cycles].astype(float)
        whole = cycles.sum(axis=1)
        if self.all_cycles is not None:
            whole = np.maximum(whole, logged[:, self.all_cycles])
        ns_a_cycle = durations[:, self.shared_time] / np.maximum(whole, 1)
        durations[:, self.cycles] = cycles * ns_a_cycle[:, None]
