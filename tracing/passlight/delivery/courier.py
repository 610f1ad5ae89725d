"""Starts the courier, the process that delivers a run as it is written, and waits for it at exit.

It is a process, not a thread, because the official exporters draw on the global `random`, log
through the script's handlers, hold the GIL to encode, and do not survive a fork. A run has
one courier, started by whichever of its processes records first.
"""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

from passlight import detached, text
from passlight.delivery.outcome import failed, report_outcome
from passlight.settings import Settings
from passlight.store import deliveries, following, run_folder
from passlight.store.deliveries import DeliveryState

FORWARDS = frozenset(("otlp", "zipkin", "otlp-file"))
_WORKER = "from passlight.delivery.worker import main; main()"
_SILENCE = 15.0
"""The seconds after which a courier that reports nothing at all is taken for stuck."""
_PROGRESS_EVERY = 2.0
_POLL = 0.01


def is_disabled() -> bool:
    """Whether OTEL_SDK_DISABLED forbids sending anything."""
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def start(folder: Path, settings: Settings, owner: int) -> None:
    """Starts the run's courier, unless nothing may be sent or another process has done so."""
    if is_disabled() or not settings.export & FORWARDS:
        return
    with contextlib.suppress(OSError), (folder / run_folder.DELIVERY).open("xb") as claim:
        try:
            state = DeliveryState(pid=_spawn(folder, settings, owner))
        except (OSError, TypeError, ValueError):
            state = failed("a collector (the delivery process could not start)")
        claim.write(state.as_json())


def _spawn(folder: Path, settings: Settings, owner: int) -> int:
    """Starts the courier's process, with its orders as one JSON argument, and returns its id."""
    order = [str(folder), sorted(settings.export), settings.export_chosen, settings.exit_timeout]
    order += [owner, following.process_start(owner) or 0]
    return detached.start(_WORKER, json.dumps(order), show_errors=settings.strict)


def order_to_finish(folder: Path) -> None:
    """Tells the courier that the run has ended, so that it sends the rest."""
    with contextlib.suppress(OSError):
        (folder / run_folder.DELIVERY_ORDER).touch()


def wait(folder: Path, run_start: float) -> bool:
    """Waits for as long as a collector is accepting, and says whether all was delivered."""
    try:
        state = _follow(folder, run_start)
    except KeyboardInterrupt:
        state = failed("a collector (interrupted)")
    last = deliveries.load(folder)
    if (
        last
        and last.pid
        and not last.done
        and following.is_running(last.pid, run_start, time.time())
    ):
        with contextlib.suppress(OSError):
            os.kill(last.pid, signal.SIGKILL)
    with contextlib.suppress(OSError):
        (folder / run_folder.DELIVERY_ORDER).unlink()
    return report_outcome(state, folder)


def _has_stopped(folder: Path, state: DeliveryState, run_start: float, began: float) -> bool:
    """Whether the courier has died, or has been silent for too long since the wait `began`."""
    if state.pid is not None and not following.is_running(state.pid, run_start, time.time()):
        return True
    last_heard = began
    with contextlib.suppress(OSError):
        last_heard = max(began, (folder / run_folder.DELIVERY).stat().st_mtime)
    return time.time() - last_heard > _SILENCE


def _follow(folder: Path, run_start: float) -> DeliveryState:
    """Polls the delivery's state, and prints its progress, until it is done or has stopped."""
    began = time.time()
    shown = time.monotonic()
    sent = 0
    while (folder / run_folder.DELIVERY_ORDER).exists():
        state = deliveries.load(folder) or DeliveryState()
        if state.done:
            return state
        if _has_stopped(folder, state, run_start, began):
            break
        if state.sent > sent and time.monotonic() - shown > _PROGRESS_EVERY:
            shown = time.monotonic()
            sent = state.sent
            text.say(f"delivering: {sent:,} records sent so far (Ctrl-C leaves the rest)")
        time.sleep(_POLL)
    last = deliveries.load(folder)
    if last and last.done:
        return last
    return failed("a collector (the delivery process stopped)")
