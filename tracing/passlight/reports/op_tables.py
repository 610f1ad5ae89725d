"""Op counts across the stages."""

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


def ops_table(run: Run, method: str | None = None, program: int | None = None) -> ReportTable:
    """A row for each op, with its count at each stage."""
    _check_method(method, {event.method for event in run.events(OpsCounted)})
    numbers = sorted({event.program or 0 for event in run.events(OpsCounted)})
    if program is not None and numbers and program not in numbers:
        raise InputError(
            f"there is no program {program}; this run has {text.some(map(str, numbers), 9)}"
        )
    by_stage = {
        stage: [
            event
            for event in counted(run, stage)
            if method in (None, event.method) and program in (None, event.program)
        ]
        for stage in STAGES
    }
    counts = {stage: total(each.counts for each in found) for stage, found in by_stage.items()}
    counts["delegated"] = total(each.delegated for each in by_stage["lowered"])

    def rank(op: str) -> tuple[list[int], str]:
        return [-counts[stage][op] for stage in ("lowered", "edge", "export", "final")], op

    rows = [
        {"op": op, **{column: found[op] for column, found in counts.items()}}
        for op in sorted(set().union(*counts.values()), key=rank)
    ]
    notes = ["lowered counts the ops left outside delegates; final counts the .pte's kernels."]
    if not run.events(OpsCounted):
        missing = coverage.from_compiling(run, "op counts", "ops", "making an edge program")
        return ReportTable(["op", *counts], rows, missing=missing)
    if unreached := [stage for stage, found in by_stage.items() if not found]:
        notes.append(f"The run did not reach: {', '.join(unreached)}.")
    if (methods := max(map(len, by_stage.values()))) > 1:
        notes.append(f"Summed over {methods} methods; --method and --program pick one.")
    return ReportTable(["op", *counts], rows, notes=notes)


def program_table(program: "Program", method: str | None = None) -> ReportTable:
    """A row for each kernel that a `.pte` calls."""
    _check_method(method, set(program.methods))
    methods = [each for name, each in program.methods.items() if method in (None, name)]
    counts = sum((each.ops() for each in methods), Counter[str]())
    delegates = sum((each.delegates() for each in methods), Counter[str]())
    notes = [
        f"And {text.plural(count, f'{backend} call')}." for backend, count in delegates.items()
    ]
    return ReportTable(
        ["op", "final"], [{"op": op, "final": n} for op, n in counts.most_common()], notes=notes
    )
