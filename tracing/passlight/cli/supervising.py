"""Runs a script as a child, to learn what it cannot record itself: the signal that ends it."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from passlight import text
from passlight.errors import InputError
from passlight.events import SpanStart
from passlight.store import crash_files, finding, records

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def _is_in_the_foreground() -> bool:
    """If so, the terminal sends its signals to the child too."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def run_of(pid: int, runs: Path) -> Path | None:
    """The newest run that this process owned."""
    for folder in sorted(finding.runs_in(runs) if runs.is_dir() else (), reverse=True):
        with contextlib.suppress(InputError, OSError):
            if isinstance(root := records.first_event(folder), SpanStart) and root.pid == pid:
                return folder
    return None


def supervise(command: Sequence[str], environment: Mapping[str, str], runs: Path) -> NoReturn:
    """Passes signals on to the command, and ends as it does."""
    child = subprocess.Popen(command, env=environment, close_fds=False)

    def forward(number: int, _: object) -> None:
        if number not in _FROM_THE_KEYBOARD or not _is_in_the_foreground():
            child.send_signal(number)

    for number in (*_FORWARDED, *_FROM_THE_KEYBOARD):
        signal.signal(number, forward)
    if (status := child.wait()) >= 0:
        sys.exit(status)
    folder = run_of(child.pid, runs)
    if folder is not None and -status in set(signal.Signals) - {signal.SIGINT}:
        crash_files.note_signal(folder, child.pid, name := signal.Signals(-status).name)
        text.say(f"the script died of {name}; passlight why {text.quoted(folder)} says where")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    sys.exit(128 - status)
