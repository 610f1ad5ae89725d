"""Undoes the wrapping of a 32-bit tick counter, such as a microcontroller's count of cycles.

The runtime logs each of its events as it ends, so their ends rise through the file, and fall only
where the counter wrapped. Counting those falls puts every end on one unbroken clock, and each start
follows from its event's length. A whole period that passes with no event leaves no trace.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PERIOD = 1 << 32
_Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Times:
    """The starts and ends of events, on a clock that does not wrap."""

    start: _Ints
    end: _Ints
    has_wrapped: bool = False


def _falls(start: _Ints, end: _Ints) -> NDArray[np.bool_]:
    """Marks each of the runtime's events that is the first to end after a wrap."""
    before = np.concatenate([end[:1], end[:-1]])
    # A fall of under half a period, with no other sign, is only an event that is out of order.
    far_below = np.minimum(start, end) < before - PERIOD // 2
    falls: NDArray[np.bool_] = (end < before) & (far_below | (end < start))
    return falls


def _stretch_outermost(
    start: _Ints, runtime_events: _Ints, falls: NDArray[np.bool_], bounds: _Ints
) -> None:
    """Moves the start of each block's last event back by whole periods, to hold the others.

    A block is ETDump's record of one execution, which may be several periods long.
    """
    for block in np.unique(np.searchsorted(bounds, runtime_events[falls], "right") - 1):
        low, high = np.searchsorted(runtime_events, bounds[block : block + 2])
        events = runtime_events[low:high]
        late_by = start[events[-1]] - start[events].min()
        start[events[-1]] -= -(-late_by // PERIOD) * PERIOD


def unwrap(start: _Ints, end: _Ints, from_delegate: NDArray[np.bool_], bounds: _Ints) -> Times:
    """Puts the events' times on a clock that does not wrap.

    Times that do not fit in 32 bits are left as they are, even if they run backwards.
    """
    narrow = (start | end) >> 32 == 0
    backwards = narrow & (end < start)
    runtime_events = np.flatnonzero(~from_delegate)
    falls = (
        _falls(start[runtime_events], end[runtime_events])
        if narrow[runtime_events].all()
        else np.zeros(0, np.bool_)
    )
    if not falls.any():
        # A delegate may have a narrow counter of its own.
        if backwards.any():
            return Times(start, end + backwards * PERIOD, True)
        return Times(start, end)
    runtime_ends = end[runtime_events] + np.cumsum(falls) * PERIOD
    # A delegate's event ended shortly before the runtime's next one. One that starts at 0 is a
    # count, and on no clock.
    following = np.searchsorted(runtime_events, np.arange(len(end))).clip(
        max=len(runtime_events) - 1
    )
    on_clock = narrow & (~from_delegate | (start > 0))
    ends = np.where(
        on_clock, runtime_ends[following] - (runtime_ends[following] - end) % PERIOD, end
    )
    starts = np.where(on_clock, ends - (end - start) % PERIOD, start)
    _stretch_outermost(starts, runtime_events, falls, bounds)
    return Times(starts, ends, True)
