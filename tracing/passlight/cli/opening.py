"""Opens the run that a command's argument stands for."""

from pathlib import Path

from passlight import text
from passlight.cli.options import load_settings, wanted_program
from passlight.cli.program_files import run_of_program
from passlight.store import locating
from passlight.store.runs import OP_KINDS, Run
from passlight.views import programs


def names_a_file(path: Path) -> bool:
    """Whether the path is meant as a program's file, and not as a run."""
    if path.suffix in (".pte", ".bpte", ".ptd"):
        return True
    return path.is_file() and path.suffix != ".jsonl"


def _or_default(path: Path | None) -> Path:
    return path or Path(text.path(load_settings().dir))


def find_run(path: Path | None) -> Path:
    """Returns the folder of the run that `path` stands for, or of the newest in PASSLIGHT_DIR."""
    return locating.find(_or_default(path))


def _read(
    path: Path | None, skip_kinds: tuple[str, ...] = OP_KINDS, keep_lines: bool = False
) -> Run:
    """Reads the run at `path`, or makes a run from a `.pte`. Warns of unreadable lines."""
    if path is not None and names_a_file(path):
        run = Run(run_of_program(path), skip_kinds, keep_lines)
        run.program_file = path
        return run
    run = Run(find_run(path), skip_kinds, keep_lines)
    if run.skipped_lines:
        lines = text.plural(run.skipped_lines, "line")
        text.say(f"skipped {lines} of {run.folder} that held no whole record")
    return run


def _narrowed(run: Run, wanted: str | None) -> Run:
    """Applies `--program`, and says so if that leaves out what the user did not name."""
    narrowed = run if run.program_file else programs.chosen(run, wanted)
    narrowed.wanted_program = wanted
    if narrowed.left_out:
        text.say(narrowed.left_out)
    return narrowed


def open_run(
    path: Path | None, skip_kinds: tuple[str, ...] = OP_KINDS, keep_lines: bool = False
) -> Run:
    """Reads the run or the `.pte` at `path`, with only the programs that the user wants."""
    return _narrowed(_read(path, skip_kinds, keep_lines), wanted_program())


def open_for_gate(path: Path | None) -> tuple[Run, Run | None]:
    """Reads the run that a gate judges, and the run that was ingested after it, if any.

    A gate covers every program, unless `--program` says otherwise.
    """
    if path is not None and names_a_file(path):
        return _read(path), None
    judged, ingested = locating.find_for_gate(_or_default(path))
    run = _narrowed(_read(judged), wanted_program() or programs.ALL)
    return run, _read(ingested) if ingested else None
