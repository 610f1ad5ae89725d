"""Reads and writes the file that says how one of a run's processes died.

Python's fault handler writes the signal and the stack into a file that is empty until then.
`passlight run`, which sees the exit status, notes a signal that no handler can catch.
"""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from passlight.store import run_folder

_MOST_BYTES = 1 << 16
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}


@dataclass(frozen=True)
class Crash:
    """The signal that ended a process, and the stack of the thread that got it, innermost first."""

    signal: str
    frames: tuple[tuple[str, int, str], ...] = ()


def note_signal(folder: Path, pid: int, signal: str) -> None:
    """Adds a signal that was seen from outside the process."""
    with contextlib.suppress(OSError), run_folder.crash_file(folder, pid).open("a") as file:
        file.write(f"\nEnded by {signal}\n")


def load(folder: Path, pid: int) -> Crash | None:
    """Reads how a process ended. Returns None if nothing is known of that."""
    path = run_folder.crash_file(folder, pid)
    if not path.is_file():
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        saved = file.read(_MOST_BYTES)
    caught = re.search(r"^Fatal Python error: (.+)", saved, re.M)
    seen = re.search(r"^Ended by (\w+)", saved, re.M)
    if seen:
        signal = seen[1]
    elif caught:
        signal = _SIGNALS.get(caught[1].strip(), caught[1].strip())
    else:
        return None
    if caught is None:
        return Crash(signal)
    frames = re.findall(r'^ +File "(.+)", line (\d{1,9}) in (.+)', saved, re.M)
    return Crash(signal, tuple((file, int(line), name) for file, line, name in frames))
