"""The one screen that ends a traced script."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from passlight import text
from passlight.reports import why
from passlight.reports.fallbacks import grouped
from passlight.reports.ops import Delegation
from passlight.reports.page import line
from passlight.reports.passes import passes_table
from passlight.reports.profile import delegated_share, profile_table
from passlight.store.runs import Run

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


def time_by_stage(run: Run) -> Counter[str]:
    """Each stage's time outside the stages within it, so that the figures add up."""
    times = Counter[str]()
    for span in run.spans:
        if span["kind"] in ("stage", "partition", "preprocess", "load") and not span.get(
            "internal"
        ):
            outer = [s for s in run.ancestry(span)[:-1] if s["kind"] not in ("run", "user", "pass")]
            times[span["name"]] += span["duration_ns"]
            if outer:
                times[outer[-1]["name"]] -= span["duration_ns"]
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
    records = run.events("op.fallback")
    rows = [why.headline(records)] if records else []
    for group in grouped(records, "cause")[:4]:
        top = grouped(group.records, "reason", "origin")[0].first
        such_as = "e.g." * (len(grouped(group.records, "reason", "origin", "model_line")) > 1)
        example = " ".join(filter(None, [such_as, text.place(top) or top.get("origin")]))
        rows.append(f"{len(group.records):>4} {group.first['cause']:<15}{example}: {top['reason']}")
    return rows


def _runtime_rows(run: Run) -> tuple[list[str], list[str]]:
    timings = run.events("op.timing")
    methods = sorted(run.events("method.timing"), key=lambda each: -each["total_ns"])
    executed = [
        f"{each.get('method', 'a method')}: {text.plural(each['calls'], 'call')}, "
        f"median {text.duration(each['p50_ns'])}"
        for each in methods[:2]
    ]
    if executed and (share := delegated_share(timings)) is not None:
        executed[-1] += f"; {share:.0%} of op time in delegates"
    slowest = [
        f"{row['share']:>6.1%}  {text.shorten(row['op'] or row['name'], 44):<44} {text.place(row)}"
        for row in profile_table(timings, "op,line").rows[:5]
    ]
    return executed, slowest


def summary(run: Run, kept: bool = True, lost: int = 0) -> list[Text]:
    root, failures, delegation = run.root, run.events("failure"), Delegation.of(run)
    outcome = ("failed", "bold red") if "exception.type" in root else ("done", "bold green")
    took = f" in {text.duration(root.get('duration_ns', 0))}"
    own = f" (passlight's own share: {text.duration(root['own_ns'])})" if root.get("own_ns") else ""
    passes = [(row["name"], row["self_ns"]) for row in passes_table(run).rows[:4]]
    fallback_rows, (executed, slowest) = _fallback_rows(run), _runtime_rows(run)
    commands = ["why"] * bool(failures or fallback_rows) + ["profile --by line"] * bool(slowest)
    commands += ["passes"] * bool(passes and not slowest) + ["report -o report.html"]
    loss = f" ({text.plural(lost, 'record')} could not be written)" if lost else ""
    lines = [
        line("passlight: ", (root.get("name", "the run"), "bold"), " ", outcome, took, (own, "dim"))
    ]
    lines += _section(
        "failed in", [", ".join(dict.fromkeys(f["failed_in"] for f in failures))] * bool(failures)
    )
    lines += _section("stages", _timed(time_by_stage(run).most_common(6)))
    lines += _section("passes", _timed(passes))
    lines += _section("delegated", [str(delegation)] * bool(delegation))
    lines += _section("fallbacks", fallback_rows)
    lines += _section("executed", executed)
    lines += _section("slowest", slowest)
    if kept:
        lines.append(line((f"  {'run':<11}", "bold"), text.path(run.folder) + loss, width=None))
        lines += _section("next", ["  |  ".join(f"passlight {each}" for each in commands)])
    return lines
