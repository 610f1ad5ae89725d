"""The commands that take a program's file, and how the others come to take one too."""

import atexit
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from passlight import text
from passlight.cli.options import (
    PATH,
    all_option,
    format_option,
    load_settings,
    map_option,
    names_a_file,
    open_run,
)
from passlight.errors import InputError
from passlight.reports import page, tables
from passlight.reports.tables import Format

if TYPE_CHECKING:
    from passlight.readers.anatomy import Anatomy
    from passlight.readers.pte import Program
    from passlight.store.parts import WeightName
    from passlight.store.sourcemap import SourceMap


def _read(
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


def _data_files(path: Path, anatomy: "Anatomy") -> dict[Path, int]:
    """The `.ptd` files beside a program, with how many of its weights each has."""
    found = {}
    for other in sorted(path.parent.glob("*.ptd")) if anatomy.external else ():
        with contextlib.suppress(InputError, OSError):
            found[other] = len(anatomy.external.keys() & set(_read(other, None, False)[0].keys))
    return {other: count for other, count in found.items() if count}


def _program(path: Path, find_duplicates: bool) -> "tuple[Anatomy, SourceMap | None]":
    anatomy, source_map = _read(path, None, find_duplicates)
    if anatomy.program is None:
        raise InputError(f"{path} holds weights and no program; inspect and size take it")
    return anatomy, source_map


def run_of_program(path: Path) -> Path:
    """A run folder made of a `.pte`, which lasts until the command ends."""
    from passlight.reports.program_runs import write_run

    anatomy, source_map = _program(path, find_duplicates=True)
    folder = Path(tempfile.mkdtemp(prefix="passlight-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_run(folder, path.name, anatomy, source_map)
    return folder


@click.command(epilog="FILE is a .pte, .bpte or .ptd.")
@click.argument("file", type=PATH)
@map_option
@format_option
@all_option
def inspect(file: Path, source_map: Path | None, form: Format, everything: bool) -> None:
    """One screen on a .pte. Shows methods, inputs and outputs, backends, kernels and memory."""
    from passlight.reports.inspection import Inspection

    anatomy, known = _read(file, source_map, find_duplicates=False)
    beside = {path.name: count for path, count in _data_files(file, anatomy).items()}
    found = Inspection(file.name, anatomy, known, beside)
    if form is Format.TABLE:
        page.show(found.lines(everything))
    else:
        tables.write(found.table(), form)


@click.command(epilog="It takes a run, or a .pte, .bpte or .ptd.")
@click.argument("source", metavar="[RUN or FILE]", type=PATH, required=False)
@click.option("--by", help="kind, dtype, parameter, module, line, delegate, backend or method.")
@map_option
@click.option("--program", type=int, help="A run's lowering, from 1.")
@format_option
@all_option
def size(
    source: Path | None,
    by: str | None,
    source_map: Path | None,
    program: int | None,
    form: Format,
    everything: bool,
) -> None:
    """Where every byte of a program goes, and what it holds twice."""
    from passlight.reports.fallbacks import compile_run
    from passlight.reports.size import Size, size_table

    if source is not None and names_a_file(source):
        found = Size(_read(source, source_map, find_duplicates=True)[0].parts)
    else:
        found = Size.of(compile_run(open_run(source)), program)
    tables.write(size_table(found, by), form, everything)


def run_program(
    path: Path | None, method: str | None, shapes: str | None, calls: int, data: Path | None
) -> Path:
    """Executes a program in a traced process of its own, and gives that run's folder."""
    from passlight.cli.supervising import run_of
    from passlight.exercise import Order, chosen_method, chosen_shapes
    from passlight.reports.why import Findings, why_page

    if path is None:
        raise InputError("--run needs a .pte or .bpte file")
    anatomy, _ = _program(path, find_duplicates=False)
    name = chosen_method(anatomy, method)
    if anatomy.external and (data := data or next(iter(_data_files(path, anatomy)), None)) is None:
        raise InputError(f"{path} keeps its weights in a .ptd file; name that with --data")
    order = Order(
        str(path), name, chosen_shapes(anatomy, name, shapes), calls, str(data) if data else None
    )
    found = load_settings("1")
    exports = ",".join(found.export - {"console"} | {"file"})
    environment = {**os.environ, "PASSLIGHT_VERBOSE": "1", "PASSLIGHT_EXPORT": exports}
    text.say(f"running {name} {text.plural(calls, 'time')}; importing torch takes a few seconds …")
    command = [sys.executable, "-P", "-m", "passlight.exercise", order.as_text()]
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as child:
        said = child.communicate()[1].strip().rpartition("\n")[2]
    if (folder := run_of(child.pid, Path(found.dir))) is None:
        raise InputError(f"{path} could not be run: {said}")
    if child.returncode:
        page.show(why_page(Findings.about(open_run(folder))), to_stderr=True)
        sys.exit(1)
    text.say(f"recorded in {text.path(folder)}")
    return folder
