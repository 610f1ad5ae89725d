"""The courier's own process: follows a run folder until its owner says that it has ended."""

import contextlib
import dataclasses
import json
import logging
import os
import sys
import time
from pathlib import Path

from passlight.delivery.destinations import routes
from passlight.delivery.lanes import Delivery

_CLOSING_COST = 0.5
"""The seconds of the exit timeout that are kept back for counting and for exit itself."""


def _tell(status: dict[str, object]) -> None:
    with contextlib.suppress(OSError):
        os.write(1, json.dumps(status).encode() + b"\n")


def main() -> None:
    """Takes its orders from its argument and stdin, and reports on stdout in JSON lines."""
    logging.disable()
    folder, exports, chosen, patience = json.loads(sys.argv[1])
    found, notes = routes(Path(folder), exports)
    # A host that exports by the same variables would deliver our spans a second time.
    delivery = Delivery(Path(folder), found, skip_hosted=not chosen, sample=True)
    # No line at all means that the owner has died, and its run is delivered all the same.
    ended = float(sys.stdin.readline() or time.time())
    left = patience - min(_CLOSING_COST, patience / 2)
    first = max(left - (time.time() - ended), min(left, 0.5))
    outcome = delivery.finish(first, left, lambda sent: _tell({"done": False, "sent": sent}))
    _tell({"done": True, **dataclasses.asdict(outcome), "notes": notes})
    os._exit(0)
