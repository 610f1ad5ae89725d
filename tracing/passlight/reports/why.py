"""Why a run failed, where it stopped, and why its ops were not delegated."""

from collections.abc import Sequence
from typing import Any

from rich.text import Text

from passlight import text
from passlight.profiling.sampling import FIRST_WITH_SPAN
from passlight.reports import fallbacks
from passlight.reports.fallbacks import Group, grouped
from passlight.reports.ops import Delegation
from passlight.reports.page import line
from passlight.reports.profile import own_ns
from passlight.reports.tables import Table, how_to_record
from passlight.store.runs import Record, Run

_SCREEN = 23
_MOST_FAILURES = 3
_COLUMNS = ["event", "count", "origin", "cause", "op", "ops", "backend", "reason", "hint"]
_COLUMNS += ["model_file", "model_line", "module", "extra_partitions", "total_ns", "failed_in"]


def _detail(label: str, words: str, style: str = "") -> Text:
    return line((f"  {label:<5}", "dim"), (words, style), width=None)


def _where(record: Record) -> list[Text]:
    lines = []
    if record.get("op"):
        module = f" in {record['module']}" if record.get("module") else ""
        lines.append(_detail("op", record["op"] + module))
    if record.get("model_file"):
        source = f"{text.path(record['model_file'])}:{record.get('model_line')}"
        borrowed = " (its neighbour's line)" if record.get("line_from") else ""
        lines.append(_detail("at", f"{source}{borrowed}  {record.get('model_code', '')}", "cyan"))
    return lines + [_detail("try", hint, "green") for hint in [record.get("hint")] if hint]


def failure_block(record: Record, lead: str = "") -> list[Text]:
    method = f" ({record['method']})" if record.get("method") else ""
    title = line(lead, (f"failed in {record['failed_in']}{method}", "bold red"))
    return [title, _detail("why", record["reason"]), *_where(record)]


def warning_block(record: Record, lead: str = "") -> list[Text]:
    probe = f"probe {record['probe']} is unavailable: " if "probe" in record else ""
    return [
        line(lead, ("warning: ", "yellow"), probe + record["reason"], width=None),
        *_where(record),
    ]


def stops(run: Run) -> list[dict[str, Any]]:
    """The innermost steps that never ended, or that a script's own exception ended."""
    broken = [span for span in run.spans if span.get("unfinished")]
    if not broken and not run.events("failure"):
        broken = [
            span
            for span in run.spans
            if span["status"] == "error" and span["kind"] in ("run", "user")
        ]
    parents = {span.get("parent_span_id") for span in broken}
    rows = []
    for span in (span for span in broken if span["span_id"] not in parents):
        path = " > ".join(each["name"] for each in run.ancestry(span))
        if not span.get("unfinished"):
            reason = f"{span.get('exception.type')} in {path}: {span.get('exception.message', '')}"
        elif span["kind"] == "run":
            done = [
                each for each in run.children.get(span["span_id"], ()) if not each.get("unfinished")
            ]
            after = f", after {done[-1]['name']}" if done else ""
            unseen = any(each.get("execution", 0) >= FIRST_WITH_SPAN for each in run.spans)
            also = ", or an execution that has no span" if unseen else ""
            reason = (
                f"The run has not ended: it is in, or died in, the script's own code{after}{also}."
            )
        else:
            reason = f"The run has not ended: it is in, or died in, {path}."
        event = "unfinished" if span.get("unfinished") else "error"
        rows.append(
            {"event": event, "failed_in": span["name"], "reason": reason.removesuffix(": ")}
        )
    return rows


def headline(records: Sequence[Record]) -> str:
    largest = max(grouped(records, "origin"), key=lambda group: len(group.records))
    count, origin = len(largest.records), largest.first.get("origin", "an unknown function")
    if count == len(records):
        subject = "The one fallback comes" if count == 1 else f"All {count} fallbacks come"
        return f"{subject} from {origin}."
    if count == 1:
        origins = text.some((record.get("origin", "?") for record in records), 4)
        return f"{len(records)} fallbacks, one from each of {origins}."
    return f"{count} of the {len(records)} fallbacks come from {origin}."


def _cost(group: Group, run_ns: int) -> str:
    parts = []
    if group.total_ns is not None and run_ns:
        parts.append(f"{group.total_ns / run_ns:.1%} of run time")
    if extra := group.partitions("origin_partitions"):
        parts.append(text.plural(extra, "extra partition"))
    return ", ".join(parts)


def _verdict_lines(group: Group) -> list[Text]:
    ops = text.some((f"{op} ×{n}" if n > 1 else op for op, n in group.ops.items()), 2)
    first, *others = group.first["verdicts"] or [group.first]
    backend = f"{first.get('backend')}: " if others else ""
    lines = [line(f"       {backend}{first.get('reason')}", (f"  [{ops}]", "dim"), width=None)]
    return lines + [
        line(f"       {v.get('backend')}: {v.get('reason')}", width=None) for v in others
    ]


def origin_block(group: Group, run_ns: int, everything: bool) -> list[Text]:
    places = grouped(group.records, "model_file", "model_line")
    where = text.some(
        filter(None, (text.place(each.first) for each in places)), 99 if everything else 2
    )
    title = (f"{len(group.records):>5}  {group.first.get('origin', '?')}", "bold")
    lines = [
        line(title, (f"  {where}", "cyan"), (f"  {_cost(group, run_ns)}", "yellow"), width=None)
    ]
    reasons = grouped(group.records, "cause", "reason")
    for each in reasons if everything else reasons[:2]:
        lines += _verdict_lines(each)
    if hint := group.commonest("hint"):
        lines.append(line(("       try: ", "dim"), (hint, "green"), width=None))
    return lines


def _check_lines(run: Run, everything: bool) -> list[Text]:
    """The failed checks that no fallback or failure accounts for: a user's, or oneDNN's."""
    checks = [each for each in run.events("check.failed") if is_standalone(each)]
    groups = grouped(checks, "component", "check", "reason")
    lines = [line((f"{text.plural(len(checks), 'check')} failed:", "bold"))] * bool(checks)
    for group in groups if everything else groups[:4]:
        first = group.first
        lines.append(line(f"{len(group.records):>5}  {first['component']}: {first['reason']}"))
    return lines


def is_standalone(check: Record) -> bool:
    """A partitioner's refusal leads to a fallback, and a verifier's or kernel's to a failure."""
    return check["component"] != check.get("backend") and "values" in check


def why_page(run: Run, everything: bool = False) -> list[Text]:
    failures = run.events("failure")
    lines = [line((row["reason"], "bold red"), width=None) for row in stops(run)[:5]]
    for failure in failures if everything else failures[-_MOST_FAILURES:]:
        lines += failure_block(failure)
    if not everything and len(failures) > _MOST_FAILURES:
        lines.append(
            line((f"These are the last of {len(failures)} failures; --all shows all.", "dim"))
        )
    compiled, timings = fallbacks.compile_run(run), run.events("op.timing")
    records, delegation = fallbacks.timed_fallbacks(compiled, timings), Delegation.of(compiled)
    if records:
        lines.append(line((headline(records), "bold"), width=None))
    if delegation is not None:
        source = f" Compiled in {compiled.folder.name}." if compiled is not run else ""
        lines.append(line(f"Delegated: {delegation}.{source}", width=None))
    for warning in run.events("warning"):
        lines += warning_block(warning)
    lines += _check_lines(run, everything)
    if not records:
        unknown = not compiled.recorded("check")
        closing = how_to_record("fallback records", "check") if unknown else "No op fell back."
        return [
            *lines,
            *[line(closing)] * (unknown or not lines or bool(delegation and delegation.share == 1)),
        ]

    lines.append(line(""))
    groups, run_ns = grouped(records, "origin"), sum(map(own_ns, timings))
    room = max(_SCREEN - len(lines), _SCREEN // 2)
    for index, group in enumerate(groups):
        block = origin_block(group, run_ns, everything)
        room -= len(block)
        if room < 1 and index and not everything:
            rest = text.plural(sum(len(each.records) for each in groups[index:]), "more fallback")
            origins = text.some((each.first.get("origin", "?") for each in groups[index:]), 3)
            return [*lines, line((f"{rest}, from {origins}; --all shows them.", "dim"))]
        lines += block
    return lines


def why_table(run: Run) -> Table:
    records = fallbacks.timed_fallbacks(fallbacks.compile_run(run), run.events("op.timing"))
    rows = [*stops(run), *run.events("failure"), *fallbacks.fallbacks_table_rows(records)]
    shown = [
        "failed_in",
        "count",
        "origin",
        "ops",
        "line",
        "reason",
        "extra_partitions",
        "total_ns",
        "hint",
    ]
    return Table(_COLUMNS, rows, shown, [headline(records)] if records else [])
