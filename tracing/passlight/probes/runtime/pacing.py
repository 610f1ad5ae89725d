"""Decides when a running program's statistics are written.

A write costs time for each row, and holds up a program that is executing. So the timer's intervals
grow, and a busy program waits until the write is a small share of the time that has passed. An idle
one is written at the next tick. No wait is longer than the user's interval.
"""

import contextlib
import threading
import time
from collections.abc import Callable

_FIRST_INTERVAL = 1.0
"""The seconds until the first write, and between checks on a busy program."""
# A row takes about a quarter of a millisecond to write, so this holds writes to 0.5% of the time.
_BUSY_SECONDS_A_ROW = 0.05


class Pacer:
    """A timer whose intervals grow. Its owner's lock must be held around each call."""

    def __init__(
        self,
        longest: float,
        on_timer: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`longest` caps every wait, in seconds. `on_timer` runs on the timer's own thread."""
        self._clock = clock
        self._longest = longest
        self._on_timer = on_timer
        self._interval = _FIRST_INTERVAL
        self._timer: threading.Timer | None = None
        self._since = 0.0
        self._executions = 0
        self.is_set = False
        """Whether a write is on its way."""

    def set(self) -> None:
        """Starts the next interval, unless one is running."""
        if not self.is_set:
            self._since = self._clock()
            self._start(min(self._interval, self._longest))
            self._interval = min(4 * self._interval, self._longest)

    def _start(self, seconds: float) -> None:
        self.is_set = True
        self._timer = threading.Timer(seconds, self._on_timer)
        self._timer.daemon = True
        # Python 3.12 starts no thread during exit, and the last write is then about to be made.
        with contextlib.suppress(RuntimeError):
            self._timer.start()

    def is_due(self, executions: int, rows: int) -> bool:
        """Returns whether to write now, and restarts the timer if not. `on_timer` calls this.

        A program that is still executing waits until a write of `rows` rows is a small share
        of its time.
        """
        is_busy = executions != self._executions
        self._executions = executions
        seconds_left = self._since + min(self._longest, rows * _BUSY_SECONDS_A_ROW) - self._clock()
        self.is_set = False
        if is_busy and seconds_left > 0:
            self._start(min(seconds_left, _FIRST_INTERVAL))
        return not self.is_set

    def cancel(self) -> None:
        """Stops the timer, since the write is being made for another reason."""
        self.is_set = False
        if self._timer is not None:
            self._timer.cancel()
