"""The commands that read run times, from a run or from a device's file."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from passlight import text
from passlight.cli.options import (
    Everything,
    Method,
    TableFormat,
    load_settings,
    open_run,
    progress_bar,
)
from passlight.errors import InputError
from passlight.events import OpTiming
from passlight.readers import pte
from passlight.reports import tables
from passlight.reports.tables import Format
from passlight.store import sourcemap

if TYPE_CHECKING:
    from passlight.profiling.files import Capture

Pte = Annotated[
    Path | None, typer.Option("--pte", help="The program, for op names and its source map.")
]
Map = Annotated[Path | None, typer.Option("--map", help="A source map, or the run that holds it.")]
Tick = Annotated[
    str,
    typer.Option(
        "--tick-unit", help="An ETDump's tick: ns, us, ms, s, 2.5ns, or a rate like 600MHz."
    ),
]


def _capture(
    file: Path, program_path: Path | None, map_path: Path | None, method: str | None, tick: str
) -> "Capture":
    from passlight.backends.registry import DEVICES, LOG_FORMATS
    from passlight.profiling.etdumps import KnownProgram
    from passlight.profiling.files import open_capture, parse_tick

    program = pte.read(program_path) if program_path else None
    source_map = None
    if map_path is not None:
        source_map = sourcemap.named(map_path, program.fingerprint if program else None)
    elif program is not None:
        source_map = sourcemap.find(program.fingerprint, Path(load_settings().dir))
    known = KnownProgram(DEVICES, program, source_map, method)
    with progress_bar("Reading") as progress:
        return open_capture(file, known, LOG_FORMATS, parse_tick(tick), progress)


def _saved_timings(
    run: Path | None, program: Path | None, map_path: Path | None, method: str | None
) -> list[OpTiming]:
    """A run's timings, narrowed to a program and a method, with the places of a named map."""
    from passlight.reports.mapped_timings import with_map

    timings = open_run(run).events(OpTiming)
    if program is not None:
        fingerprints = [pte.read(program).fingerprint]
    else:
        fingerprints = list({each.fingerprint or "" for each in timings})
    if map_path is not None:
        only = fingerprints[0] if len(fingerprints) == 1 else None
        timings = with_map(timings, sourcemap.named(map_path, only))
    if program is not None:
        wanted = sourcemap.structure_of(fingerprints[0])
        timings = [t for t in timings if sourcemap.structure_of(t.fingerprint or "") == wanted]
    timings = [each for each in timings if method in (None, each.method)]
    if not timings and (program or method):
        raise InputError(f"this run did not execute {method or program}")
    return timings


def profile(
    source: Annotated[
        Path | None,
        typer.Argument(
            metavar="[RUN or FILE]", help="A run, an ETDump, or a backend's or oneDNN's log."
        ),
    ] = None,
    by: Annotated[
        str, typer.Option(help="op, line, module or instruction; or several, with commas.")
    ] = "op",
    program: Pte = None,
    source_map: Map = None,
    method: Method = None,
    tick_unit: Tick = "ns",
    form: TableFormat = Format.TABLE,
    everything: Everything = False,
) -> None:
    """Where the run time goes: calls, total, share and percentiles."""
    from passlight.reports.profile import profile_table

    if source is not None and not source.is_dir() and source.suffix != ".jsonl":
        capture = _capture(source, program, source_map, method, tick_unit)
        timings = capture.timings()
        for warning in capture.warnings:
            text.say(f"warning: {warning.reason}")
    else:
        timings = _saved_timings(source, program, source_map, method)
    tables.write(profile_table(timings, by), form, everything)


def ingest(
    file: Annotated[Path, typer.Argument(help="An ETDump, or a backend's or oneDNN's log.")],
    program: Pte = None,
    source_map: Map = None,
    method: Method = None,
    tick_unit: Tick = "ns",
) -> None:
    """Makes a run of a device's file, and exports it like any other. Prints the run's folder."""
    from passlight.session import Session

    found = load_settings("1")
    capture = _capture(file, program, source_map, method, tick_unit)
    session = Session(dataclasses.replace(found, export=found.export | {"file"}), file.name)
    capture.record(session.recorder)
    folder = session.recorder.folder
    delivered = session.close()
    print(text.path(folder))
    raise typer.Exit(0 if delivered else 1)
