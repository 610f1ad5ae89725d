"""The commands that start ExecuTorch."""

import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from passlight import settings, text
from passlight.cli.options import TableFormat, load_settings
from passlight.errors import InputError
from passlight.reports import tables
from passlight.reports.tables import Format


def _run_python(arguments: list[str], words: str = "1") -> NoReturn:
    from passlight.cli.supervising import supervise

    found = settings.load(os.environ, default=words)
    environment = {**os.environ, "PASSLIGHT_VERBOSE": found.verbose.text}
    supervise([sys.executable, *arguments], environment, Path(found.dir))


def run(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT [ARGS] | -m MODULE [ARGS]", help="What python would get."),
    ],
) -> None:
    """Runs a script under tracing: as with PASSLIGHT_VERBOSE=1, and notes a signal that ends it."""
    if not arguments[0].startswith("-") and not os.path.exists(arguments[0]):
        raise InputError(f"{arguments[0]} does not exist")
    _run_python(arguments)


def demo() -> None:
    """Compiles and runs two built-in models under tracing. It downloads nothing."""
    text.say("importing torch and ExecuTorch, which takes a few seconds …")
    _run_python(["-P", "-m", "passlight.demo"], "1,numerics")


def doctor(form: TableFormat = Format.TABLE) -> None:
    """Versions, each probe's state, whether ops can be timed, and whether the collector answers."""
    from passlight.doctor import examine

    rows = examine(load_settings())
    tables.write(tables.Table(["check", "status", "detail"], rows), form, everything=True)
    raise typer.Exit(any(row["status"] == "failed" for row in rows))
