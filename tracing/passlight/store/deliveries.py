"""Reads and writes the state of a run's delivery to collectors.

The courier and the script speak only through two files here. A pipe would not do: a daemon closes
every descriptor, and the process that started the courier may be a worker that is long gone.
"""

import contextlib
import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

import orjson

from passlight.store import old_records, run_folder


@dataclass(frozen=True)
class DeliveryState:
    """How far a run's delivery has come."""

    pid: int | None = None
    """The id of the courier, which is the process that delivers the run."""
    sent: int = 0
    done: bool = False
    failed_at: str | None = None
    """The destinations that did not get everything, each with the reason in brackets."""
    refused: bool = False
    """Whether a collector refused records, so that sending them again as they are is no use."""
    undelivered: int | None = None
    """How many records are missing there, if that is known."""
    unreadable: int = 0
    """How many lines held no record, and so could not be sent."""
    notes: tuple[str, ...] = ()
    """One message for each export that could not be set up."""
    warnings: tuple[str, ...] = ()
    """What collectors said about records that they took."""

    @property
    def is_complete(self) -> bool:
        """Whether every collector has all that could be sent."""
        return self.done and self.failed_at is None and not self.notes

    def as_json(self) -> bytes:
        """Serializes the state for its file."""
        return orjson.dumps(dataclasses.asdict(self))


def save(folder: Path, state: DeliveryState) -> None:
    """Replaces the saved state in one step. A folder that is gone or read-only is left alone."""
    partial = folder / f"{run_folder.DELIVERY}.{os.getpid()}"
    with contextlib.suppress(OSError):
        partial.write_bytes(state.as_json())
        partial.replace(folder / run_folder.DELIVERY)


def load(folder: Path) -> DeliveryState | None:
    """Reads the state. Returns None if the run was never meant for a collector.

    A damaged file reads as a run that has not been delivered.
    """
    path = folder / run_folder.DELIVERY
    if not path.is_file():
        return None
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError):
        saved = old_records.DELIVERY_FIELDS | orjson.loads(path.read_bytes())
        known = {field.name: saved[field.name] for field in dataclasses.fields(DeliveryState)}
        state = DeliveryState(**known)
        return dataclasses.replace(state, notes=tuple(state.notes), warnings=tuple(state.warnings))
    return DeliveryState()
