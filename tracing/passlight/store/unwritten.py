"""Lets one process of a run ask another to write the statistics that it still holds.

A pool ends its workers by signal, with no warning. A signal handler in the worker would keep a
worker that is stuck in native code from dying, and writing after each call would cost more than the
call. So a child keeps a marker file while it has something to write, and checks the file a few
times a second. A process that is about to end the child renames the marker, and waits briefly for
the child to remove it.
"""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

from passlight.store import following, run_folder

POLL = 0.05
"""The seconds between a child's looks at its marker."""
_LONGEST_WAIT = 2.0
"""The most seconds that a child process is given to write its statistics."""


class Marker:
    """The file by which one child process says that it has statistics to write."""

    def __init__(self, folder: Path, pid: int) -> None:
        self._pid = pid
        self._plain = folder / run_folder.UNWRITTEN.format(pid=pid)
        self._wanted = folder / run_folder.WRITE_ORDER.format(pid=pid)

    def set(self) -> None:
        """Marks that the child has something to write."""
        with contextlib.suppress(OSError):
            self._plain.touch()

    def is_wanted(self) -> bool:
        """Whether another process is waiting for the child to write."""
        return os.path.exists(self._wanted)

    def clear(self) -> None:
        """Marks that the child has written everything."""
        for path in (self._plain, self._wanted):
            with contextlib.suppress(OSError):
                path.unlink()

    def ask(self) -> None:
        """Asks the child to write, if it has anything."""
        with contextlib.suppress(OSError):
            self._plain.rename(self._wanted)

    def is_awaited(self) -> bool:
        """Whether the child has been asked, and may yet answer."""
        return self.is_wanted() and following.process_start(self._pid) is not None


def ask(folder: Path, pids: Iterable[int]) -> list[int]:
    """Asks these children to write their statistics. Returns the ids of those that failed to."""
    markers = {pid: Marker(folder, pid) for pid in pids}
    for marker in markers.values():
        marker.ask()
    deadline = time.monotonic() + _LONGEST_WAIT
    while any(marker.is_awaited() for marker in markers.values()) and time.monotonic() < deadline:
        time.sleep(POLL / 10)
    silent = [pid for pid, marker in markers.items() if marker.is_wanted()]
    for pid in silent:
        markers[pid].clear()
    return silent
