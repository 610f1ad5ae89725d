"""Tells the files that passlight wrote from the user's own, so that only ours are removed."""

import re
from pathlib import Path

from passlight.store import run_folder

_RUN_NAME = re.compile(r"\d{8}-\d{6}-\w*-[0-9a-f]{6}")
_OUR_FILES = re.compile(
    r"events(\.\d+)?(\.(b\d+)+)?\.jsonl"
    r"|running\.\d+"
    r"|otlp-(traces|logs|metrics)\.jsonl"
    r"|crash\.\d+\.txt"
    r"|delivery\.(finish|json(\.\d+)?)"
    r"|unwritten\.\d+(\.wanted)?"
    rf"|{run_folder.GRAPHS}/(\d+-)?\d{{5,}}-[\w.-]+\.(txt|json)"
    rf"|{run_folder.REPRODUCERS}/\d+-\d+\.py"
    rf"|{run_folder.MAPS}/[0-9a-f-]+\.(json|[0-9a-f]+\.part)"
)
_OUR_FOLDERS = (run_folder.GRAPHS, run_folder.MAPS, run_folder.PROGRAM, run_folder.REPRODUCERS)


def _is_ours(folder: Path, path: Path) -> bool:
    """Whether passlight writes a file or folder like `path` into the run `folder`."""
    name = path.relative_to(folder).as_posix()
    # The run of a saved program has the same kinds of file as the run around it.
    name = name.removeprefix(f"{run_folder.PROGRAM}/")
    if path.is_symlink():
        return False
    if path.is_dir():
        return name in _OUR_FOLDERS
    return _OUR_FILES.fullmatch(name) is not None


def why_not_ours(folder: Path) -> str | None:
    """Says why a folder with an event file is the user's. Returns None if all of it is ours."""
    if folder.is_symlink():
        return "it is a link"
    if not _RUN_NAME.fullmatch(folder.name):
        return "passlight did not give it that name"
    for path in folder.rglob("*"):
        if not _is_ours(folder, path):
            return f"it holds {path.relative_to(folder)}, which passlight did not write"
    return None


def remove_run(folder: Path) -> None:
    """Removes a run's own files, and then its folder. Raises OSError if anything else is left."""
    for path in sorted(folder.rglob("*"), reverse=True):
        if not _is_ours(folder, path):
            continue
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink(missing_ok=True)
    folder.rmdir()
