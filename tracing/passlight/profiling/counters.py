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


@dataclass(frozen=True)
class CallCounters:
    """The counters of one delegate call, each by its event's index in the block."""

    microseconds: list[int]
    cycles: list[int]
    """Those of single kernels."""
    all_cycles: int | None
    shared_time: int
    """The event whose time the cycles divide among them."""

    @classmethod
    def of(cls, call: int, counters: Mapping[int, Counter]) -> "CallCounters":
        """Sorts the counters inside the event `call` by what they measure."""

        def closest_total(unit: str) -> int | None:
            ranks = {at: c.total for at, c in counters.items() if c.unit == unit and c.total}
            return max(ranks, key=ranks.__getitem__, default=None)

        time = closest_total("us")
        return cls(
            [at for at, each in counters.items() if each.unit == "us"],
            [at for at, each in counters.items() if each.unit == "cycles" and each.total is None],
            closest_total("cycles"),
            call if time is None else time,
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
