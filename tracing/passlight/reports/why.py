"""Presents why a run failed, where it stopped, and why its ops were not delegated.

The screen shows failures first, then the headline, the warnings and the failed checks. Then comes a
block for each torch function that fell back, the costliest first, for as long as there is room.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from rich.text import Text

from passlight import text
from passlight.events import (
    CheckFailure,
    Diagnosis,
    Failure,
    Reproducer,
    Trial,
    codec,
)
from passlight.reports import problem_blocks
from passlight.reports.evaluation_tables import FIGURES, evaluation_blocks
from passlight.reports.experiment_blocks import tuning_lines
from passlight.reports.screen import line
from passlight.reports.tables import ReportTable
from passlight.views.experiment_results import OUTSTANDING
from passlight.views.fallback_answer import FallbackAnswer
from passlight.views.fallback_groups import FallbackGroup
from passlight.views.memory_use import plan_overview
from passlight.views.overview import Overview

T = TypeVar("T")

_SCREEN = 23
"""The lines that `why` tries to keep to without `--all`."""
_MOST_FAILURES = _MOST_WARNINGS = 3
_INDENT = " " * 7
_COLUMNS = ["event", "count", "origin", "cause", "op", "ops", "backend", "reason", "hint"]
_COLUMNS += ["model_file", "model_line", "module", "extra_partitions", "total_ns", "failed_in"]
_COLUMNS += ["line_from", "constant", "code", "method", "about", "remedy", "outcome", "snippet"]
_SHOWN = ["failed_in", "count", "origin", "ops", "line", "reason", "extra_partitions"]
_SHOWN += ["total_ns", "hint"]


def _quiet(words: str) -> Text:
    return line((words, "dim"), width=None)


def _first_few(items: Sequence[T], most: int, everything: bool) -> Sequence[T]:
    """Returns the first `most` items, or all of them if `everything` is set."""
    return items if everything else items[:most]


def _hint_lines(hint: str | None, said: set[str]) -> list[Text]:
    """Formats a hint, unless it is among those that the screen has said. It is added to those."""
    if not hint or hint in said:
        return []
    said.add(hint)
    return [line((f"{_INDENT}try: ", "dim"), (hint, "green"), width=None)]


def _reason_lines(
    answer: FallbackAnswer, group: FallbackGroup, said: set[str], everything: bool
) -> list[Text]:
    """Formats each reason with its hint under it. A hint that all share is shown once, last."""
    shown = group.main_reasons(everything)
    shared = group.shared_hint(everything)
    if not shown:
        hint = [] if answer.is_negligible(group) else _hint_lines(shared, said)
        return [_quiet(f"{_INDENT}[{text.counted(group.ops, 3)}]"), *hint]
    lines = []
    hidden = len(group.by_reason()) - len(shown)
    for reason in shown:
        deciding, *others = reason.verdicts(everything)
        ops = f"  [{text.counted(reason.ops, 2)}]"
        if hidden and reason is shown[-1]:
            ops += f"  (and {text.plural(hidden, 'more reason')})"
        lines.append(line(_INDENT + deciding, (ops, "dim"), width=None))
        is_due = not shared or reason is shown[-1]
        if is_due and not answer.is_negligible(group if shared else reason):
            lines += _hint_lines(reason.hint, said)
        lines += [_quiet(f"{_INDENT}also {other}") for other in others]
    if answer.lacks_advice(group):
        lines.append(_quiet(f"{_INDENT}passlight has no advice for this"))
    return lines


def _block(
    answer: FallbackAnswer, group: FallbackGroup, said: set[str], everything: bool
) -> list[Text]:
    """Formats the fallbacks of one torch function: their lines, cost, reasons and hints."""
    places = (part.place for part in group.by_line() if part.place.model_file)
    model_lines = (text.model_line(place) + text.caveat(place.line_from) for place in places)
    where = text.some(model_lines, 99 if everything else 2)
    costs = []
    if share := answer.share(group):
        costs.append(f"{share} of run time")
    if extra := group.subject_partitions:
        costs.append(text.plural(extra, "extra partition"))
    title = (f"{len(group):>5}  {group.subject}", "bold")
    lines = [line(title, (f"  {where}", "cyan"), (f"  {', '.join(costs)}", "yellow"), width=None)]
    return lines + _reason_lines(answer, group, said, everything)


def _blocks(answer: FallbackAnswer, room: int, everything: bool) -> list[Text]:
    """Formats the blocks that fit in `room`. The first, and that of constant work, always show."""
    lines = list[Text]()
    left_out = list[FallbackGroup]()
    said = set[str]()
    for group in answer.fallbacks.by_subject():
        said_after = set(said)
        block = _block(answer, group, said_after, everything)
        fits = not left_out and len(lines) + len(block) < room
        if everything or fits or not lines or group.is_constant:
            lines += block
            said = said_after
        else:
            left_out.append(group)
    if left_out:
        rest = text.plural(sum(map(len, left_out)), "more fallback")
        subjects = text.some((group.subject for group in left_out), 3)
        lines.append(_quiet(f"{rest}, from {subjects}; --all shows them."))
    return lines


def _check_lines(counts: Counter[str], everything: bool) -> list[Text]:
    """Formats the failed checks that no other event tells of, the commonest first."""
    if not counts:
        return []
    shown = _first_few(counts.most_common(), 4, everything)
    lines = [line((f"{text.plural(counts.total(), 'check')} failed:", "bold"))]
    lines += [line(f"{count:>5}  {words}") for words, count in shown]
    if hidden := len(counts) - len(shown):
        lines.append(_quiet(f"{text.plural(hidden, 'more reason')}; --all shows them."))
    return lines


def _failure_lines(overview: Overview, everything: bool) -> list[Text]:
    """Formats where the run stopped, and its last few failures."""
    failures = overview.failures
    lines = [
        line((stop.reason, "dim" if stop.may_go_on else "bold red"), width=None)
        for stop in overview.stops[:5]
    ]
    for failure in failures if everything else failures[-_MOST_FAILURES:]:
        lines += problem_blocks.failure_block(
            failure.first, "", failure.tally, failure.result, everything
        )
    if failures and overview.experiments.could_help:
        lines.append(problem_blocks.turn_on_line())
    if overview.experiments.are_outstanding:
        lines.append(_quiet(OUTSTANDING))
    if not everything and len(failures) > _MOST_FAILURES:
        lines.append(_quiet(f"These are the last of {len(failures)} failures; --all shows all."))
    return lines


def _warning_lines(overview: Overview, everything: bool) -> list[Text]:
    warnings = overview.warnings if everything else overview.main_warnings
    shown = _first_few(warnings, _MOST_WARNINGS, everything)
    lines = []
    for warning in shown:
        lines += problem_blocks.warning_block(warning.first, "", warning.tally, warning.result)
    if hidden := len(warnings) - len(shown):
        lines.append(_quiet(f"{text.plural(hidden, 'more warning')}; --all shows them."))
    return lines


def _after_failure_lines(overview: Overview, everything: bool) -> list[Text]:
    """Formats what follows the failure that ended a run. Only a fallback behind it gets a block."""
    answer = overview.answer
    lines = list(map(_quiet, overview.line_notes))
    lines += _warning_lines(overview, everything)
    lines += _check_lines(overview.checks, everything)
    if (refused := overview.fallbacks_behind_failure) is not None:
        lines.append(line(("The quantize ops are left over since this fell back:", "bold")))
        lines += _block(answer, refused, set(), everything)
    if answer.fallbacks:
        count = text.plural(len(answer.fallbacks), "fallback")
        lines.append(_quiet(f"Also {count}; --all shows them."))
    elif answer.delegation is None:
        lines.append(_quiet(answer.headline))
    return lines


def _overview_lines(overview: Overview, everything: bool) -> list[Text]:
    """Formats the headline on fallbacks, how much was delegated, the latencies and the notes."""
    answer = overview.answer
    lines = [line((answer.headline, "bold" if answer.fallbacks else ""), width=None)]
    if bottleneck := answer.bottleneck:
        lines.append(line((bottleneck, "bold"), width=None))
    if answer.delegation is not None:
        delegated = f"Delegated: {answer.delegation}."
        if overview.compiled.folder != overview.run.folder:
            delegated += f" Compiled in {overview.compiled.folder.name}."
        lines.append(line(delegated, width=None))
    if memory := plan_overview(overview.compiled):
        lines.append(line(memory, width=None))
    if len(overview.time.latencies) > 1:
        latencies = overview.time.lines(999 if everything else 4)
        lines += [line(latency, width=None) for latency in latencies]
    lines += map(_quiet, [*answer.notes, *overview.line_notes])
    fallbacks = answer.fallbacks.fallbacks
    methods = dict.fromkeys(fallback.method for fallback in fallbacks if fallback.method)
    if len(methods) > 1:
        lines.append(_quiet(f"Summed over {text.some(methods, 3)}; --method picks one."))
    if (programs := len({(fallback.process, fallback.program) for fallback in fallbacks})) > 1:
        lines.append(_quiet(f"Summed over {programs} programs; --program picks one."))
    return lines


def why_page(overview: Overview, everything: bool = False) -> list[Text]:
    """Builds what `passlight why` prints: about one screen, unless `everything` is set."""
    accuracy = overview.accuracy
    lines = []
    for mismatch in accuracy.mismatches:
        result = overview.experiments.about(mismatch)
        lines += problem_blocks.mismatch_block(mismatch, "", result, everything)
    lines += _failure_lines(overview, everything)
    lines += evaluation_blocks(accuracy.evaluated if everything else accuracy.notable)
    if overview.numbers_are_news:
        statuses = accuracy.status(has_blocks=True)
        lines += [line(f"Numerics: {status}.", width=None) for status in statuses]
    if overview.is_evaluation:
        return lines + _warning_lines(overview, everything)
    if accuracy.is_from_device:
        return lines
    if overview.ends_in_failure and not everything:
        return lines + _after_failure_lines(overview, everything)
    for tuning in overview.experiments.tunings:
        lines += tuning_lines(tuning, everything=everything)
    lines += _overview_lines(overview, everything)
    lines += _warning_lines(overview, everything)
    lines += _check_lines(overview.checks, everything)
    if overview.answer.fallbacks:
        lines.append(line(""))
        room = max(_SCREEN - len(lines), _SCREEN // 2)
        lines += _blocks(overview.answer, room, everything)
    return lines


def why_table(overview: Overview) -> ReportTable:
    """Builds a table of all that `why_page` shows: problems, fallbacks, warnings and checks."""
    answer = overview.answer
    notable = overview.accuracy.notable
    rows = [
        *map(codec.line_of, overview.accuracy.mismatches),
        *(codec.line_of(each.record) | {"reason": str(each)} for each in notable),
        *map(dataclasses.asdict, overview.stops),
        *map(codec.line_of, overview.run.events(Failure)),
        *(
            codec.line_of(event)
            for kind in (Diagnosis, Trial, Reproducer)
            for event in overview.run.events(kind)
        ),
        *(group.row() for group in answer.fallbacks.by_origin_and_line()),
        *(
            codec.line_of(event) | {"reason": problem_blocks.warning_text(event)}
            for warning in overview.warnings
            for event in warning.events
        ),
        *(
            {"event": CheckFailure.NAME, "count": count, "reason": reason}
            for reason, count in overview.checks.most_common()
        ),
    ]
    lead = [] if answer.missing else [answer.headline]
    lead += filter(None, [answer.bottleneck, plan_overview(overview.compiled)])
    notes = [*answer.notes, *overview.line_notes]
    columns = [*_COLUMNS, *FIGURES] if notable else _COLUMNS
    missing = None if overview.is_evaluation else answer.missing
    return ReportTable(columns, rows, _SHOWN, lead, notes, missing=missing)
