"""The commands that read run times, from a run or from a device's file."""

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from passlight import text
from passlight.cli.opening import open_run
from passlight.cli.options import (
    ABOUT_RUN,
    PATH,
    all_option,
    format_option,
    load_settings,
    map_option,
    method_option,
    progress_bar,
    run_argument,
)
from passlight.errors import InputError
from passlight.events import OpTiming
from passlight.reports import screen, tables
from passlight.reports.tables import Format
from passlight.store.runs import Run

if TYPE_CHECKING:
    from passlight.profiling.files import Capture
    from passlight.views.run_time import RunTime

_pte_option = click.option(
    "--pte", "program", type=PATH, help="The program, for op names and its source map."
)
_tick_option = click.option(
    "--tick-unit",
    default="ns",
    show_default=True,
    help="An ETDump's tick: ns, us, ms, s, 2.5ns, or a rate like 600MHz.",
)


def _capture(
    file: Path, program_path: Path | None, map_path: Path | None, method: str | None, tick: str
) -> "Capture":
    from passlight.backends.registry import DEVICES, LOG_FORMATS
    from passlight.profiling.etdumps import KnownProgram
    from passlight.profiling.files import open_capture, parse_tick
    from passlight.readers import pte
    from passlight.store import sourcemap

    program = pte.read(program_path) if program_path else None
    source_map = None
    if map_path is not None:
        source_map = sourcemap.named(map_path, program.fingerprint if program else None)
    elif program is not None:
        source_map = sourcemap.find(program.fingerprint, Path(load_settings().dir))
    known = KnownProgram(DEVICES, program, source_map, method)
    with progress_bar("Reading") as progress:
        return open_capture(file, known, LOG_FORMATS, parse_tick(tick), progress)


def _saved_time(
    run: Run, program: Path | None, map_path: Path | None, method: str | None
) -> "RunTime":
    """A run's times, narrowed to a program and a method, with the places of a named map."""
    from passlight.readers import pte
    from passlight.store import sourcemap
    from passlight.views.mapped_timings import with_map
    from passlight.views.run_time import RunTime, timings_of

    timings, ops = timings_of(run), run.events(OpTiming)
    if program is not None:
        fingerprints = [pte.read(program).fingerprint]
    else:
        fingerprints = list({each.fingerprint or "" for each in timings})
    if map_path is not None:
        only = fingerprints[0] if len(fingerprints) == 1 else None
        wholes = [each for each in timings if not isinstance(each, OpTiming)]
        timings = [*with_map(ops, sourcemap.named(map_path, only)), *wholes]
    if program is not None:
        wanted = sourcemap.structure_of(fingerprints[0])
        timings = [t for t in timings if sourcemap.structure_of(t.fingerprint or "") == wanted]
    timings = [each for each in timings if method in (None, each.method)]
    # A run with no timings at all may have executed it unrecorded, and the table says so.
    if not timings and timings_of(run):
        raise InputError(f"this run has no timings of {method or program}")
    return RunTime.from_timings(timings)


@click.command(epilog="It takes a run, an ETDump, or a backend's or oneDNN's log.")
@click.argument("source", metavar="[RUN or FILE]", type=PATH, required=False)
@click.option(
    "--by", help="op (the default), line, module, instruction or shape; or several, with commas."
)
@click.option(
    "--shape", help="Only calls of this input shape, as 1x256. With --run, the shapes, as 1x9,1."
)
@_pte_option
@map_option
@method_option
@_tick_option
@click.option(
    "--run", "execute", is_flag=True, help="Execute FILE, a .pte or .bpte, on generated inputs."
)
@click.option(
    "--calls",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    help="With --run: how many calls.",
)
@click.option("--data", type=PATH, help="With --run: its .ptd file, unless that is beside it.")
@format_option
@all_option
def profile(
    source: Path | None,
    by: str | None,
    shape: str | None,
    program: Path | None,
    source_map: Path | None,
    method: str | None,
    tick_unit: str,
    execute: bool,
    calls: int,
    data: Path | None,
    form: Format,
    everything: bool,
) -> None:
    """Where the run time goes: calls, total, share and percentiles."""
    from passlight.reports.profile_tables import profile_answer
    from passlight.views.run_time import RunTime

    run = None
    if execute:
        from passlight.cli.program_commands import run_program

        source, shape = run_program(source, method, shape, calls, data), None
    if source is not None and not source.is_dir() and source.suffix != ".jsonl":
        capture = _capture(source, program, source_map, method, tick_unit)
        time = RunTime.from_timings(t for each in capture.profiles for t in each.changed())
        for warning in capture.warnings:
            text.say(f"warning: {warning.reason}")
    else:
        run = open_run(source)
        time = _saved_time(run, program, source_map, method)
    if shape is not None:
        time = time.only_shape(shape)
    tables.write(profile_answer(time, by, run), form, everything)


@click.command(epilog="FILE is an ETDump, or a backend's or oneDNN's log.")
@click.argument("file", type=PATH)
@_pte_option
@map_option
@method_option
@_tick_option
def ingest(
    file: Path, program: Path | None, source_map: Path | None, method: str | None, tick_unit: str
) -> None:
    """Makes a run of a device's file, and exports it like any other. Prints the run's folder."""
    from passlight.session import Session

    found = load_settings("1")
    capture = _capture(file, program, source_map, method, tick_unit)
    session = Session(dataclasses.replace(found, export=found.export | {"file"}), file.name)
    recorder = session.recorder
    recorder.root_details = dataclasses.replace(recorder.root_details, ingested="profile")
    capture.record(recorder)
    folder = session.recorder.folder
    delivered = session.close()
    print(text.path(folder))
    sys.exit(0 if delivered else 1)


@click.command(epilog=ABOUT_RUN)
@run_argument
@method_option
@click.option("--shape", help="Only calls of this input shape, as 1x256.")
@format_option
@all_option
def annotate(
    run: Path | None, method: str | None, shape: str | None, form: Format, everything: bool
) -> None:
    """The model's source, with time, fallbacks, bytes and errors."""
    from passlight.reports.listings import annotated_page, annotated_table
    from passlight.views.annotations import Annotations
    from passlight.views.run_findings import Findings

    found = Findings.about(open_run(run), method)
    if shape is not None:
        found = dataclasses.replace(found, time=found.time.only_shape(shape))
    if form is Format.TABLE:
        screen.show(annotated_page(Annotations.of(found), everything))
    else:
        tables.write(annotated_table(Annotations.of(found)), form)
