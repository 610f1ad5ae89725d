"""Why a run failed, where it stopped, and why its ops were not delegated.

The page has failures first, then the headline, warnings and checks, and then one block for each
torch function that fell back, the costliest first, for as long as one screen has room.
"""

import dataclasses
from collections import Counter

from rich.text import Text

from passlight import text
from passlight.events import (
    CheckFailure,
    Failure,
    OpTiming,
    RunWarning,
    codec,
)
from passlight.reports.blocks import failure_block, mismatch_block, warning_block
from passlight.reports.fallbacks import FallbackGroup, compile_run, timed_fallbacks
from passlight.reports.numerics import Accuracy
from passlight.reports.ops import Delegation
from passlight.reports.page import line
from passlight.reports.profile import own_ns
from passlight.reports.stops import stops
from passlight.reports.tables import Table, how_to_record
from passlight.store.runs import Run

_SCREEN = 23
_MOST_FAILURES = 3
_COLUMNS = ["event", "count", "origin", "cause", "op", "ops", "backend", "reason", "hint"]
_COLUMNS += ["model_file", "model_line", "module", "extra_partitions", "total_ns", "failed_in"]
_SHOWN = ["failed_in", "count", "origin", "ops", "line", "reason", "extra_partitions"]
_SHOWN += ["total_ns", "hint"]


def headline(fallbacks: FallbackGroup) -> str:
    """One sentence on the torch function with the most fallbacks. There must be at least one."""
    largest = max(fallbacks.by_origin(), key=len)
    count, origin = len(largest), largest.first.origin or "an unknown function"
    if count == len(fallbacks):
        subject = "The one fallback comes" if count == 1 else f"All {count} fallbacks come"
        return f"{subject} from {origin}."
    if count == 1:
        origins = text.some((each.origin or "?" for each in fallbacks.fallbacks), 4)
        return f"{len(fallbacks)} fallbacks, one from each of {origins}."
    return f"{count} of the {len(fallbacks)} fallbacks come from {origin}."


def _cost(group: FallbackGroup, run_ns: int) -> str:
    parts = []
    if group.total_ns is not None and run_ns:
        parts.append(f"{group.total_ns / run_ns:.1%} of run time")
    if extra := group.partitions(lambda each: each.origin_partitions):
        parts.append(text.plural(extra, "extra partition"))
    return ", ".join(parts)


def _verdict_lines(group: FallbackGroup) -> list[Text]:
    ops = text.some((f"{op} ×{n}" if n > 1 else op for op, n in group.ops.items()), 2)
    verdicts = group.first.verdicts
    if len(verdicts) > 1:
        first, *others = (f"{verdict.backend}: {verdict.reason}" for verdict in verdicts)
    else:
        first, others = verdicts[0].reason if verdicts else group.first.reason, []
    return [
        line(f"       {first}", (f"  [{ops}]", "dim"), width=None),
        *(line(f"       {other}", width=None) for other in others),
    ]


def _origin_block(group: FallbackGroup, run_ns: int, everything: bool) -> list[Text]:
    by_line = group.split(lambda each: (each.place.model_file, each.place.model_line))
    model_lines = filter(None, (text.model_line(each.first.place) for each in by_line))
    where = text.some(model_lines, 99 if everything else 2)
    title = (f"{len(group):>5}  {group.first.origin or '?'}", "bold")
    lines = [
        line(title, (f"  {where}", "cyan"), (f"  {_cost(group, run_ns)}", "yellow"), width=None)
    ]
    reasons = group.split(lambda each: (each.cause, each.reason))
    for each in reasons if everything else reasons[:2]:
        lines += _verdict_lines(each)
    if hint := group.hint:
        lines.append(line(("       try: ", "dim"), (hint, "green"), width=None))
    return lines


def _origin_blocks(
    fallbacks: FallbackGroup, run_ns: int, room: int, everything: bool
) -> list[Text]:
    """The first block always shows, and the others while they fit in `room` lines."""
    lines, groups = list[Text](), fallbacks.by_origin()
    for index, group in enumerate(groups):
        block = _origin_block(group, run_ns, everything)
        if lines and len(lines) + len(block) >= room and not everything:
            rest = text.plural(sum(map(len, groups[index:])), "more fallback")
            origins = text.some((each.first.origin or "?" for each in groups[index:]), 3)
            return [*lines, line((f"{rest}, from {origins}; --all shows them.", "dim"))]
        lines += block
    return lines


def is_standalone(check: CheckFailure) -> bool:
    """Whether no other event accounts for a failed check, as for a user's or oneDNN's.

    A partitioner's refusal leads to a fallback, and a verifier's or kernel's to a failure.
    """
    return check.component != check.backend and check.values is not None


def _check_lines(run: Run, everything: bool) -> list[Text]:
    checks = filter(is_standalone, run.events(CheckFailure))
    counts = Counter((each.component, each.check, each.reason) for each in checks)
    if not counts:
        return []
    lines = [line((f"{text.plural(counts.total(), 'check')} failed:", "bold"))]
    for (component, _, reason), count in counts.most_common(None if everything else 4):
        lines.append(line(f"{count:>5}  {component}: {reason}"))
    return lines


def _failure_lines(run: Run, everything: bool) -> list[Text]:
    failures = run.events(Failure)
    lines = [line((stop.reason, "bold red"), width=None) for stop in stops(run)[:5]]
    for failure in failures if everything else failures[-_MOST_FAILURES:]:
        lines += failure_block(failure)
    if not everything and len(failures) > _MOST_FAILURES:
        note = f"These are the last of {len(failures)} failures; --all shows all."
        lines.append(line((note, "dim")))
    return lines


def why_page(run: Run, everything: bool = False) -> list[Text]:
    """What `passlight why` prints: about one screen, unless `everything` is asked for."""
    compiled, timings = compile_run(run), run.events(OpTiming)
    fallbacks, delegation = timed_fallbacks(compiled, timings), Delegation.of(compiled)
    accuracy = Accuracy.of(run)
    lines = [each for mismatch in accuracy.mismatches for each in mismatch_block(mismatch)]
    lines += _failure_lines(run, everything)
    if accuracy.was_asked and not accuracy.mismatches:
        lines += [line(f"Numerics: {each}.", width=None) for each in accuracy.status()]
    if fallbacks:
        lines.append(line((headline(fallbacks), "bold"), width=None))
    if delegation is not None:
        source = f" Compiled in {compiled.folder.name}." if compiled is not run else ""
        lines.append(line(f"Delegated: {delegation}.{source}", width=None))
    for warning in run.events(RunWarning):
        lines += warning_block(warning)
    lines += _check_lines(run, everything)
    if fallbacks:
        lines.append(line(""))
        room = max(_SCREEN - len(lines), _SCREEN // 2)
        lines += _origin_blocks(fallbacks, sum(map(own_ns, timings)), room, everything)
    elif not compiled.recorded("check"):
        lines.append(line(how_to_record("fallback records", "check")))
    elif not lines or (delegation is not None and delegation.share == 1):
        lines.append(line("No op fell back."))
    return lines


def why_table(run: Run) -> Table:
    """The stops, failures and groups of fallbacks, as rows."""
    fallbacks = timed_fallbacks(compile_run(run), run.events(OpTiming))
    rows = [
        *map(codec.line_of, Accuracy.of(run).mismatches),
        *map(dataclasses.asdict, stops(run)),
        *map(codec.line_of, run.events(Failure)),
        *(group.row() for group in fallbacks.by_origin_and_line()),
    ]
    return Table(_COLUMNS, rows, _SHOWN, [headline(fallbacks)] if fallbacks else [])
