"""The `passlight` command."""

import os
import sys
from typing import Annotated

import typer

from passlight import __version__, settings, text
from passlight.cli import compiling, housekeeping, launching, profiling, programs, sharing
from passlight.cli.options import load_settings
from passlight.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(launching.demo)
app.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})(
    launching.run
)
for _command in (
    *(
        compiling.why,
        compiling.numerics,
        compiling.ops,
        compiling.passes,
        compiling.graph,
        compiling.memory,
    ),
    *(profiling.profile, profiling.ingest, sharing.send, sharing.diff, sharing.report),
    *(programs.inspect, programs.size, profiling.annotate),
    housekeeping.runs,
    launching.doctor,
):
    app.command()(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"passlight {__version__}")
        raise typer.Exit


@app.callback()
def _before_any(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The tracer for ExecuTorch. Record a run with PASSLIGHT_VERBOSE=1, then ask it questions."""
    if load_settings().verbose.help:
        text.say_block(settings.help_text())


def main() -> None:
    """Runs a command. Bad input ends it with one message and the status 2."""
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="passlight")
    except InputError as error:
        text.say(str(error))
        sys.exit(2)
    except MemoryError:
        text.say("this needs more memory than there is")
        sys.exit(2)
    except OSError as error:
        text.say(f"{error.filename or 'output'}: {error.strerror or error}")
        os._exit(2)
