"""The table that `passlight runs` prints."""

from passlight import text
from passlight.reports.tables import ReportTable
from passlight.views.run_list import ListedRun

_COLUMNS = ["run", "state", "delivered", "age_seconds", "size_bytes", "headline"]
_COLUMNS += ["models", "files", "revision"]


def runs_table(runs: list[ListedRun]) -> ReportTable:
    """Builds the table that `passlight runs` prints."""
    rows = [
        vars(run) | {"run": run.folder.name, "age_seconds": round(run.age_seconds)} for run in runs
    ]
    total = text.size(sum(run.size_bytes for run in runs))
    cells = {
        "age": lambda row: text.age(row["age_seconds"]),
        "size": lambda row: text.size(row["size_bytes"]),
        "model": lambda row: text.some(row["models"], 2),
        "file": lambda row: text.some(row["files"], 2),
        "revision": lambda row: (row["revision"] or "")[:7],
        "delivered": lambda row: {True: "yes", False: "no", None: ""}[row["delivered"]],
    }
    shown = ["run", "state", "delivered", "age", "size", "model", "file", "revision", "headline"]
    return ReportTable(
        _COLUMNS, rows, shown, (), [f"{text.plural(len(runs), 'run')}, {total}."], cells
    )
