"""The command that lists runs, and removes old ones."""

from pathlib import Path
from typing import TYPE_CHECKING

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
from passlight.store import removing

if TYPE_CHECKING:
    from passlight.views.run_list import ListedRun

_DAY = 86400


def _only_ours(listed: "list[ListedRun]") -> "list[ListedRun]":
    """Returns the runs that passlight wrote whole. Says why each other folder is kept."""
    ours = []
    for run in listed:
        if reason := removing.why_not_ours(run.folder):
            text.say(f"kept {run.folder.name}: {reason}")
        else:
            ours.append(run)
    return ours


def _remove(candidates: "list[ListedRun]", force: bool) -> "list[ListedRun]":
    """Removes the runs that are safe to remove, and returns them. Says why any other is kept."""
    removed = []
    for run in candidates:
        if run.reason_to_keep and not force:
            text.say(f"kept {run.folder.name}: {run.reason_to_keep}; --force removes it")
        else:
            removing.remove_run(run.folder)
            removed.append(run)
    return removed


@click.command(epilog="FOLDER is a folder of runs. Default: PASSLIGHT_DIR.")
@click.argument("folder", type=PATH, required=False)
@click.option("--prune", is_flag=True, help="Remove the runs that have ended and been delivered.")
@click.option(
    "--keep", type=click.IntRange(min=0), default=0, help="With --prune, keep the newest N runs."
)
@click.option(
    "--older-than",
    type=click.FloatRange(min=0),
    default=0,
    metavar="DAYS",
    help="With --prune, remove only runs that are at least this old.",
)
@click.option(
    "--force", is_flag=True, help="With --prune, also remove running and undelivered runs."
)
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
    listed = list_runs(folder or Path(text.path(load_settings().dir)), headline)
    if not prune:
        return tables.write(runs_table(listed), form, everything)
    old_enough = [
        run
        for run in _only_ours(listed)[keep:]
        if not older_than or run.age_seconds >= older_than * _DAY
    ]
    removed = _remove(old_enough, force)
    freed = text.size(sum(run.size_bytes for run in removed))
    print(
        f"Removed {text.plural(len(removed), 'run')} ({freed}); {len(listed) - len(removed)} left."
    )
