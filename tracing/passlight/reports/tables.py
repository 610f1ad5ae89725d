"""Defines the table that reports build, and prints it in each of the five formats."""

import csv
import enum
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import orjson
from rich.console import RenderableType
from rich.text import Text

from passlight import text
from passlight.reports import screen
from passlight.views.coverage import Missing
from passlight.views.rows import Row
from passlight_exporters.terminal import printable

SHOWN_ROWS = 25


class Format(enum.StrEnum):
    """The formats of a table. `table` and `markdown` are for people, the others for programs."""

    TABLE = "table"
    TSV = "tsv"
    CSV = "csv"
    JSON = "json"
    MARKDOWN = "markdown"


@dataclass(frozen=True)
class ReportTable:
    """The rows of a report, with the lines that people see above and below them."""

    columns: Sequence[str]
    rows: Sequence[Row]
    for_people: Sequence[str] = ()
    """The columns of the `table` and `markdown` forms; `line` joins the model file and line."""
    lead: Sequence[str] = ()
    notes: Sequence[str] = ()
    cells: Mapping[str, Callable[[Row], str]] = field(default_factory=dict)
    """Columns that are worded for people in a way of their own."""
    missing: Missing | None = None
    """Why rows are absent. It also goes to stderr, so that an empty table is not taken as good."""

    @property
    def footnotes(self) -> list[str]:
        """The lines that people see below the rows."""
        if self.missing:
            return [str(self.missing), *self.notes]
        return list(self.notes)

    @property
    def shown_columns(self) -> list[str]:
        """The columns that people see, without those that are empty in every row."""
        names = self.for_people or self.columns
        return [name for name in names if any(self.cell(row, name) for row in self.rows)]

    def cell(self, row: Row, column: str) -> str:
        """Formats a value for people. The ending of the column's name gives its unit."""
        if column in self.cells:
            return self.cells[column](row)
        value = row.get(column)
        if column == "line":
            return text.qualified_place(row)
        if value is None or isinstance(value, bool):
            return "yes" if value else ""
        if isinstance(value, dict):
            return text.some((f"{name} ×{count}" for name, count in value.items()), 2)
        if column.endswith("_ns"):
            return text.duration(value)
        if column.endswith("bytes"):
            return text.size(value)
        if column.endswith("share"):
            return f"{value:.1%}"
        return str(value)

    def is_numeric(self, column: str) -> bool:
        """Whether the column holds numbers, and so is aligned to the right."""
        return any(type(row.get(column)) in (int, float) for row in self.rows)


def shown_keys(keys: Sequence[str]) -> list[str]:
    """Returns the grouping columns as people see them, with file and line joined as `line`."""
    return ["line" if key == "model_file" else key for key in keys if key != "model_line"]


def heading(column: str) -> str:
    """Returns a column's name as people read it."""
    return column.removesuffix("_ns").replace("_", " ")


def _spreadsheet_cell(value: object) -> object:
    """Formats a value for CSV or TSV, so that a spreadsheet cannot run it as a formula."""
    if isinstance(value, dict):
        value = " ".join(f"{name}:{count}" for name, count in value.items())
    elif isinstance(value, list | bool):
        value = orjson.dumps(value).decode()
    if isinstance(value, float):
        return f"{value:.6f}"
    if not isinstance(value, str):
        return value
    # A spreadsheet would take these for the start of a formula.
    if value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + printable(value)
    return printable(value)


def markdown_text(value: str) -> str:
    """Escapes a user's text, so that Markdown reads it as neither markup nor a mention."""
    # An underscore inside a word is literal, and op names are full of them.
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(value))
    for character, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@&#8203;")):
        escaped = escaped.replace(character, entity)
    return escaped


def _markdown(table: ReportTable) -> str:
    columns = table.shown_columns or list(table.for_people or table.columns)
    rows = [
        list(map(heading, columns)),
        ["---:" if table.is_numeric(column) else "---" for column in columns],
        *([markdown_text(table.cell(row, column)) for column in columns] for row in table.rows),
    ]
    grid = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    return (
        "\n\n".join([*map(markdown_text, table.lead), grid, *map(markdown_text, table.footnotes)])
        + "\n"
    )


def _aligned(table: ReportTable, everything: bool) -> list[RenderableType]:
    """Lays out the table for a terminal, between its lead and its footnotes."""
    import rich.table

    grid = rich.table.Table(box=None, pad_edge=False, header_style="bold")
    columns = table.shown_columns
    rows = table.rows if everything else table.rows[:SHOWN_ROWS]
    for column in columns:
        numeric = table.is_numeric(column)
        grid.add_column(
            heading(column),
            justify="right" if numeric else "left",
            no_wrap=numeric,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(Text(printable(table.cell(row, column))) for column in columns))
    notes = table.footnotes
    if hidden := len(table.rows) - len(rows):
        notes.insert(0, f"{text.plural(hidden, 'more row')}; --all shows them.")
    shown: list[RenderableType] = [screen.line((words, "bold"), width=None) for words in table.lead]
    if rows:
        shown.append(grid)
    return [*shown, *(screen.line((note, "dim"), width=None) for note in notes)]


def write(table: ReportTable, form: Format, everything: bool = False) -> None:
    """Prints the table. The `table` form shows one screen, unless `everything` is asked for."""
    if table.missing and form not in (Format.TABLE, Format.MARKDOWN):
        text.say(str(table.missing))
    if form is Format.TABLE:
        screen.show(_aligned(table, everything))
    elif form is Format.MARKDOWN:
        sys.stdout.write(_markdown(table))
    elif form is Format.JSON:
        rows = [{column: row.get(column) for column in table.columns} for row in table.rows]
        print(orjson.dumps(rows, option=orjson.OPT_INDENT_2).decode())
    else:
        delimiter = "\t" if form is Format.TSV else ","
        writer = csv.writer(sys.stdout, delimiter=delimiter, lineterminator="\n")
        writer.writerow(table.columns)
        writer.writerows(
            [_spreadsheet_cell(row.get(column)) for column in table.columns] for row in table.rows
        )
