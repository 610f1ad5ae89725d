"""Why a run failed, where it stopped, and why its ops were not delegated.

The page has failures first, then the headline, warnings and checks, and then one block for each
torch function that fell back, the costliest first, for as long as one screen has room.
"""

import dataclasses
from collections import Counter

from rich.text import Text

from passlight import text
from passlight.events import Failure, ProbeUnavailable, RunWarning, WarningCode, codec
from passlight.reports import problem_blocks
from passlight.reports.screen import line
from passlight.reports.tables import ReportTable
from passlight.views.fallback_answer import FallbackAnswer
from passlight.views.fallback_groups import FallbackGroup
from passlight.views.run_findings import Findings

_SCREEN = 23
_MOST_FAILURES = _MOST_WARNINGS = 3
_ABOUT_SPEED = (WarningCode.NO_PARTITIONER, WarningCode.NOTHING_DELEGATED)
_INDENT = " " * 7
_COLUMNS = ["event", "count", "origin", "cause", "op", "ops", "backend", "reason", "hint"]
_COLUMNS += ["model_file", "model_line", "module", "extra_partitions", "total_ns", "failed_in"]
_COLUMNS += ["line_from", "constant"]
_SHOWN = ["failed_in", "count", "origin", "ops", "line", "reason", "extra_partitions"]
_SHOWN += ["total_ns", "hint"]


def _quiet(words: str) -> Text:
    return line((words, "dim"), width=None)


def _hint_lines(hint: str | None) -> list[Text]:
    return [line((f"{_INDENT}try: ", "dim"), (hint, "green"), width=None)] if hint else []


def _reason_lines(group: FallbackGroup, everything: bool) -> list[Text]:
    """Each reason, with its own hint under it. Only a hint that all of them share comes last."""
    reasons = group.by_reason()
    shown = reasons if everything else reasons[:2]
    is_shared = len({each.hint for each in shown}) == 1
    lines, hidden = [], len(reasons) - len(shown)
    for each in shown:
        deciding, *others = each.verdicts(everything)
        ops = f"  [{text.counted(each.ops, 2)}]"
        if hidden and each is shown[-1]:
            ops += f"  (and {text.plural(hidden, 'more reason')})"
        lines.append(line(_INDENT + deciding, (ops, "dim"), width=None))
        if not is_shared or each is shown[-1]:
            lines += _hint_lines(each.hint)
        lines += [_quiet(f"{_INDENT}also {other}") for other in others]
    return lines


def _block(answer: FallbackAnswer, group: FallbackGroup, everything: bool) -> list[Text]:
    places = (each.place for each in group.by_line() if each.place.model_file)
    model_lines = (text.model_line(place) + text.caveat(place.line_from) for place in places)
    where = text.some(model_lines, 99 if everything else 2)
    costs = [f"{share} of run time"] if (share := answer.share(group)) else []
    if extra := group.subject_partitions:
        costs.append(text.plural(extra, "extra partition"))
    title = (f"{len(group):>5}  {group.subject}", "bold")
    lines = [line(title, (f"  {where}", "cyan"), (f"  {', '.join(costs)}", "yellow"), width=None)]
    if group.is_constant and not everything:
        return [
            *lines,
            _quiet(f"{_INDENT}[{text.counted(group.ops, 3)}]"),
            *_hint_lines(group.hint),
        ]
    return lines + _reason_lines(group, everything)


def _blocks(answer: FallbackAnswer, room: int, everything: bool) -> list[Text]:
    """The first block and that of constant work always show, and the others while there is room."""
    lines, left_out = list[Text](), list[FallbackGroup]()
    for group in answer.fallbacks.by_subject():
        block = _block(answer, group, everything)
        fits = not left_out and len(lines) + len(block) < room
        if everything or fits or not lines or group.is_constant:
            lines += block
        else:
            left_out.append(group)
    if left_out:
        rest = text.plural(sum(map(len, left_out)), "more fallback")
        subjects = text.some((each.subject for each in left_out), 3)
        lines.append(_quiet(f"{rest}, from {subjects}; --all shows them."))
    return lines


def _check_lines(counts: Counter[str], everything: bool) -> list[Text]:
    if not counts:
        return []
    shown = counts.most_common(None if everything else 4)
    lines = [line((f"{text.plural(counts.total(), 'check')} failed:", "bold"))]
    lines += [line(f"{count:>5}  {words}") for words, count in shown]
    if hidden := len(counts) - len(shown):
        lines.append(_quiet(f"{text.plural(hidden, 'more reason')}; --all shows them."))
    return lines


def _failure_lines(found: Findings, everything: bool) -> list[Text]:
    failures = found.failures
    lines = [line((stop.reason, "bold red"), width=None) for stop in found.stops[:5]]
    for failure in failures if everything else failures[-_MOST_FAILURES:]:
        lines += problem_blocks.failure_block(failure.first, tally=failure.tally)
    if not everything and len(failures) > _MOST_FAILURES:
        lines.append(_quiet(f"These are the last of {len(failures)} failures; --all shows all."))
    return lines


def _adds_to_failures(found: Findings, warning: RunWarning | ProbeUnavailable) -> bool:
    """Under a failure, advice on speed misleads, and a warning that foretold it is a repeat."""
    if not isinstance(warning, RunWarning) or not (found.failures or found.has_crashed):
        return True
    is_repeat = any(each.first.hint == warning.hint for each in found.failures if warning.hint)
    return warning.code not in _ABOUT_SPEED and not is_repeat


def _warning_lines(found: Findings, everything: bool) -> list[Text]:
    warnings = [
        each for each in found.warnings if everything or _adds_to_failures(found, each.first)
    ]
    shown, lines = warnings if everything else warnings[:_MOST_WARNINGS], []
    for warning in shown:
        lines += problem_blocks.warning_block(warning.first, tally=warning.tally)
    if hidden := len(warnings) - len(shown):
        lines.append(_quiet(f"{text.plural(hidden, 'more warning')}; --all shows them."))
    return lines


def why_page(found: Findings, everything: bool = False) -> list[Text]:
    """What `passlight why` prints: about one screen, unless `everything` is asked for."""
    accuracy, answer, time = found.accuracy, found.answer, found.time
    lines = [
        each for mismatch in accuracy.mismatches for each in problem_blocks.mismatch_block(mismatch)
    ]
    lines += _failure_lines(found, everything)
    if accuracy.was_asked and not accuracy.mismatches:
        lines += [line(f"Numerics: {each}.", width=None) for each in accuracy.status()]
    if found.ends_in_failure and not everything:
        lines += map(_quiet, found.line_notes)
        lines += _warning_lines(found, everything) + _check_lines(found.checks, everything)
        if answer.fallbacks:
            count = text.plural(len(answer.fallbacks), "fallback")
            lines.append(_quiet(f"Also {count}; --all shows them."))
        elif answer.delegation is None:
            lines.append(_quiet(answer.headline))
        return lines
    lines.append(line((answer.headline, "bold" if answer.fallbacks else ""), width=None))
    if answer.delegation is not None:
        folder = found.compiled.folder
        source = f" Compiled in {folder.name}." if folder != found.run.folder else ""
        lines.append(line(f"Delegated: {answer.delegation}.{source}", width=None))
    if len(time.latencies) > 1:
        lines += [line(each, width=None) for each in time.lines(999 if everything else 4)]
    lines += map(_quiet, [*answer.notes, *found.line_notes])
    methods = dict.fromkeys(each.method for each in answer.fallbacks.fallbacks if each.method)
    if len(methods) > 1:
        lines.append(_quiet(f"Summed over {text.some(methods, 3)}; --method picks one."))
    lines += _warning_lines(found, everything)
    lines += _check_lines(found.checks, everything)
    if answer.fallbacks:
        lines.append(line(""))
        lines += _blocks(answer, max(_SCREEN - len(lines), _SCREEN // 2), everything)
    return lines


def why_table(found: Findings) -> ReportTable:
    """The stops, failures and groups of fallbacks, as rows."""
    answer = found.answer
    rows = [
        *map(codec.line_of, found.accuracy.mismatches),
        *map(dataclasses.asdict, found.stops),
        *map(codec.line_of, found.run.events(Failure)),
        *(group.row() for group in answer.fallbacks.by_origin_and_line()),
    ]
    lead = [] if answer.missing else [answer.headline]
    notes = [*answer.notes, *found.line_notes]
    return ReportTable(_COLUMNS, rows, _SHOWN, lead, notes, missing=answer.missing)
