"""What became of a delivery, and how that is said."""

from dataclasses import dataclass
from pathlib import Path

from passlight import text
from passlight_exporters.values import Cleaner


@dataclass(frozen=True)
class Outcome:
    """The result of delivering a run. `Outcome()` means that everything arrived."""

    failed_at: str | None = None
    """The destinations that did not get everything, each with the reason in brackets."""
    undelivered: int | None = None
    """How many records are missing there, if that is known."""
    notes: tuple[str, ...] = ()
    """One message for each export that could not be set up."""


def report_outcome(outcome: Outcome, folder: Path) -> bool:
    """Says what a delivery left undone and how to send it again. True if that was nothing."""
    # An exporter's error may quote a header.
    cleaned = Cleaner()({"failed_at": outcome.failed_at, "notes": outcome.notes})
    for note in cleaned["notes"]:
        text.say(note)
    if outcome.failed_at is None:
        return True
    count = "some" if outcome.undelivered is None else outcome.undelivered
    command = f"passlight send {text.quoted(folder)}"
    text.say(
        f"{count} records were not delivered to {cleaned['failed_at']}; "
        f"deliver them with: {command}"
    )
    return False
