"""Reads the `.pte`, `.bpte` or `.ptd` file that a command was given, with its source map."""

import atexit
import contextlib
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from passlight.cli.options import load_settings
from passlight.errors import InputError
from passlight.store import run_folder

if TYPE_CHECKING:
    from passlight.readers.anatomy import Anatomy
    from passlight.readers.pte import Program
    from passlight.store.parts import WeightName
    from passlight.store.sourcemap import SourceMap


def read_program_file(
    path: Path, map_path: Path | None, find_duplicates: bool
) -> "tuple[Anatomy, SourceMap | None]":
    """Dissects a `.pte`, `.bpte` or `.ptd`, and finds its source map and `.ptd` files, if any."""
    from passlight.backends.registry import BLOB_READERS
    from passlight.readers import anatomy, containers
    from passlight.readers.data_files import data_files_beside
    from passlight.store import sourcemap

    source_map: SourceMap | None = None

    def names_for(program: "Program | None") -> "Mapping[str, WeightName]":
        nonlocal source_map
        if map_path is not None:
            source_map = sourcemap.named(map_path, program.fingerprint if program else None)
        elif program is not None:
            source_map = sourcemap.find(program.fingerprint, Path(load_settings().dir))
        if source_map is None:
            return {}
        return source_map.weights

    with containers.mapped(path) as source:
        dissected = anatomy.dissect(source, str(path), BLOB_READERS, names_for, find_duplicates)
    return replace(dissected, data_files=data_files_beside(path, dissected)), source_map


def read_program(path: Path, find_duplicates: bool) -> "tuple[Anatomy, SourceMap | None]":
    """Dissects a file that must hold a program. Raises InputError for a `.ptd`."""
    anatomy, source_map = read_program_file(path, None, find_duplicates)
    if anatomy.program is None:
        raise InputError(f"{path} holds weights and no program; inspect and size take it")
    return anatomy, source_map


def run_of_program(path: Path) -> Path:
    """Makes a temporary run folder from a `.pte`. It is removed when the command ends."""
    from passlight.views.program_runs import write_run

    anatomy, source_map = read_program(path, find_duplicates=True)
    folder = Path(tempfile.mkdtemp(prefix="passlight-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_run(folder, path.name, anatomy, source_map)
    return folder


def save_program(run: Path, path: Path | None, map_path: Path | None = None) -> None:
    """Keeps the size, memory plan and graph of the program, if one was given, in a run's folder.

    A damaged program is left out, since a device's log may be about that very damage.
    """
    from passlight.views.program_runs import write_run

    if path is None:
        return
    with contextlib.suppress(InputError):
        anatomy, source_map = read_program_file(path, map_path, find_duplicates=True)
        if anatomy.program is not None:
            folder = run / run_folder.PROGRAM
            folder.mkdir()
            write_run(folder, path.name, anatomy, source_map)
