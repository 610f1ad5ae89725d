"""Finds the run folder that the user means by a path."""

from collections.abc import Container
from pathlib import Path

from passlight.errors import InputError
from passlight.store.records import first_event
from passlight.store.run_folder import event_files


def runs_in(parent: Path, names: Container[str | None] | None = None) -> list[Path]:
    """Lists the run folders directly inside `parent`, in no order: all, or those in `names`."""
    folders = (folder for folder in parent.iterdir() if names is None or folder.name in names)
    return [folder for folder in folders if folder.is_dir() and event_files(folder)]


def _start_time(folder: Path) -> str:
    """Returns the time of a run's first record, or "" if that cannot be read."""
    try:
        first = first_event(folder)
    except (InputError, OSError):
        return ""
    if first is None:
        return ""
    return first.time


def find(path: Path) -> Path:
    """Returns a run's folder, given that folder, one of its event files, or a folder of runs.

    From a folder of runs it picks the run that began last. It goes by the records, because copying
    changes the times of files.
    """
    if path.is_file() and path in event_files(path.parent):
        return path.parent
    if not path.is_dir():
        if path.exists():
            raise InputError(f"{path} is a file, not a run folder")
        raise InputError(f"{path} does not exist; record a run with PASSLIGHT_VERBOSE=1")
    if event_files(path):
        return path
    runs = runs_in(path)
    if not runs:
        raise InputError(f"{path} holds no run; record one with PASSLIGHT_VERBOSE=1")
    return max(runs, key=lambda folder: (_start_time(folder), folder.name))
