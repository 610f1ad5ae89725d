"""Finds what a run kept of the `.pte` that it was given: its size, memory plan and graph."""

from passlight.store import run_folder
from passlight.store.runs import Run


def saved_program(run: Run) -> Run | None:
    """Returns the run of the program that `ingest --pte` or `profile --run` read, if any."""
    folder = run.folder / run_folder.PROGRAM
    if not run_folder.event_files(folder):
        return None
    return Run(folder).about(run.method)


def program_or_run(run: Run) -> Run:
    """Returns the run to ask about the finished program: the saved program's, or else this one."""
    return saved_program(run) or run
