"""The arguments and options that several commands share."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from passlight import settings
from passlight.errors import InputError
from passlight.reports.tables import Format

PATH = click.Path(path_type=Path, readable=False)
"""A path that is not checked here, so that each reader can say what is wrong with it."""

run_argument = click.argument("run", type=PATH, required=False)
format_option = click.option(
    "--format",
    "-f",
    "form",
    type=click.Choice(Format, case_sensitive=False),
    default=Format.TABLE,
    help="Print the output in this format.",
)
map_option = click.option(
    "--map", "source_map", type=PATH, help="Use this source map, or the one in this run."
)
all_option = click.option(
    "--all", "everything", is_flag=True, help="Show every row, not one screen."
)
method_option = click.option("--method", help="Show only this method.")
_PROGRAM = "passlight.program"
program_option = click.option(
    "--program",
    "which_program",
    metavar="WHICH",
    expose_value=False,
    callback=lambda context, _, value: context.meta.update({_PROGRAM: value}),
    help="Read only this program of the run: its number, its file's name, latest or all.",
)
"""The command itself never sees this option, which `opening` applies to each run that it opens."""
ABOUT_RUN = "RUN is a run, a folder of runs (the newest), or a .pte. Default: PASSLIGHT_DIR."


def wanted_program() -> str | None:
    """Returns the value of the running command's `--program`."""
    context = click.get_current_context(silent=True)
    return context.meta.get(_PROGRAM) if context else None


def load_settings(verbose: str | None = None) -> settings.Settings:
    """Reads the settings. A wrong one raises InputError, whereas a traced script would go on."""
    loaded = settings.load(os.environ, verbose)
    if loaded.problems:
        raise InputError("; ".join(loaded.problems))
    return loaded


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a callback for (done, total). The bar shows on a terminal, for long work."""
    with contextlib.ExitStack() as stack:
        bar = None

        def update(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and done < total and sys.stderr.isatty():
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(label)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total)

        yield update
