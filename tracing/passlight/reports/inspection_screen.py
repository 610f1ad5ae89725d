"""The screen and the table that `passlight inspect` prints."""

from collections import defaultdict
from collections.abc import Sequence

from rich.text import Text

from passlight import text
from passlight.reports.screen import line
from passlight.reports.tables import ReportTable
from passlight.views.inspection import Inspection
from passlight.views.program_size import Size
from passlight.views.rows import Row

_COLUMNS = [
    "section",
    "method",
    "name",
    "value",
    "dtype",
    "sizes",
    "dynamic",
    "layout",
    "bytes",
    "needs",
    "model_name",
]
_MOST = {"input": 6, "output": 4, "state": 2, "weight": 4, "constant": 12, "kernel": 12}
"""How many rows of each section fit the screen, for each method or library."""


def _worded(section: str, rows: Sequence[Row], most: int, needs: str | None) -> list[str]:
    """Words the first `most` rows of one section, and says how many more there are."""
    if section == "kernel":
        return [f"{needs}: {text.some((row['name'] for row in rows), most)}"]
    if section == "constant":
        return [
            text.some((f"{row['name']} = {text.shorten(row['value'], 40)}" for row in rows), most)
        ]
    if section == "arena":
        return [" + ".join(row["value"] for row in rows)]
    cells = ((row.get("name"), row.get("model_name"), row["value"], needs) for row in rows[:most])
    worded = ["  ".join(filter(None, cell)) for cell in cells]
    if len(rows) > most:
        rest = text.size(sum(row.get("bytes", 0) for row in rows[most:]))
        worded.append(f"and {len(rows) - most:,} more, of {rest}")
    return worded


def inspection_table(inspection: Inspection) -> ReportTable:
    """Builds a table of every fact, for the formats that programs read."""
    return ReportTable(_COLUMNS, inspection.rows(), ["section", "method", "name", "value", "needs"])


def _sections(inspection: Inspection) -> dict[tuple[str | None, str, str | None], list[Row]]:
    """Groups the rows by their method, their section, and what a runtime needs for them."""
    sections = defaultdict(list)
    for row in inspection.rows():
        method = None
        if row["section"] in ("input", "output", "arena", "state"):
            method = row["method"]
        sections[method, row["section"], row.get("needs")].append(row)
    return sections


def inspection_lines(inspection: Inspection, everything: bool) -> list[Text]:
    """Builds the screen. Each section shows only its first few rows, unless `everything` is set."""
    headline = Size(inspection.anatomy.shipped_parts).headline
    lines = [line((inspection.name, "bold"), f"  {headline}", width=None)]
    last_method = None
    for (method, section, needs), rows in _sections(inspection).items():
        if method not in (None, last_method):
            lines.append(line((method, "bold")))
        last_method = method
        most = len(rows) if everything else _MOST.get(section, len(rows))
        label = section if method is None else f"  {section}"
        for words in _worded(section, rows, most, needs):
            lines.append(line((label.ljust(10), "dim"), words, width=None))
            label = ""
    return lines
