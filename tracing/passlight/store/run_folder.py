"""Names the files in a run folder.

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
REPRODUCERS = "repro"
DELIVERY = "delivery.json"
DELIVERY_ORDER = "delivery.finish"
UNWRITTEN = "unwritten.{pid}"
WRITE_ORDER = "unwritten.{pid}.wanted"


def events_file(folder: Path, child_pid: int | None) -> Path:
    """Returns the file that a child process appends to, or the owner's file for None."""
    if child_pid is None:
        return folder / OWNER_EVENTS
    return folder / CHILD_EVENTS.format(pid=child_pid)


def event_files(folder: Path) -> list[Path]:
    """Lists the owner's event file and then the children's. It is empty for any other folder."""
    paths = [*folder.glob(OWNER_EVENTS), *sorted(folder.glob(CHILD_EVENTS.format(pid="*")))]
    return [path for path in paths if path.is_file()]


def child_files(folder: Path) -> dict[int, Path]:
    """Returns the event files of the child processes, by process id."""
    numbers = {path.suffixes[0].lstrip("."): path for path in event_files(folder)}
    return {int(number): path for number, path in numbers.items() if number.isdecimal()}


def folder_size(folder: Path) -> int:
    """Adds up the bytes of a folder's files. A file that vanishes meanwhile is not counted."""
    size = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            if path.is_file():
                size += path.stat().st_size
    return size


def crash_file(folder: Path, pid: int) -> Path:
    """Returns the file in which the signal that ended a process is noted."""
    return folder / f"crash.{pid}.txt"


def otlp_file(folder: Path, signal: str) -> Path:
    """Returns the file to which the `otlp-file` export writes `traces`, `logs` or `metrics`."""
    return folder / f"otlp-{signal}.jsonl"


def file_inside(folder: Path, relative: str) -> Path:
    """Returns the file that a record points to. Raises InputError unless it is inside the run."""
    path = (folder / relative).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise InputError(f"{relative} is not a file in {folder}")
    return path
