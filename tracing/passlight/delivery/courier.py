"""Starts the process that delivers a run while it is written, and waits for it at exit.

It is a process, not a thread, because the official exporters draw on the global `random`, log
through the script's handlers, hold the GIL to encode, and do not survive a fork.
"""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path

from passlight import text
from passlight.delivery.outcome import Outcome, report_outcome
from passlight.settings import Settings, untraced_environment

FORWARDS = frozenset(("otlp", "zipkin", "otlp-file"))
_WORKER = "from passlight.delivery.worker import main; main()"
_SILENCE = 15.0
"""The seconds after which a courier that reports nothing at all is taken for stuck."""
_PROGRESS_EVERY = 2.0


def is_disabled() -> bool:
    """Whether OTEL_SDK_DISABLED forbids sending anything."""
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


class Courier:
    """The traced process's handle on the process that delivers its run."""

    def __init__(self, process: "subprocess.Popen[bytes] | None", folder: Path) -> None:
        self._process = process
        self._folder = folder

    @classmethod
    def start(cls, folder: Path, settings: Settings) -> "Courier | None":
        """Starts delivering `folder`. None if nothing may be sent."""
        if is_disabled():
            return None
        order = [
            str(folder),
            sorted(settings.export),
            settings.export_chosen,
            settings.exit_timeout,
        ]
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER, json.dumps(order)],
                env=untraced_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if settings.strict else subprocess.DEVNULL,
                bufsize=0,
                # Ctrl-C is for the script. The courier then delivers what led up to it.
                start_new_session=True,
            )
        except (OSError, TypeError):
            return cls(None, folder)
        return cls(process, folder)

    def let_go(self) -> None:
        """For a forked child, whose copy of the pipe would hide the parent's death."""
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()
            self._process.returncode = 0

    def finish(self) -> None:
        """Tells it that the run has ended, so that it sends the rest and reports back."""
        if self._process is not None and self._process.stdin is not None:
            with contextlib.suppress(OSError), self._process.stdin as orders:
                # A write to a dead courier would kill a script that has reset SIGPIPE.
                if self._process.poll() is None:
                    orders.write(f"{time.time()}\n".encode())

    def wait(self) -> bool:
        """Waits for as long as a collector is accepting, and says whether all was delivered."""
        outcome = Outcome("a collector (the delivery process stopped)")
        if self._process is not None:
            try:
                outcome = self._follow(self._process) or outcome
            except KeyboardInterrupt:
                outcome = Outcome("a collector (interrupted)")
            self._process.kill()
            self._process.wait()
        return report_outcome(outcome, self._folder)

    @staticmethod
    def _follow(process: "subprocess.Popen[bytes]") -> Outcome | None:
        assert process.stdout is not None
        shown, sent = time.monotonic(), 0
        with process.stdout as reports:
            while select.select([reports], [], [], _SILENCE)[0] and (line := reports.readline()):
                status = json.loads(line)
                if status["done"]:
                    return Outcome(
                        status["failed_at"], status["undelivered"], tuple(status["notes"])
                    )
                if status["sent"] > sent and time.monotonic() - shown > _PROGRESS_EVERY:
                    shown, sent = time.monotonic(), status["sent"]
                    text.say(f"delivering: {sent:,} records sent so far (Ctrl-C leaves the rest)")
        return None
