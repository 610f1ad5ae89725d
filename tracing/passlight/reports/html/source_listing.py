"""The annotated source, as the rows of the page's listings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from passlight.reports import listings
from passlight.views.annotations import AnnotatedFunction, Annotations, LineFacts


@dataclass(frozen=True)
class SourceRow:
    """A line with its figures. One that is only context has no facts."""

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
    """What `passlight annotate --all` prints, with less context."""

    functions: Sequence[Listing]
    headings: Mapping[str, str]
    """Without the columns that are empty on every line."""
    notes: Sequence[str]

    @classmethod
    def of(cls, view: Annotations) -> "AnnotatedSource":
        """The hottest function is first."""
        functions = [_listing(view, function) for function in view.functions]
        cells = [row.cells for each in functions for row in each.rows]
        headings = {k: v for k, v in listings.HEADINGS.items() if any(each[k] for each in cells)}
        if functions:
            return cls(functions, headings, listings.notes(view))
        return cls((), {}, [str(listings.why_empty(view))])
