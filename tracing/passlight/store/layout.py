"""Where things lie in a run folder.

The process that made the run, its owner, appends to `events.jsonl`, and each child process to a
file of its own, so no two writers share a file. Paths in records are relative to the folder, so a
run can be moved.
"""

from pathlib import Path

from passlight.errors import InputError

OWNER_EVENTS = "events.jsonl"
CHILD_EVENTS = "events.{pid}.jsonl"
GRAPHS = "graphs"
MAPS = "maps"


def events_file(folder: Path, child_pid: int | None) -> Path:
    """The file that a child appends to, or with None, the owner."""
    return folder / (OWNER_EVENTS if child_pid is None else CHILD_EVENTS.format(pid=child_pid))


def event_files(folder: Path) -> list[Path]:
    """The owner's file first, then its children's. Empty if the folder is no run."""
    return [*folder.glob(OWNER_EVENTS), *sorted(folder.glob(CHILD_EVENTS.format(pid="*")))]


def otlp_file(folder: Path, signal: str) -> Path:
    """Where the `otlp-file` export writes `traces`, `logs` or `metrics`."""
    return folder / f"otlp-{signal}.jsonl"


def file_inside(folder: Path, relative: str) -> Path:
    """The file that a record points to. A run from someone else cannot point outside itself."""
    path = (folder / relative).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise InputError(f"{relative} is not a file in {folder}")
    return path
