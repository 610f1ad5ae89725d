"""The table that `passlight size` prints."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from passlight import text
from passlight.events import codec
from passlight.reports.tables import ReportTable, shown_keys
from passlight.store.parts import ABSENT_FILE
from passlight.views.program_size import Size
from passlight.views.rows import Row, grouping_keys

_COLUMNS = ["bytes", "share", "kind", "name", "dtype", "sizes", "module"]
_COLUMNS += ["model_file", "model_line", "method", "backend", "delegate_index"]
_COLUMNS += ["duplicate_of", "name_from", "key", "file"]
_GROUPINGS = {
    "kind": ("kind",),
    "dtype": ("kind", "dtype"),
    "parameter": ("kind", "name"),
    "module": ("kind", "module"),
    "line": ("kind", "model_file", "model_line"),
    "delegate": ("method", "backend", "delegate_index"),
    "backend": ("backend",),
    "method": ("method",),
    "file": ("file",),
}
_CELLS: dict[str, Callable[[Row], str]] = {
    "name": lambda row: row.get("name") or text.shorten(row.get("key") or "", 20),
    "backend": lambda row: row.get("backend") or "",
}
_NO_GROUP = {
    "backend": "(outside delegates)",
    "dtype": "(unknown)",
    "file": "(the .pte)",
    "line": "(no model line)",
    "method": "(no one method)",
    "module": "(root, or unknown)",
    "name": "(no name)",
}
"""What to call the group of the parts that have no value in a column."""


def _grouped(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """Adds up the bytes of the rows that agree in the columns `keys`."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(key) for key in keys)].append(row)
    return [
        {key: group[0].get(key) for key in keys} | {"bytes": sum(row["bytes"] for row in group)}
        for group in groups.values()
    ]


def _group_cells(shown: Sequence[str]) -> dict[str, Callable[[Row], str]]:
    """Returns the cells of a grouped table, in which the group with no value gets a label."""
    column = "backend" if "backend" in shown else shown[-1]

    def cell(row: Row) -> str:
        value = text.qualified_place(row) if column == "line" else row.get(column)
        # The kind is label enough for a part such as padding.
        if value or row.get("kind") not in (None, "weight"):
            return str(value or "")
        return _NO_GROUP.get(column, "")

    return {column: cell}


def _notes(size: Size) -> list[str]:
    notes = []
    weights = size.weights
    if weights and not any(weight.name for weight in weights):
        notes.append(
            "Weights have no names: that needs the source map of a traced compile "
            "(passlight size --map)."
        )
    if any(weight.name_from for weight in weights):
        notes.append(
            "A weight that was quantized or fused is named after the module that reads it."
        )
    if any(weight.file == ABSENT_FILE for weight in weights):
        notes.append(
            "Weights whose .ptd file is not beside the program count as the program describes "
            "them, so a tied one may count twice."
        )
    if size.programs > 1:
        notes.append(f"The run made {size.programs} programs; --program picks one.")
    return notes


def size_table(size: Size, by: str | None = None) -> ReportTable:
    """Builds a table with a row for each part, or each group of `--by`, the largest first."""
    rows = list(map(codec.fields_of, size.parts))
    shown = ["kind", "name", "dtype", "sizes", "backend", "line", "duplicate_of"]
    if any(part.file for part in size.parts):
        shown.append("file")
    cells = _CELLS
    if by is not None:
        keys = grouping_keys(by, _GROUPINGS)
        rows = _grouped(rows, keys)
        shown = shown_keys(keys)
        cells = _group_cells(shown)
    if size.missing:
        return ReportTable(_COLUMNS, [], missing=size.missing)
    rows = [row | {"share": row["bytes"] / size.total} for row in rows]
    rows.sort(key=lambda row: -row["bytes"])
    lead = [size.headline]
    if size.duplicated:
        lead.append(f"{text.size(size.duplicated)} of that are copies of other weights.")
    return ReportTable(_COLUMNS, rows, ["bytes", "share", *shown], lead, _notes(size), cells)
