"""The command that runs an unmodified exporter with a run's cures and gains."""

import os
import shutil
import tempfile
from pathlib import Path

import click

from passlight import settings, text
from passlight.cli.opening import open_run
from passlight.cli.options import program_option
from passlight.errors import InputError

_COMMAND = "passlight.command"


class _WithCommand(click.Command):
    """A command whose arguments after `--` are another program's command line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command(cls=_WithCommand, context_settings={"allow_extra_args": True})
@click.argument("run", metavar="[RUN] -- COMMAND", type=Path, required=False)
@click.option(
    "--only",
    metavar="NAME",
    multiple=True,
    help="Make only the changes of this name. One that costs accuracy must be named.",
)
@program_option
@click.pass_context
def apply(context: click.Context, run: Path | None, only: tuple[str, ...]) -> None:
    """Runs a command, traced, with the cures and gains that `diagnose` found in RUN.

    It executes the code that RUN holds, so use only runs that you trust.
    """
    from passlight.cli.supervising import exit_as, wait_for
    from passlight.store.apply_plans import Plan
    from passlight.views.applicable import choose

    command = context.meta[_COMMAND]
    if not command or context.args:
        raise InputError("put the command after --, as in: passlight apply -- python export.py")
    if shutil.which(command[0]) is None:
        raise InputError(f"{command[0]} is not a program that can be run")
    opened = open_run(run)
    choice = choose(opened, [name for names in only for name in names.split(",")])
    names = text.some((change.remedy for change in choice.changes), 20)
    text.say(f"applying {names}, from {text.path(opened.folder)}")
    for trial in choice.withheld:
        text.say(f"left out, as it costs accuracy: --only {trial.remedy} ({trial.reason})")
    for trial in choice.clashing:
        text.say(
            f"left out {trial.remedy}, which would undo another change's arguments. To have both, "
            "run this command with PASSLIGHT_VERBOSE=diagnose, and then apply that run."
        )
    loaded = settings.load(os.environ, default="1")
    verbose = loaded.verbose.text if loaded.verbose else "1"
    with tempfile.TemporaryDirectory(prefix="passlight-") as folder:
        plan = Plan(Path(folder), choice.changes)
        plan.save()
        environment = {**os.environ, "PASSLIGHT_VERBOSE": verbose, settings.PLAN: folder}
        status = wait_for(command, environment, Path(loaded.dir))
        refused = plan.noted("refused")
        unmade = [change for change in plan.changes if change not in plan.noted("made")]
    for change in unmade if not refused else ():
        text.say(
            f"{change.remedy} was not applied, since the command did not reach the calls that it "
            "was tried on, in a Python that has passlight. What the command wrote lacks it."
        )
    exit_as(status or int(bool(unmade or refused)))
