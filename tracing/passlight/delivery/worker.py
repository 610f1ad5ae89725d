"""The main program of the courier, the process that delivers a run.

It follows the run until the owner says that the run has ended, or until all of the run's processes
have died. Meanwhile it keeps the run's `DeliveryState` up to date.
"""

import contextlib
import json
import logging
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from passlight.delivery.destinations import routes
from passlight.delivery.lanes import Delivery
from passlight.delivery.outcome import without_secrets
from passlight.store import deliveries, following, run_folder
from passlight.store.deliveries import DeliveryState

_CLOSING_COST = 0.5
"""The seconds of the exit timeout that are kept back for counting and for exit itself."""
_POLL = 0.025
_POLLS_A_CHECK = 20
"""After this many looks for the order to finish, the courier checks on the run's processes."""


def _wait_for_the_end(folder: Path, owner: int, owner_start: float) -> float:
    """Waits until the run has ended, and returns the Unix time at which it did."""
    while following.has_writers(folder, owner, owner_start):
        if deliveries.load(folder) is None:
            deliveries.save(folder, DeliveryState(os.getpid()))
        for _ in range(_POLLS_A_CHECK):
            with contextlib.suppress(OSError):
                return (folder / run_folder.DELIVERY_ORDER).stat().st_mtime
            time.sleep(_POLL)
    return time.time()


def main() -> None:
    """Delivers the run that the JSON in the process's only argument describes, and exits."""
    logging.disable()
    path, exports, chosen, patience, owner, owner_start = json.loads(sys.argv[1])
    folder = Path(path)
    ready, notes = routes(folder, exports, chosen)
    # A host that exports by the same variables would deliver our spans a second time.
    delivery = Delivery(folder, ready, skip_hosted=not chosen, sample=True)
    ended = _wait_for_the_end(folder, owner, owner_start)
    left = patience - min(_CLOSING_COST, patience / 2)
    first = max(left - (time.time() - ended), min(left, 0.5))

    def report(sent: int) -> None:
        deliveries.save(folder, DeliveryState(os.getpid(), sent))

    state = delivery.finish(first, left, report)
    deliveries.save(folder, without_secrets(replace(state, notes=tuple(notes))))
    os._exit(0)
