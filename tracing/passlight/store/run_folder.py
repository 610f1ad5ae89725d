"""Names the files in a run folder.

The process that made the run, its owner, appends to `events.jsonl`, and each child process to a
file of its own, so no two writers share a file. A `trace` block inside a run has files of its own
too, whose names hold the block's tag. Paths in records are relative to the folder, so a run can be
moved.
"""

import contextlib
from pathlib import Path

from passlight.errors import InputError

OWNER_EVENTS = "events.jsonl"
OTHER_EVENTS = "events.{writer}.jsonl"
GRAPHS = "graphs"
MAPS = "maps"
PROGRAM = "program"
"""The run of the `.pte` that a run was given, if it did not compile that itself."""
REPRODUCERS = "repro"
DELIVERY = "delivery.json"
DELIVERY_ORDER = "delivery.finish"
UNWRITTEN = "unwritten.{pid}"
WRITE_ORDER = "unwritten.{pid}.wanted"
RUNNING = "running.{pid}"


def events_file(folder: Path, child_pid: int | None, block: str = "") -> Path:
    """Returns the file that a child process appends to, or the owner's file for None.

    `block` is the tag of the `trace` block that the process is in, if that lies inside the run.
    """
    writer = ".".join(str(part) for part in (child_pid, block) if part)
    if not writer:
        return folder / OWNER_EVENTS
    return folder / OTHER_EVENTS.format(writer=writer)


def structure_of(fingerprint: str) -> str:
    """Returns the part of a fingerprint that is equal for programs that differ only in weights."""
    return fingerprint.partition("-")[0]


def block_of(file_name: str) -> str:
    """Returns the tag of the block that an event file belongs to, or "" if there is none.

    The tag of a block begins with the tags of the blocks around it.
    """
    writer = file_name.removesuffix(".jsonl").rpartition(".")[2]
    return writer if writer.startswith("b") else ""


def event_files(folder: Path, block: str = "") -> list[Path]:
    """Lists the owner's event file and then the others, or only the files of one block.

    The list is empty for a folder that is no run.
    """
    others = sorted(folder.glob(OTHER_EVENTS.format(writer="*")))
    paths = [*folder.glob(OWNER_EVENTS), *others]
    return [path for path in paths if path.is_file() and block_of(path.name).startswith(block)]


def child_pid_of(file_name: str) -> int | None:
    """Returns the id of the child process that writes an event file, or None for an owner's."""
    number = file_name.removeprefix("events.").partition(".")[0]
    return int(number) if number.isdecimal() else None


def child_files(folder: Path, block: str = "") -> dict[int, Path]:
    """Returns the event files of the child processes, by process id."""
    files = {child_pid_of(path.name): path for path in event_files(folder, block)}
    return {pid: path for pid, path in files.items() if pid is not None}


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
