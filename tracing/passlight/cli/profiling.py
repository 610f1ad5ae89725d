"""The commands that read run times, from a run or from a device's file."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from passlight import text
from passlight.cli import error_logs
from passlight.cli.opening import open_run
from passlight.cli.options import (
    ABOUT_RUN,
    PATH,
    all_option,
    format_option,
    load_settings,
    map_option,
    method_option,
    program_option,
    progress_bar,
    run_argument,
)
from passlight.cli.program_files import save_program
from passlight.errors import InputError
from passlight.events import OpTiming
from passlight.reports import screen, tables
from passlight.reports.tables import Format
from passlight.store.runs import Run

if TYPE_CHECKING:
    from passlight.profiling.files import Capture
    from passlight.views.run_time import RunTime, Timing

_pte_option = click.option(
    "--pte",
    "program",
    type=PATH,
    help="The program that ran. It gives the op names, and finds the source map.",
)
_tick_option = click.option(
    "--tick-unit",
    default="ns",
    show_default=True,
    help="The length of an ETDump's tick: ns, us, ms, s, 2.5ns, or a rate like 600MHz.",
)


def _capture(
    file: Path, program_path: Path | None, map_path: Path | None, method: str | None, tick: str
) -> "Capture":
    """Reads a device's ETDump or log, with the program and the source map if they are known."""
    from passlight.backends.registry import DEVICES, LOG_FORMATS
    from passlight.profiling.etdumps import KnownProgram
    from passlight.profiling.files import open_capture, parse_tick
    from passlight.readers import pte
    from passlight.store import sourcemap

    program = None
    fingerprint = None
    if program_path:
        program = pte.read(program_path)
        fingerprint = program.fingerprint
    source_map = None
    if map_path is not None:
        source_map = sourcemap.named(map_path, fingerprint)
    elif fingerprint is not None:
        source_map = sourcemap.find(fingerprint, Path(load_settings().dir))
    known = KnownProgram(DEVICES, program, source_map, method)
    with progress_bar("Reading") as progress:
        return open_capture(file, known, LOG_FORMATS, parse_tick(tick), progress)


def _remapped(run: Run, map_path: Path, fingerprint: str | None) -> "list[Timing]":
    """Returns a run's timings, with the model lines of the source map that the user named."""
    from passlight.store import sourcemap
    from passlight.views.mapped_timings import with_map
    from passlight.views.run_time import timings_of

    timings = timings_of(run)
    executed = {timing.fingerprint or "" for timing in timings}
    if fingerprint is None and len(executed) == 1:
        fingerprint = executed.pop()
    whole_calls = [timing for timing in timings if not isinstance(timing, OpTiming)]
    return [*with_map(run.events(OpTiming), sourcemap.named(map_path, fingerprint)), *whole_calls]


def _saved_time(
    run: Run, program: Path | None, map_path: Path | None, method: str | None
) -> "RunTime":
    """Returns a run's times, narrowed to one program and one method if those are given."""
    from passlight.readers import pte
    from passlight.store.run_folder import structure_of
    from passlight.views.run_time import RunTime, timings_of

    timings = timings_of(run)
    fingerprint = None
    if program is not None:
        fingerprint = pte.read(program).fingerprint
    if map_path is not None:
        timings = _remapped(run, map_path, fingerprint)
    if fingerprint is not None:
        wanted = structure_of(fingerprint)
        timings = [timing for timing in timings if structure_of(timing.fingerprint or "") == wanted]
    timings = [timing for timing in timings if method in (None, timing.method)]
    # A run with no timings at all may have executed the method unrecorded. The table says so.
    if not timings and timings_of(run):
        raise InputError(f"this run has no timings of {method or program}")
    return RunTime.from_timings(timings)


@click.command(epilog="It takes a run, an ETDump, or a backend's or oneDNN's log.")
@click.argument("source", metavar="[RUN or FILE]", type=PATH, required=False)
@click.option(
    "--by",
    help="Group by op (the default), line, module, instruction or shape. Join several with commas.",
)
@click.option(
    "--shape",
    help="Show only calls with this input shape, such as 1x256. "
    "With --run, give the shapes of the inputs, such as 1x9,1.",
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
    help="With --run, make this many calls.",
)
@click.option(
    "--data",
    type=PATH,
    help="With --run, the program's .ptd file, if it is not beside the program.",
)
@program_option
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
    """Shows where the run time goes: calls, share and percentiles."""
    from passlight.reports.profile_tables import profile_answer
    from passlight.views.run_time import RunTime

    run = None
    if execute:
        from passlight.cli.program_commands import run_program

        source = run_program(source, method, shape, calls, data)
        shape = None
    if source is not None and not source.is_dir() and source.suffix != ".jsonl":
        capture = _capture(source, program, source_map, method, tick_unit)
        time = RunTime.from_timings(
            timing for method_profile in capture.profiles for timing in method_profile.changed()
        )
        for warning in capture.warnings:
            text.say(f"warning: {warning.reason}")
    else:
        run = open_run(source)
        time = _saved_time(run, program, source_map, method)
    if shape is not None:
        time = time.only_shape(shape)
    tables.write(profile_answer(time, by, run), form, everything)


@click.command(epilog="FILE is an ETDump, a backend's or oneDNN's log, or a log of errors (or -).")
@click.argument("file", type=PATH)
@_pte_option
@map_option
@method_option
@_tick_option
def ingest(
    file: Path, program: Path | None, source_map: Path | None, method: str | None, tick_unit: str
) -> None:
    """Makes a run of a device's file, and exports it like any other. Prints the run's folder."""
    from passlight.profiling.logs import NoProfile
    from passlight.session import Session

    loaded = load_settings("1")
    answer = None
    if error_logs.is_log(file) and (log := error_logs.read_log(file)).failures:
        answer = error_logs.explain_log(log, program, source_map, method)
    capture = None
    if file == error_logs.STANDARD_INPUT and answer is None:
        raise InputError(f"standard input has {error_logs.NO_ERROR}")
    if answer is None:
        try:
            capture = _capture(file, program, source_map, method, tick_unit)
        except NoProfile as error:
            raise InputError(f"{error}, and {error_logs.NO_ERROR}") from None
    elif file.is_file():
        # A log may hold a profile beside its errors. Such a profile needs no program.
        with contextlib.suppress(NoProfile):
            capture = _capture(file, None, None, method, tick_unit)
        # Among a profile's lines, one that merely reads like an error is no failure.
        if capture is not None and answer.is_only_the_apps:
            answer = None
    name = "log" if file == error_logs.STANDARD_INPUT else file.name
    session = Session(dataclasses.replace(loaded, export=loaded.export | {"file"}), name)
    recorder = session.recorder
    kind = "profile" if capture else "log"
    recorder.root_details = dataclasses.replace(recorder.root_details, ingested=kind)
    if capture is not None:
        capture.record(recorder)
    if answer is not None:
        error_logs.record_answer(answer, recorder)
    folder = session.recorder.folder
    save_program(folder, program, source_map)
    delivered = session.close()
    print(text.path(folder))
    if not delivered:
        sys.exit(1)


@click.command(epilog=ABOUT_RUN)
@run_argument
@method_option
@click.option("--shape", help="Show only calls with this input shape, such as 1x256.")
@program_option
@format_option
@all_option
def annotate(
    run: Path | None, method: str | None, shape: str | None, form: Format, everything: bool
) -> None:
    """Shows the model's source with time, fallbacks, bytes and errors."""
    from passlight.reports.listings import annotated_page, annotated_table
    from passlight.views.annotations import Annotations
    from passlight.views.overview import Overview

    overview = Overview.about(open_run(run), method)
    if shape is not None:
        overview = dataclasses.replace(overview, time=overview.time.only_shape(shape))
    if form is Format.TABLE:
        screen.show(annotated_page(Annotations.of(overview), everything))
    else:
        tables.write(annotated_table(Annotations.of(overview)), form)
