"""The command that hands out the reproducer of a problem."""

from pathlib import Path

import click

from passlight import text
from passlight.cli.opening import open_run
from passlight.cli.options import ABOUT_RUN, program_option, run_argument
from passlight.errors import InputError
from passlight.events import Diagnosis, Reproducer
from passlight.store import run_folder
from passlight.store.runs import Run
from passlight_exporters.terminal import printable


def _why_there_is_none(run: Run) -> str:
    reasons = [reproducer.reason for reproducer in run.events(Reproducer)]
    problems = [diagnosis for diagnosis in run.events(Diagnosis) if diagnosis.about != "speed"]
    if reasons:
        return reasons[0]
    if problems:
        return problems[0].reason or "no piece of the exported program shows the problem"
    if "diagnose" in ((run.root.verbose if run.root else None) or ()):
        return "it has no failure and no mismatch that could be replayed"
    return "run the script with PASSLIGHT_VERBOSE=diagnose"


@click.command(epilog=ABOUT_RUN)
@run_argument
@click.option(
    "-o", "--output", type=Path, help="The file to write. Without it, the script is printed."
)
@click.option("--number", type=click.IntRange(min=1), help="Which one, if the run has several.")
@program_option
def repro(run: Path | None, output: Path | None, number: int | None) -> None:
    """Writes a script that shows a problem, with none of your names, source or weights.

    The script exits with 1 while the fault is there, and with 0 once it is gone.
    """
    from passlight.views.experiment_results import offered_reproducers

    opened = open_run(run)
    offered = offered_reproducers(opened)
    if not offered:
        raise InputError(f"this run has no reproducer: {_why_there_is_none(opened)}")
    if (number or 1) > len(offered):
        raise InputError(f"this run has only {text.plural(len(offered), 'reproducer')}")
    reproducer = offered[(number or 1) - 1]
    path = str(reproducer.path)
    if Path(path).is_absolute():
        raise InputError(f"that reproducer holds real weights, so it is kept apart, in {path}")
    source = run_folder.file_inside(opened.folder, path).read_text("utf-8", errors="replace")
    if output is None:
        click.echo("\n".join(map(printable, source.splitlines())))
    else:
        output.write_text(source, encoding="utf-8")
        click.echo(f"Wrote {printable(str(output))} ({printable(reproducer.reason)}).")
    if number is None and len(offered) > 1:
        text.say(f"this is the first of {len(offered)} reproducers; --number picks another")
