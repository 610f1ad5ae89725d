"""The view of a folder of runs: the state, age, size and headline of each run."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from passlight.errors import InputError
from passlight.events import Failure, ProcessDied
from passlight.store import deliveries, following, locating, run_folder
from passlight.store.runs import Run
from passlight.store.span_pairs import start_ns
from passlight.views.overview import NOT_NEEDED
from passlight.views.programs import chosen, programs_of

State = Literal["running", "done", "failed", "died", "unended", "unreadable"]
"""`unended` is a run with no end whose processes cannot be looked up."""


@dataclass(frozen=True)
class ListedRun:
    """One run folder, at a glance."""

    folder: Path
    state: State
    delivered: bool | None
    """None if it was never meant for a collector."""
    age_seconds: float
    size_bytes: int
    headline: str
    models: Sequence[str] = ()
    files: Sequence[str] = ()
    """The names of the `.pte` files that it wrote or loaded."""
    revision: str | None = None

    @property
    def reason_to_keep(self) -> str | None:
        """Why removing the run could lose something that the user wants, if it could."""
        reasons = {
            "running": "it is running",
            "unended": "it may be running",
            "unreadable": "it cannot be read",
        }
        if self.state in reasons:
            return reasons[self.state]
        if self.delivered is False:
            return "it has not been delivered"
        return None


def _state(run: Run) -> State:
    is_live = following.is_being_written(run.folder)
    if run.root is None or run.root.unfinished:
        if is_live is None:
            return "unended"
        return "running" if is_live else "died"
    if is_live and following.has_live_children(run.folder):
        return "running"
    if run.root.status == "error" or any(run.events(kind) for kind in (Failure, ProcessDied)):
        return "failed"
    return "done"


def _listed(folder: Path, headline: Callable[[Run], str]) -> ListedRun:
    delivery = deliveries.load(folder)
    delivered = None if delivery is None else delivery.is_complete
    size = run_folder.folder_size(folder)
    try:
        run = Run(folder, NOT_NEEDED)
    except (InputError, OSError) as error:
        age = time.time() - folder.stat().st_mtime
        return ListedRun(folder, "unreadable", delivered, age, size, str(error))
    began = start_ns(run.root) / 1e9 if run.root else folder.stat().st_mtime
    age = time.time() - began
    listed = ListedRun(folder, _state(run), delivered, age, size, headline(chosen(run, None)))
    revision = ((run.root and run.root.resource) or {}).get("vcs.ref.head.revision")
    files = (name for program in programs_of(run) for name in program.files)
    return replace(
        listed,
        models=list(dict.fromkeys(span.model for span in run.spans if span.stage and span.model)),
        files=list(dict.fromkeys(files)),
        revision=str(revision) if revision else None,
    )


def list_runs(parent: Path, headline: Callable[[Run], str]) -> list[ListedRun]:
    """Lists the runs directly inside `parent`, the newest first. `headline` sums up a run."""
    if not parent.is_dir():
        raise InputError(f"{parent} is not a folder; record a run with PASSLIGHT_VERBOSE=1")
    if run_folder.event_files(parent):
        raise InputError(f"{parent} is one run; name the folder that holds it")
    runs = [_listed(folder, headline) for folder in locating.runs_in(parent)]
    return sorted(runs, key=lambda run: run.age_seconds)
