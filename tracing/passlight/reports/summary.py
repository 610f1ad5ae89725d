"""The one screen that ends a traced script."""

from collections.abc import Sequence

from rich.text import Text

from passlight import text
from passlight.events import Mismatch, Span, WarningCode
from passlight.reports import problem_blocks
from passlight.reports.generation_lines import generation_rows
from passlight.reports.pass_tables import passes_table
from passlight.reports.profile_tables import profile_table
from passlight.reports.screen import line
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.fallback_answer import FallbackAnswer
from passlight.views.run_findings import Findings
from passlight.views.run_time import RunTime
from passlight.views.stage_times import time_by_stage

_MOST_LINES = 24
_CUTS = (("passes", 1), ("slowest", 3), ("stages", 2), ("fallbacks", 3), ("numerics", 2))
_LAST_CUTS = (("passes", 0), ("stages", 1), ("slowest", 1), ("wrong", 2))
"""Which sections give up rows when the screen is full, in order, and how many each keeps."""
MAIN_STAGES = (
    "export",
    "prepare_pt2e",
    "prepare_qat_pt2e",
    "convert_pt2e",
    "to_edge_transform_and_lower",
    "to_edge",
    "transform",
    "to_backend",
    "to_executorch",
)
_NO_LINE = {"kernel": "inside a delegate, on no model line", "delegate": "outside its kernels"}


def _section(label: str, rows: Sequence[str]) -> list[Text]:
    return [
        line((f"  {'' if index else label:<11}", "bold"), row) for index, row in enumerate(rows)
    ]


def _timed(pairs: Sequence[tuple[str, int]]) -> list[str]:
    cells = [f"{text.duration(ns):>8}  {text.shorten(name, 36):<36}" for name, ns in pairs]
    half = (len(cells) + 1) // 2
    return [" ".join(cells[index::half]) for index in range(half)]


def _fallback_rows(answer: FallbackAnswer) -> list[str]:
    rows = [answer.headline] if answer.fallbacks else []
    for group in answer.fallbacks.split(lambda each: each.cause)[:4]:
        top = group.split(lambda each: (each.reason, each.origin))[0].first
        sorts = {(each.reason, each.origin, each.place.model_line) for each in group.fallbacks}
        such_as = "e.g." if len(sorts) > 1 else ""
        where = text.model_line(top.place)
        where = where + text.caveat(top.place.line_from) if where else top.origin or ""
        example = " ".join(filter(None, [such_as, where]))
        rows.append(f"{len(group):>4} {group.first.cause:<15}{example}: {top.reason}")
    return rows


def _slowest_rows(time: RunTime) -> list[str]:
    return [
        f"{row['share']:>6.1%}  {text.shorten(row['op'] or row['name'], 44):<44} "
        + (text.qualified_place(row) or _NO_LINE.get(row["kind"], ""))
        for row in profile_table(time, "op,line").rows[:5]
    ]


def _size_rows(run: Run) -> list[str]:
    sizes = [span.size_bytes for span in run.serialized if span.size_bytes]
    return [f".pte of {text.some(map(text.size, sizes), 4)}"] if sizes else []


def _mismatch_row(mismatch: Mismatch) -> str:
    return f"{text.model_line(mismatch.place) or mismatch.source}: {mismatch.reason}"


def headline(run: Run) -> str:
    """The one thing to know of a run."""
    found = Findings.of(run, run)
    if found.accuracy.mismatches:
        return text.shorten(problem_blocks.mismatch_title(found.accuracy.mismatches[0]), 70)
    if found.failures:
        failure = found.failures[-1].first
        return text.shorten(f"failed in {failure.failed_in}: {failure.reason}", 70)
    if found.answer.fallbacks:
        return found.answer.headline
    if found.answer.delegation:
        return f"Delegated {found.answer.delegation}."
    return "".join(map(str, found.time.latencies[:1]))


def _title(root: Span | None) -> Text:
    failed = root is not None and root.exception_type is not None
    outcome = ("failed", "bold red") if failed else ("done", "bold green")
    took = f" in {text.duration(root.duration_ns if root else 0)}"
    own = f" (passlight's own share: {text.duration(root.own_ns)})" if root and root.own_ns else ""
    name = root.name if root else "the run"
    return line("passlight: ", (name, "bold"), " ", outcome, took, (own, "dim"))


def _sections(found: Findings) -> dict[str, list[str]]:
    run, answer, accuracy = found.run, found.answer, found.accuracy
    failed_in = dict.fromkeys(failure.first.failed_in for failure in found.failures)
    passes = [(row["name"], row["self_ns"]) for row in passes_table(run).rows[:4]]
    has_program = answer.delegation or (found.time.methods and not coverage.is_ingested(run))
    tells_of_numerics = accuracy.was_asked or (has_program and not failed_in)
    # The console said each warning as it first came, and could not know how often it would.
    repeated = [each for each in found.warnings if each.tally]
    return {
        "wrong": list(map(_mismatch_row, accuracy.mismatches[:3])),
        "failed in": [", ".join(failed_in)] if failed_in else [],
        "stages": _timed(time_by_stage(run).most_common(6)),
        "passes": _timed(passes),
        "delegated": [str(answer.delegation)] if answer.delegation else [],
        "size": _size_rows(run),
        "fallbacks": _fallback_rows(answer),
        "custom": [text.counted(answer.custom.ops, 3)] if answer.custom else [],
        "executed": found.time.lines(4),
        "generated": generation_rows(run),
        "slowest": _slowest_rows(found.time),
        "lines": found.line_notes,
        "repeated": [
            text.shorten(problem_blocks.warning_text(each.first), 60) + each.tally
            for each in repeated[:1]
        ],
        "numerics": accuracy.status() if tells_of_numerics else [],
    }


def _next_commands(found: Findings, has_passes: bool) -> list[str]:
    commands = []
    if found.failures or found.answer.fallbacks or found.accuracy.mismatches:
        commands.append("why")
    if any(
        getattr(each.first, "code", None) == WarningCode.DUPLICATE_WEIGHT for each in found.warnings
    ):
        commands.append("size")
    if found.accuracy.compared:
        commands.append("numerics")
    if any(each.timing.place.model_line for each in found.time.ops):
        commands.append("annotate")
    elif found.time.ops or found.time.methods:
        commands.append("profile")
    elif has_passes:
        commands.append("passes")
    return [*commands[:3], "report -o report.html"]


def summary(run: Run, kept: bool = True, lost: int = 0) -> list[Text]:
    """The lines of the summary, at most 24. A section with nothing to say is left out.

    `kept` is whether the run folder stays, and `lost` how many records could not be written to it.
    """
    found = Findings.of(run, run)
    sections, ending = _sections(found), []
    if kept:
        loss = f" ({text.plural(lost, 'record')} could not be written)" if lost else ""
        ending = [line((f"  {'run':<11}", "bold"), text.path(run.folder) + loss, width=None)]
        commands = (f"passlight {each}" for each in _next_commands(found, bool(sections["passes"])))
        ending.append(line((f"  {'next':<11}", "bold"), "  |  ".join(commands), width=None))
    for label, least in (*_CUTS, *_LAST_CUTS):
        excess = 1 + sum(map(len, sections.values())) + len(ending) - _MOST_LINES
        del sections[label][max(least, len(sections[label]) - excess) :]
    body = [each for label, rows in sections.items() for each in _section(label, rows)]
    return [_title(run.root), *body, *ending]
