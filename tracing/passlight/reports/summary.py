"""Builds the one-screen summary that is printed when a traced script ends."""

import textwrap
from collections.abc import Sequence

from rich.text import Text

from passlight import text
from passlight.events import Mismatch, RunWarning, Span
from passlight.reports import problem_blocks
from passlight.reports.experiment_blocks import gain_title
from passlight.reports.generation_lines import generation_rows
from passlight.reports.pass_tables import passes_table
from passlight.reports.profile_tables import profile_table
from passlight.reports.screen import WIDTH, line
from passlight.store.runs import Run
from passlight.views.delegate_times import opaque_backends
from passlight.views.experiment_results import offered_reproducers
from passlight.views.fallback_answer import FallbackAnswer
from passlight.views.memory_use import notable_plan
from passlight.views.overview import Overview
from passlight.views.run_time import RunTime
from passlight.views.stage_times import time_by_stage

_MOST_LINES = 24
_CUTS = (("passes", 1), ("slowest", 3), ("stages", 2), ("fallbacks", 3), ("numerics", 2))
_LAST_CUTS = (("passes", 0), ("stages", 1), ("slowest", 1), ("wrong", 2), ("evaluated", 4))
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
    """Formats a section's rows, with its label beside the first row."""
    return [
        line((f"  {'' if index else label:<11}", "bold"), row) for index, row in enumerate(rows)
    ]


def _timed(pairs: Sequence[tuple[str, int]]) -> list[str]:
    """Lays out names and their durations in two columns."""
    cells = [f"{text.duration(ns):>8}  {text.shorten(name, 36):<36}" for name, ns in pairs]
    half = (len(cells) + 1) // 2
    return [" ".join(cells[index::half]) for index in range(half)]


def _fallback_rows(answer: FallbackAnswer) -> list[str]:
    """Returns the headline on fallbacks, and an example for each of the main causes."""
    if not answer.fallbacks:
        return []
    rows = [answer.headline]
    for group in answer.fallbacks.split(lambda fallback: fallback.cause)[:4]:
        top = group.split(lambda fallback: (fallback.reason, fallback.origin))[0].first
        sorts = {
            (fallback.reason, fallback.origin, fallback.place.model_line)
            for fallback in group.fallbacks
        }
        example = top.origin or ""
        if where := text.model_line(top.place):
            example = where + text.caveat(top.place.line_from)
        if len(sorts) > 1:
            example = f"e.g. {example}".rstrip()
        rows.append(f"{len(group):>4} {group.first.cause:<15}{example}: {top.reason}")
    return rows


def _slowest_rows(time: RunTime) -> list[str]:
    opaque = opaque_backends(time)
    lines = []
    for row in profile_table(time, "op,line").rows[:5]:
        name = row["op"] or row["name"]
        no_line = _NO_LINE.get(row["kind"], "")
        if row["kind"] == "delegate" and row["name"] in opaque:
            no_line = "no kernel inside it was timed"
        where = text.qualified_place(row) or no_line
        lines.append(f"{row['share']:>6.1%}  {text.shorten(name, 44):<44} {where}")
    return lines


def _size_rows(run: Run) -> list[str]:
    sizes = [span.size_bytes for span in run.serialized if span.size_bytes]
    if not sizes:
        return []
    row = f".pte of {text.some(map(text.size, sizes), 4)}"
    if apart := [span.data_bytes for span in run.serialized if span.data_bytes]:
        row += f", with .ptd of {text.some(map(text.size, apart), 4)}"
    if (plan := notable_plan(run)) is not None:
        row += f"; {plan.method} plans {text.size(sum(plan.arenas))} of memory"
    return [row]


def _mismatch_row(mismatch: Mismatch) -> str:
    return f"{text.model_line(mismatch.place) or mismatch.source}: {mismatch.reason}"


def headline(run: Run) -> str:
    """Returns the most important fact about a run, as one short line."""
    overview = Overview.of(run, run, is_open=True)
    if overview.accuracy.mismatches:
        return text.shorten(problem_blocks.mismatch_title(overview.accuracy.mismatches[0]), 70)
    if overview.failures:
        failure = overview.failures[-1].first
        return text.shorten(f"failed in {failure.failed_in}: {failure.reason}", 70)
    if overview.ledger.faults:
        return text.shorten(overview.ledger.faults[0].reason, 70)
    if overview.is_evaluation and overview.accuracy.evaluated:
        return text.shorten(overview.accuracy.evaluated[0].headline, 70)
    if overview.answer.fallbacks:
        return overview.answer.headline
    if overview.answer.delegation:
        return f"Delegated {overview.answer.delegation}."
    return "".join(map(str, overview.time.latencies[:1]))


def _title(root: Span | None) -> Text:
    """Says which script ran, whether it failed, and how long it took."""
    if root is None:
        return line("passlight: ", ("the run", "bold"), " ", ("done", "bold green"), " in 0 ns")
    outcome = ("done", "bold green")
    if root.exception_type is not None:
        outcome = ("failed", "bold red")
    own = ""
    if root.own_ns:
        own = f" (passlight's own share: {text.duration(root.own_ns)})"
    took = f" in {text.duration(root.duration_ns)}"
    return line("passlight: ", (root.name, "bold"), " ", outcome, took, (own, "dim"))


def _row_if(words: str) -> list[str]:
    """Returns the text as a section's only row, or no row if it is empty."""
    return [words] if words else []


def _repeated_rows(overview: Overview) -> list[str]:
    """Says how often a warning recurred, which the console could not know when it showed it."""
    for warning in overview.warnings:
        if warning.tally:
            return [text.shorten(problem_blocks.warning_text(warning.first), 60) + warning.tally]
    return []


def _evaluated_rows(overview: Overview) -> list[str]:
    """Returns the main figures of each notable evaluation. A long cause takes a second row."""
    rows = (row for each in overview.accuracy.notable for row in each.lines(is_brief=True))
    wrapper = textwrap.TextWrapper(WIDTH - 13, subsequent_indent=" " * 18, max_lines=2)
    return [part for row in rows for part in wrapper.wrap(row)]


def _experiment_sections(overview: Overview) -> dict[str, list[str]]:
    """Returns a row for the best cure of each problem, and for the best gain of each program."""
    results = overview.experiments.results
    cures = [result.cures[0].hint or "" for result in results if result.cures]
    gains = [result.gains[0] for result in overview.experiments.tunings if result.gains]
    return {
        "cured": cures[:2],
        "gain": [f"{gain_title(gain)}: {gain.hint}" for gain in gains[:2]],
    }


def _sections(overview: Overview) -> dict[str, list[str]]:
    """Returns the rows of each section, by its label, in the order in which they are shown."""
    run = overview.run
    answer = overview.answer
    script = run.root.name if run.root else None
    # The title already says whether the script itself failed.
    faults = (fault for fault in overview.ledger.faults if fault.failed_in != script)
    failed_in = dict.fromkeys(fault.failed_in for fault in faults)
    passes = [(row["name"], row["self_ns"]) for row in passes_table(run).rows[:4]]
    accuracy = overview.accuracy
    frozen = [mismatch for mismatch in accuracy.mismatches if mismatch not in accuracy.wrong]
    return {
        "programs": _row_if(run.left_out or ""),
        "wrong": list(map(_mismatch_row, accuracy.wrong[:3])),
        "frozen": list(map(_mismatch_row, frozen[:1])),
        "failed in": _row_if(", ".join(failed_in)),
        **_experiment_sections(overview),
        "stages": _timed(time_by_stage(run).most_common(6)),
        "passes": _timed(passes),
        "delegated": _row_if(str(answer.delegation or "")),
        "size": _size_rows(run),
        "fallbacks": _fallback_rows(answer),
        "custom": _row_if(text.counted(answer.custom.ops, 3)),
        "executed": overview.time.lines(4),
        "generated": generation_rows(run),
        "slowest": _slowest_rows(overview.time),
        "lines": overview.line_notes,
        "repeated": _repeated_rows(overview),
        "numerics": accuracy.status(has_blocks=True) if overview.numbers_are_due else [],
        "evaluated": _evaluated_rows(overview),
    }


def _next_commands(overview: Overview, has_passes: bool) -> list[str]:
    """Suggests the commands that have the most to say about this run."""
    commands = []
    if overview.failures or overview.answer.fallbacks or overview.accuracy.mismatches:
        commands.append("why")
    if offered_reproducers(overview.run):
        commands.append("repro -o bug.py")
    if any(warning.code == "duplicate_weight" for warning in overview.run.events(RunWarning)):
        commands.append("size")
    if notable_plan(overview.run) is not None:
        commands.append("memory")
    if overview.accuracy.compared or overview.accuracy.evaluated:
        commands.append("numerics")
    if any(op.timing.place.model_line for op in overview.time.ops):
        commands.append("annotate")
    elif overview.time.ops or overview.time.methods:
        commands.append("profile")
    elif has_passes:
        commands.append("passes")
    return [*commands[:3], "report -o report.html"]


def summary(run: Run, kept: bool = True, lost: int = 0) -> list[Text]:
    """Builds the summary, of at most 24 lines. A section with nothing to say is left out.

    `kept` is whether the run folder stays, and `lost` how many records could not be written to it.
    """
    overview = Overview.of(run, run, is_open=True)
    sections = _sections(overview)
    ending = []
    if kept:
        loss = f" ({text.plural(lost, 'record')} could not be written)" if lost else ""
        ending = [line((f"  {'run':<11}", "bold"), text.path(run.folder) + loss, width=None)]
        commands = (
            f"passlight {command}" for command in _next_commands(overview, bool(sections["passes"]))
        )
        ending.append(line((f"  {'next':<11}", "bold"), "  |  ".join(commands), width=None))
    for label, least in (*_CUTS, *_LAST_CUTS):
        excess = 1 + sum(map(len, sections.values())) + len(ending) - _MOST_LINES
        del sections[label][max(least, len(sections[label]) - excess) :]
    body = [shown for label, rows in sections.items() for shown in _section(label, rows)]
    return [_title(run.root), *body, *ending]
