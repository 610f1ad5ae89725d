"""Where things lie in a run folder.

The process that made the run, its owner, appends to `events.jsonl`, and each child process to a
file of its own, so no two writers share a file. Paths in records are relative to the folder, so a
run can be moved.
"""

import contextlib
from pathlib import Path

from passlight.errors import InputError

OWNER_EVENTS = "events.jsonl"
CHILD_EVENTS = "events.{pid}.jsonl"
GRAPHS = "graphs"
MAPS = "maps"
DELIVERY = "delivery.json"
DELIVERY_ORDER = "delivery.finish"
UNWRITTEN = "unwritten.{pid}"
WRITE_ORDER = "unwritten.{pid}.wanted"


def events_file(folder: Path, child_pid: int | None) -> Path:
    """The file that a child appends to, or with None, the owner."""
    return folder / (OWNER_EVENTS if child_pid is None else CHILD_EVENTS.format(pid=child_pid))


def event_files(folder: Path) -> list[Path]:
    """The owner's file first, then its children's. Empty if the folder is no run."""
    found = [*folder.glob(OWNER_EVENTS), *sorted(folder.glob(CHILD_EVENTS.format(pid="*")))]
    return [path for path in found if path.is_file()]


def child_files(folder: Path) -> dict[int, Path]:
    """The children's files, by process id."""
    numbers = {path.suffixes[0].lstrip("."): path for path in event_files(folder)}
    return {int(number): path for number, path in numbers.items() if number.isdecimal()}


def folder_size(folder: Path) -> int:
    """The bytes of all of its files. One that goes away meanwhile does not count."""
    size = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            size += path.stat().st_size if path.is_file() else 0
    return size


def crash_file(folder: Path, pid: int) -> Path:
    """Where the signal that ended a process is noted."""
    return folder / f"crash.{pid}.txt"


def otlp_file(folder: Path, signal: str) -> Path:
    """Where the `otlp-file` export writes `traces`, `logs` or `metrics`."""
    return folder / f"otlp-{signal}.jsonl"


def file_inside(folder: Path, relative: str) -> Path:
    """The file that a record points to. A run from someone else cannot point outside itself."""
    path = (folder / relative).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise InputError(f"{relative} is not a file in {folder}")
    return path
