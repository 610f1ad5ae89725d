"""Presents the op counts at each stage of a run, or in a `.pte`."""

from collections import Counter
from typing import TYPE_CHECKING

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import STAGES, OpsCounted
from passlight.reports.tables import ReportTable
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.op_totals import counted, total

if TYPE_CHECKING:
    from passlight.readers.pte import Program


def _check_method(method: str | None, known: set[str]) -> None:
    if method is not None and known and method not in known:
        raise InputError(f"there is no method {method!r}; did you mean {nearest(method, known)!r}?")


def _counts_by_stage(run: Run, method: str | None) -> dict[str, list[OpsCounted]]:
    """Returns each stage's op counts, for one method if that is given."""
    return {
        stage: [event for event in counted(run, stage) if method in (None, event.method)]
        for stage in STAGES
    }


def _notes(by_stage: dict[str, list[OpsCounted]]) -> list[str]:
    notes = ["lowered counts the ops left outside delegates; final counts the .pte's kernels."]
    if unreached := [stage for stage, events in by_stage.items() if not events]:
        notes.append(f"The run did not reach: {', '.join(unreached)}.")
    if (methods := max(map(len, by_stage.values()))) > 1:
        notes.append(f"Summed over {methods} methods; --method and --program pick one.")
    return notes


def ops_table(run: Run, method: str | None = None) -> ReportTable:
    """Builds a table with a row for each op, and its count at each stage."""
    _check_method(method, {event.method for event in run.events(OpsCounted)})
    by_stage = _counts_by_stage(run, method)
    counts = {stage: total(event.counts for event in events) for stage, events in by_stage.items()}
    counts["delegated"] = total(event.delegated for event in by_stage["lowered"])

    def rank(op: str) -> tuple[list[int], str]:
        return [-counts[stage][op] for stage in ("lowered", "edge", "export", "final")], op

    rows = [
        {"op": op, **{column: by_op[op] for column, by_op in counts.items()}}
        for op in sorted(set().union(*counts.values()), key=rank)
    ]
    if not run.events(OpsCounted):
        missing = coverage.from_compiling(run, "op counts", "ops", "making an edge program")
        return ReportTable(["op", *counts], rows, missing=missing)
    if coverage.is_program(run):
        note = "final counts the .pte's kernels. A .pte does not say which ops its delegates hold."
        return ReportTable(["op", *counts], rows, ["op", "final"], notes=[note])
    return ReportTable(["op", *counts], rows, notes=_notes(by_stage))


def program_table(program: "Program", method: str | None = None) -> ReportTable:
    """Builds a table with a row for each kernel that a `.pte` calls."""
    _check_method(method, set(program.methods))
    methods = [plan for name, plan in program.methods.items() if method in (None, name)]
    counts = sum((method.ops() for method in methods), Counter[str]())
    delegates = sum((method.delegates() for method in methods), Counter[str]())
    notes = [
        f"And {text.plural(count, f'{backend} call')}." for backend, count in delegates.items()
    ]
    return ReportTable(
        ["op", "final"],
        [{"op": op, "final": count} for op, count in counts.most_common()],
        notes=notes,
    )
