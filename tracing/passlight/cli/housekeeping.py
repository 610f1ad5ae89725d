"""The command that lists runs, and removes old ones."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from passlight import text
from passlight.cli.options import Everything, TableFormat, load_settings
from passlight.errors import InputError
from passlight.reports import tables
from passlight.reports.tables import Format

_DAY = 86400


def runs(
    folder: Annotated[
        Path | None, typer.Argument(help="A folder of runs. Default: PASSLIGHT_DIR.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove the runs that have ended and been delivered.")
    ] = False,
    keep: Annotated[int, typer.Option(min=0, help="With --prune: keep the newest N.")] = 0,
    older_than: Annotated[
        float, typer.Option(min=0, metavar="DAYS", help="With --prune: only runs this old.")
    ] = 0,
    force: Annotated[
        bool, typer.Option("--force", help="With --prune: running and undelivered ones too.")
    ] = False,
    form: TableFormat = Format.TABLE,
    everything: Everything = False,
) -> None:
    """Lists runs with their state, age, size and headline; removes old ones on request."""
    from passlight.reports.run_list import list_runs, runs_table

    if not prune and (keep or older_than or force):
        raise InputError("--keep, --older-than and --force go with --prune")
    found = list_runs(folder or Path(text.path(load_settings().dir)))
    if not prune:
        return tables.write(runs_table(found), form, everything)
    removed = []
    for run in found[keep:]:
        if older_than and run.age_seconds < older_than * _DAY:
            continue
        if run.folder.is_symlink():
            text.say(f"kept {run.folder.name}: it is a link")
        elif run.reason_to_keep and not force:
            text.say(f"kept {run.folder.name}: {run.reason_to_keep}; --force removes it")
        else:
            shutil.rmtree(run.folder)
            removed.append(run)
    freed = text.size(sum(run.size_bytes for run in removed))
    print(
        f"Removed {text.plural(len(removed), 'run')} ({freed}); {len(found) - len(removed)} left."
    )
