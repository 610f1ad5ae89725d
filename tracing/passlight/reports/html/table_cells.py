"""Gives the page's tables what their filters search and what their columns sort by."""

from passlight.reports.tables import ReportTable
from passlight.views.rows import Row

_FIGURES = {
    "sqnr": "sqnr_db",
    "own": "sqnr_db",
    "output": "output_sqnr_db",
    "in_float": "in_float_sqnr_db",
}
"""The field that holds the number behind each column that is shown in words."""


def uncut_text(table: ReportTable, row: Row) -> str:
    """Returns the text that a row's cells cut off, so that the page's filter can still match it."""
    words = []
    for column in table.for_people or table.columns:
        value = row.get(column)
        if isinstance(value, dict):
            words += list(value)
        elif isinstance(value, str) and table.cell(row, column).endswith("…"):
            words.append(value)
    return " ".join(words)


def sort_value(row: Row, column: str) -> float | None:
    """Returns the number that a cell sorts by, or None for text. A range sorts by its width."""
    value = row.get(_FIGURES.get(column, column))
    if column == "range" and value and len(value) == 2:
        return float(value[1]) - float(value[0])
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return None


def sorts_by_number(table: ReportTable, column: str) -> bool:
    """Whether any cell of the column has a number to sort by."""
    return any(sort_value(row, column) is not None for row in table.rows)
