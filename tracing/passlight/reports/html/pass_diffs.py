"""Lists each step that changed a graph, with the beginning of its diff."""

from dataclasses import dataclass

from passlight.errors import InputError
from passlight.events import GraphDumped, Span
from passlight.reports.html import usable_dumps
from passlight.reports.html.usable_dumps import Excerpt
from passlight.store.runs import Run
from passlight.views import saved_graphs
from passlight.views.commands import command_on
from passlight.views.pass_costs import pass_row
from passlight.views.rows import Row

MAX_CHANGES = 1000
_DIFF_LINES = 120
_DIFF_BUDGET = 2_000_000
"""The characters that all diffs together may take."""
_SAME_TEXT = (
    "The graph prints the same before and after, so there is no diff. "
    "The step changed only details that a dump leaves out."
)


@dataclass(frozen=True)
class PassDiff:
    """One run of a pass, or a stage that rewrites the graph itself."""

    id: str
    span: Span
    row: Row
    diff: Excerpt


def _diff(run: Run, dump: GraphDumped | None, has_room: bool) -> Excerpt:
    """Returns the beginning of a step's diff, or a note on why the page has none."""
    if dump is None:
        return Excerpt(note=str(usable_dumps.why_absent(run, "diffs")))
    command = command_on(run, "passes", "--diff", dump.path)
    if not has_room:
        return Excerpt(note=f"The page has no room for more diffs. For this one: {command}")
    try:
        lines = saved_graphs.diff_lines(run, dump)[2:]
    except InputError as error:
        return Excerpt(note=usable_dumps.unreadable(error))
    if not lines:
        return Excerpt(note=_SAME_TEXT)
    return Excerpt.of(lines, _DIFF_LINES, command)


def changes_of(run: Run) -> list[PassDiff]:
    """Returns the first `MAX_CHANGES` steps that changed a graph, in running order."""
    by_span = {dump.span_id: dump for dump in usable_dumps.at_hand(run) if dump.before}
    spans = [
        span
        for span in run.spans
        if span.changed and not span.internal and (span.kind == "pass" or span.span_id in by_span)
    ]
    changes = []
    budget = _DIFF_BUDGET
    for number, span in enumerate(spans[:MAX_CHANGES]):
        diff = _diff(run, by_span.get(span.span_id), budget > 0)
        budget -= sum(len(line) + 40 for line in diff.lines)
        changes.append(PassDiff(f"change-{number}", span, pass_row(run, [span]), diff))
    return changes
