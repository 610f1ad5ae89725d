"""The commands that take a program's file, and the executing of one for `profile --run`."""

import os
import subprocess
import sys
from pathlib import Path

import click

from passlight import text
from passlight.cli.opening import names_a_file, open_run
from passlight.cli.options import (
    PATH,
    all_option,
    format_option,
    load_settings,
    map_option,
    program_option,
)
from passlight.cli.program_files import (
    read_program,
    read_program_file,
    save_program,
)
from passlight.errors import InputError
from passlight.reports import screen, tables
from passlight.reports.tables import Format


@click.command(epilog="FILE is a .pte, .bpte or .ptd.")
@click.argument("file", type=PATH)
@map_option
@format_option
@all_option
def inspect(file: Path, source_map: Path | None, form: Format, everything: bool) -> None:
    """Sums up a .pte on one screen. Shows methods, inputs, outputs, backends, kernels
    and memory.
    """
    from passlight.reports.inspection_screen import inspection_lines, inspection_table
    from passlight.views.inspection import Inspection

    anatomy, known = read_program_file(file, source_map, find_duplicates=False)
    inspection = Inspection(file.name, anatomy, known)
    if form is Format.TABLE:
        screen.show(inspection_lines(inspection, everything))
    else:
        tables.write(inspection_table(inspection), form)


@click.command(epilog="It takes a run, or a .pte, .bpte or .ptd.")
@click.argument("source", metavar="[RUN or FILE]", type=PATH, required=False)
@click.option(
    "--by", help="Group by kind, dtype, parameter, module, line, delegate, backend, method or file."
)
@map_option
@program_option
@format_option
@all_option
def size(
    source: Path | None,
    by: str | None,
    source_map: Path | None,
    form: Format,
    everything: bool,
) -> None:
    """Shows where a program's bytes go, and what it holds twice."""
    from passlight.reports.size_tables import size_table
    from passlight.views.fallback_groups import compile_run
    from passlight.views.program_size import Size
    from passlight.views.saved_programs import program_or_run

    if source is not None and names_a_file(source):
        view = Size(read_program_file(source, source_map, find_duplicates=True)[0].shipped_parts)
    else:
        view = Size.of(program_or_run(compile_run(open_run(source))))
    tables.write(size_table(view, by), form, everything)


def run_program(
    path: Path | None, method: str | None, shapes: str | None, calls: int, data: Path | None
) -> Path:
    """Executes a program in a traced process of its own, and returns that run's folder."""
    from passlight.cli.supervising import run_of
    from passlight.exercise import Order, chosen_method, chosen_shapes
    from passlight.reports.why import why_page
    from passlight.views.overview import Overview

    if path is None:
        raise InputError("--run needs a .pte or .bpte file")
    anatomy, _ = read_program(path, find_duplicates=False)
    name = chosen_method(anatomy, method)
    if anatomy.external and data is None:
        data = next((path.parent / beside for beside in anatomy.data_files), None)
        if data is None:
            raise InputError(f"{path} keeps its weights in a .ptd file; name that with --data")
    order = Order(
        str(path), name, chosen_shapes(anatomy, name, shapes), calls, str(data) if data else None
    )
    loaded = load_settings("1")
    exports = ",".join(loaded.export - {"console"} | {"file"})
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
    if (folder := run_of(child.pid, Path(loaded.dir))) is None:
        raise InputError(f"{path} could not be run: {said}")
    if child.returncode:
        screen.show(why_page(Overview.about(open_run(folder))), to_stderr=True)
        sys.exit(1)
    save_program(folder, path)
    text.say(f"recorded in {text.path(folder)}")
    return folder
