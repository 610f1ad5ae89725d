"""Reads the `.pte`, `.bpte` or `.ptd` file that a command was given, with its source map."""

import atexit
import contextlib
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from passlight.cli.options import (
    load_settings,
)
from passlight.errors import InputError

if TYPE_CHECKING:
    from passlight.readers.anatomy import Anatomy
    from passlight.readers.pte import Program
    from passlight.store.parts import WeightName
    from passlight.store.sourcemap import SourceMap


def read_program_file(
    path: Path, map_path: Path | None, find_duplicates: bool
) -> "tuple[Anatomy, SourceMap | None]":
    from passlight.backends.registry import BLOB_READERS
    from passlight.readers import anatomy, containers
    from passlight.store import sourcemap

    found: SourceMap | None = None

    def names_for(program: "Program | None") -> "Mapping[str, WeightName]":
        nonlocal found
        if map_path is not None:
            found = sourcemap.named(map_path, program.fingerprint if program else None)
        elif program is not None:
            found = sourcemap.find(program.fingerprint, Path(load_settings().dir))
        return found.weights if found else {}

    with containers.mapped(path) as source:
        return anatomy.dissect(source, str(path), BLOB_READERS, names_for, find_duplicates), found


def data_files_beside(path: Path, anatomy: "Anatomy") -> dict[Path, int]:
    """The `.ptd` files beside a program, with how many of its weights each has."""
    found = {}
    for other in sorted(path.parent.glob("*.ptd")) if anatomy.external else ():
        with contextlib.suppress(InputError, OSError):
            found[other] = len(
                anatomy.external.keys() & set(read_program_file(other, None, False)[0].keys)
            )
    return {other: count for other, count in found.items() if count}


def read_program(path: Path, find_duplicates: bool) -> "tuple[Anatomy, SourceMap | None]":
    anatomy, source_map = read_program_file(path, None, find_duplicates)
    if anatomy.program is None:
        raise InputError(f"{path} holds weights and no program; inspect and size take it")
    return anatomy, source_map


def run_of_program(path: Path) -> Path:
    """A run folder made of a `.pte`, which lasts until the command ends."""
    from passlight.views.program_runs import write_run

    anatomy, source_map = read_program(path, find_duplicates=True)
    folder = Path(tempfile.mkdtemp(prefix="passlight-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_run(folder, path.name, anatomy, source_map)
    return folder
