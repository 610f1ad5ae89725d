"""Says what became of a delivery."""

from dataclasses import replace
from pathlib import Path

from passlight import text
from passlight.store.deliveries import DeliveryState
from passlight_exporters.values import Cleaner


def failed(where: str) -> DeliveryState:
    """Returns the state of a delivery that fell short by an unknown number of records."""
    return DeliveryState(done=True, failed_at=where)


def without_secrets(state: DeliveryState) -> DeliveryState:
    """Hides secrets in the state's messages, since an exporter's error may quote a header."""
    cleaned = Cleaner()({"failed_at": state.failed_at, "notes": state.notes})
    return replace(state, failed_at=cleaned["failed_at"], notes=tuple(cleaned["notes"]))


def report_outcome(state: DeliveryState, folder: Path) -> bool:
    """Prints what a delivery left undone, and how to send it again. Returns True if it all went."""
    state = without_secrets(state)
    for note in (*state.notes, *state.warnings):
        text.say(note)
    if state.unreadable:
        lines = text.plural(state.unreadable, "line")
        text.say(f"{lines} of {text.path(folder)} held no whole record, and could not be sent")
    if state.failed_at is None:
        return True
    count = "some" if state.undelivered is None else state.undelivered
    command = f"passlight send {text.quoted(folder)}"
    advice = f"deliver them with: {command}"
    if state.refused:
        advice = f"once that is fixed, {advice}"
    text.say(f"{count} records were not delivered to {state.failed_at}; {advice}")
    return False
