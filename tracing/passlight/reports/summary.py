"""The one screen that ends a traced script."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from passlight import text
from passlight.events import CheckFailure, Failure, Fallback, MethodTiming, Mismatch, OpTiming, Span
from passlight.reports import blocks, why
from passlight.reports.fallbacks import FallbackGroup
from passlight.reports.generations import generation_rows
from passlight.reports.numerics import Accuracy
from passlight.reports.ops import Delegation
from passlight.reports.page import line
from passlight.reports.passes import passes_table
from passlight.reports.profile import delegated_share, profile_table
from passlight.store.runs import OP_KINDS, Run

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
NOT_NEEDED = (*OP_KINDS, "execute", "user", CheckFailure.NAME)
"""What grows with a server's load. The summary is made in the server, and must not hold it."""


def time_by_stage(run: Run) -> Counter[str]:
    """Each stage's time outside the stages within it, so that the figures add up."""
    times = Counter[str]()
    for span in run.spans:
        if span.kind in ("stage", "partition", "preprocess", "load") and not span.internal:
            outer = [s for s in run.ancestry(span)[:-1] if s.kind not in ("run", "user", "pass")]
            times[span.name] += span.duration_ns
            if outer:
                times[outer[-1].name] -= span.duration_ns
    return +times


def _section(label: str, rows: Sequence[str]) -> list[Text]:
    return [
        line((f"  {'' if index else label:<11}", "bold"), row) for index, row in enumerate(rows)
    ]


def _timed(pairs: Sequence[tuple[str, int]]) -> list[str]:
    cells = [f"{text.duration(ns):>8}  {text.shorten(name, 36):<36}" for name, ns in pairs]
    half = (len(cells) + 1) // 2
    return [" ".join(cells[index::half]) for index in range(half)]


def _fallback_rows(run: Run) -> list[str]:
    fallbacks = FallbackGroup.untimed(run.events(Fallback))
    rows = [why.headline(fallbacks)] if fallbacks else []
    for group in fallbacks.split(lambda each: each.cause)[:4]:
        top = group.split(lambda each: (each.reason, each.origin))[0].first
        sorts = {(each.reason, each.origin, each.place.model_line) for each in group.fallbacks}
        such_as = "e.g." if len(sorts) > 1 else ""
        example = " ".join(filter(None, [such_as, text.model_line(top.place) or top.origin]))
        rows.append(f"{len(group):>4} {group.first.cause:<15}{example}: {top.reason}")
    return rows


def _runtime_rows(run: Run) -> tuple[list[str], list[str]]:
    timings = run.events(OpTiming)
    methods = sorted(run.events(MethodTiming), key=lambda each: -each.total_ns)
    executed = [
        f"{each.method or 'a method'}: {text.plural(each.calls, 'call')}, "
        f"median {text.duration(each.p50_ns)}"
        for each in methods[:2]
    ]
    if executed and (share := delegated_share(timings)) is not None:
        executed[-1] += f"; {share:.0%} of op time in delegates"
    slowest = [
        f"{row['share']:>6.1%}  {text.shorten(row['op'] or row['name'], 44):<44} {text.place(row)}"
        for row in profile_table(timings, "op,line").rows[:5]
    ]
    return executed, slowest


def _mismatch_row(mismatch: Mismatch) -> str:
    return f"{text.model_line(mismatch.place) or mismatch.source}: {mismatch.reason}"


def headline(run: Run) -> str:
    """The one thing to know of a run."""
    if mismatches := run.events(Mismatch):
        return text.shorten(blocks.mismatch_title(mismatches[0]), 70)
    if failures := run.events(Failure):
        return text.shorten(f"failed in {failures[-1].failed_in}: {failures[-1].reason}", 70)
    if fallbacks := run.events(Fallback):
        return why.headline(FallbackGroup.untimed(fallbacks))
    if delegation := Delegation.of(run):
        return f"Delegated {delegation}."
    return "".join(_runtime_rows(run)[0][:1])


def _title(root: Span | None) -> Text:
    failed = root is not None and root.exception_type is not None
    outcome = ("failed", "bold red") if failed else ("done", "bold green")
    took = f" in {text.duration(root.duration_ns if root else 0)}"
    own = f" (passlight's own share: {text.duration(root.own_ns)})" if root and root.own_ns else ""
    name = root.name if root else "the run"
    return line("passlight: ", (name, "bold"), " ", outcome, took, (own, "dim"))


def summary(run: Run, kept: bool = True, lost: int = 0) -> list[Text]:
    """The lines of the summary. A section with nothing to say is left out.

    `kept` is whether the run folder stays, and `lost` how many records could not be written to it.
    """
    failed_in = dict.fromkeys(failure.failed_in for failure in run.events(Failure))
    passes = [(row["name"], row["self_ns"]) for row in passes_table(run).rows[:4]]
    fallback_rows, (executed, slowest) = _fallback_rows(run), _runtime_rows(run)
    accuracy = Accuracy.of(run)
    lines = [
        _title(run.root),
        *_section("wrong", list(map(_mismatch_row, accuracy.mismatches[:3]))),
    ]
    if failed_in:
        lines += _section("failed in", [", ".join(failed_in)])
    lines += _section("stages", _timed(time_by_stage(run).most_common(6)))
    lines += _section("passes", _timed(passes))
    if delegation := Delegation.of(run):
        lines += _section("delegated", [str(delegation)])
    lines += _section("fallbacks", fallback_rows)
    lines += _section("executed", executed)
    lines += _section("generated", generation_rows(run))
    lines += _section("slowest", slowest)
    if accuracy.was_asked or (not failed_in and (delegation or executed)):
        lines += _section("numerics", accuracy.status())
    if not kept:
        return lines

    commands = ["why"] if failed_in or fallback_rows or accuracy.mismatches else []
    if accuracy.compared:
        commands.append("numerics")
    if slowest:
        commands.append("profile --by line")
    elif passes:
        commands.append("passes")
    commands.append("report -o report.html")
    loss = f" ({text.plural(lost, 'record')} could not be written)" if lost else ""
    lines.append(line((f"  {'run':<11}", "bold"), text.path(run.folder) + loss, width=None))
    return lines + _section("next", ["  |  ".join(f"passlight {each}" for each in commands)])
