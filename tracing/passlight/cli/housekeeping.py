"""The command that lists runs, and removes old ones."""

import shutil
from pathlib import Path

import click

from passlight import text
from passlight.cli.options import (
    PATH,
    all_option,
    format_option,
    load_settings,
)
from passlight.errors import InputError
from passlight.reports import tables
from passlight.reports.tables import Format

_DAY = 86400


@click.command(epilog="FOLDER is a folder of runs. Default: PASSLIGHT_DIR.")
@click.argument("folder", type=PATH, required=False)
@click.option("--prune", is_flag=True, help="Remove the runs that have ended and been delivered.")
@click.option(
    "--keep", type=click.IntRange(min=0), default=0, help="With --prune: keep the newest N."
)
@click.option(
    "--older-than",
    type=click.FloatRange(min=0),
    default=0,
    metavar="DAYS",
    help="With --prune: only runs this old.",
)
@click.option("--force", is_flag=True, help="With --prune: running and undelivered ones too.")
@format_option
@all_option
def runs(
    folder: Path | None,
    prune: bool,
    keep: int,
    older_than: float,
    force: bool,
    form: Format,
    everything: bool,
) -> None:
    """Lists runs, or removes old ones. Shows each one's state, age, size and headline."""
    from passlight.reports.run_table import runs_table
    from passlight.reports.summary import headline
    from passlight.views.run_list import list_runs

    if not prune and (keep or older_than or force):
        raise InputError("--keep, --older-than and --force go with --prune")
    found = list_runs(folder or Path(text.path(load_settings().dir)), headline)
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
