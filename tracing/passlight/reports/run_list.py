"""The runs in a folder: the state, age, size and headline of each."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from passlight import text
from passlight.errors import InputError
from passlight.events import Failure
from passlight.reports import summary
from passlight.reports.tables import Table
from passlight.store import deliveries, finding, following, run_folder
from passlight.store.runs import Run
from passlight.store.span_pairs import start_ns

State = Literal["running", "done", "failed", "died", "unended", "unreadable"]
"""`unended` is a run with no end whose processes cannot be looked up."""

_COLUMNS = ["run", "state", "delivered", "age_seconds", "size_bytes", "headline"]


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

    @property
    def reason_to_keep(self) -> str | None:
        """Why removing it could lose something that the user still wants."""
        if self.state in ("running", "unended"):
            return "it is running" if self.state == "running" else "it may be running"
        if self.state == "unreadable":
            return "it cannot be read"
        return "it has not been delivered" if self.delivered is False else None


def _state(run: Run) -> State:
    is_live = following.is_being_written(run.folder)
    if run.root is None or run.root.unfinished:
        if is_live is None:
            return "unended"
        return "running" if is_live else "died"
    if is_live and following.has_live_children(run.folder):
        return "running"
    return "failed" if run.root.status == "error" or run.events(Failure) else "done"


def _listed(folder: Path) -> ListedRun:
    delivery, size = deliveries.load(folder), run_folder.folder_size(folder)
    delivered = None if delivery is None else delivery.is_complete
    try:
        run = Run(folder, summary.NOT_NEEDED)
    except (InputError, OSError) as error:
        age = time.time() - folder.stat().st_mtime
        return ListedRun(folder, "unreadable", delivered, age, size, str(error))
    began = start_ns(run.root) / 1e9 if run.root else folder.stat().st_mtime
    return ListedRun(
        folder, _state(run), delivered, time.time() - began, size, summary.headline(run)
    )


def list_runs(parent: Path) -> list[ListedRun]:
    """The runs directly inside `parent`, the newest first."""
    if not parent.is_dir():
        raise InputError(f"{parent} is not a folder; record a run with PASSLIGHT_VERBOSE=1")
    if run_folder.event_files(parent):
        raise InputError(f"{parent} is one run; name the folder that holds it")
    return sorted(map(_listed, finding.runs_in(parent)), key=lambda each: each.age_seconds)


def _age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def runs_table(runs: list[ListedRun]) -> Table:
    """What `passlight runs` prints."""
    rows = [
        vars(each) | {"run": each.folder.name, "age_seconds": round(each.age_seconds)}
        for each in runs
    ]
    total = text.size(sum(each.size_bytes for each in runs))
    cells = {
        "age": lambda row: _age(row["age_seconds"]),
        "size": lambda row: text.size(row["size_bytes"]),
        "delivered": lambda row: {True: "yes", False: "no", None: ""}[row["delivered"]],
    }
    shown = ["run", "state", "delivered", "age", "size", "headline"]
    return Table(_COLUMNS, rows, shown, (), [f"{text.plural(len(runs), 'run')}, {total}."], cells)
