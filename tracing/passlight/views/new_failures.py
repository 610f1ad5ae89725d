"""Finds the failures of a new run that an old run does not have."""

import re
from collections.abc import Hashable

from passlight.events import Failure
from passlight.store.runs import Run
from passlight.views.stops import Stop, stops


def _without_numbers(message: str | None) -> str:
    """Masks the numbers in a message, since lines, node names and addresses shift between runs."""
    return re.sub(r"0x[0-9a-f]+|_?\d+", "", message or "")


def _cause(failure: Failure) -> Hashable:
    """Returns a key that is equal for the same failure in two runs."""
    where = failure.failed_in, failure.method, failure.place.op, failure.place.model_code
    return where, failure.exception_type, failure.error_code, _without_numbers(failure.reason)


def new_failures(old: Run, new: Run) -> list[Failure]:
    """Returns one failure for each cause that only the new run has."""
    known = set(map(_cause, old.events(Failure)))
    by_cause = {_cause(failure): failure for failure in new.events(Failure)}
    return [failure for cause, failure in by_cause.items() if cause not in known]


def _endings(run: Run) -> dict[Hashable, Stop]:
    """Returns the ways in which a run ended badly, by keys that are equal between runs."""
    endings: dict[Hashable, Stop] = {}
    root = run.root
    for stop in stops(run):
        is_root = root is not None and stop.failed_in == root.name
        endings[stop.event, is_root or stop.failed_in, _without_numbers(stop.cause)] = stop
    # A script may catch a recorded failure, and then raise something else.
    if not endings and root is not None and root.exception_type is not None:
        cause = f"{root.exception_type}: {root.exception_message or ''}"
        endings["error", True, _without_numbers(cause)] = Stop("error", root.name, cause)
    return endings


def new_stop(old: Run, new: Run) -> Stop | None:
    """Returns how the new run died or raised, unless the old run ended in the same way."""
    known = _endings(old)
    return next((stop for key, stop in _endings(new).items() if key not in known), None)
