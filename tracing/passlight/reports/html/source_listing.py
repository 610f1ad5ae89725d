"""Arranges the annotated source as the rows of the page's listings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from passlight.reports import listings
from passlight.views.annotations import AnnotatedFunction, Annotations, LineFacts


@dataclass(frozen=True)
class SourceRow:
    """A source line with its figures. A line that is shown only as context has no facts."""

    number: int
    code: str
    facts: LineFacts | None
    cells: Mapping[str, str]
    remarks: Sequence[listings.Remark]
    share: float
    follows_a_gap: bool


@dataclass(frozen=True)
class Listing:
    """One function, with every line that the run knows something of."""

    function: AnnotatedFunction
    title: tuple[str, str, str]
    """The function's name, its file, and its share of run time."""
    rows: Sequence[SourceRow]


def _listing(view: Annotations, function: AnnotatedFunction) -> Listing:
    rows: list[SourceRow] = []
    for line in listings.listed(function, function.lines, context=1):
        facts = line.facts
        row = SourceRow(
            line.number,
            line.code,
            facts,
            listings.cells(view, facts),
            listings.remarks(facts) if facts else (),
            view.share(facts.ns) if facts else 0.0,
            bool(rows) and line.number > rows[-1].number + 1,
        )
        rows.append(row)
    return Listing(function, listings.title(view, function), rows)


@dataclass(frozen=True)
class AnnotatedSource:
    """The page's version of `passlight annotate --all`, with fewer lines of context."""

    functions: Sequence[Listing]
    headings: Mapping[str, str]
    """The heading of each column of figures that is not empty on every line."""
    notes: Sequence[str]

    @classmethod
    def of(cls, view: Annotations) -> "AnnotatedSource":
        """Arranges the view, with the costliest function first."""
        functions = [_listing(view, function) for function in view.functions]
        cells = [row.cells for function in functions for row in function.rows]
        headings = {
            key: heading
            for key, heading in listings.HEADINGS.items()
            if any(cell[key] for cell in cells)
        }
        if functions:
            return cls(functions, headings, listings.notes(view))
        return cls((), {}, [str(listings.why_empty(view))])
