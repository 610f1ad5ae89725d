"""Why a run failed, where it stopped, and why its ops were not delegated.

The page has failures first, then the headline, warnings and checks, and then one block for each
torch function that fell back, the costliest first, for as long as one screen has room.
"""

import dataclasses
from collections import Counter
from dataclasses import dataclass

from rich.text import Text

from passlight import text
from passlight.errors import InputError, nearest
from passlight.events import CheckFailure, Failure, ProbeUnavailable, RunWarning, WarningCode, codec
from passlight.reports import blocks, repeats
from passlight.reports.fallback_answer import FallbackAnswer
from passlight.reports.fallbacks import FallbackGroup, compile_run
from passlight.reports.numerics import Accuracy
from passlight.reports.page import line
from passlight.reports.repeats import Repeated
from passlight.reports.runtime import RunTime
from passlight.reports.stops import Stop, stops
from passlight.reports.tables import Table
from passlight.store.runs import Run
from passlight.store.span_pairs import start_ns
from passlight_exporters.lines import parse_time

_SCREEN = 23
_MOST_FAILURES = _MOST_WARNINGS = 3
_ABOUT_SPEED = (WarningCode.NO_PARTITIONER, WarningCode.NOTHING_DELEGATED)
_INDENT = " " * 7
_COLUMNS = ["event", "count", "origin", "cause", "op", "ops", "backend", "reason", "hint"]
_COLUMNS += ["model_file", "model_line", "module", "extra_partitions", "total_ns", "failed_in"]
_COLUMNS += ["line_from", "constant"]
_SHOWN = ["failed_in", "count", "origin", "ops", "line", "reason", "extra_partitions"]
_SHOWN += ["total_ns", "hint"]


def is_standalone(check: CheckFailure) -> bool:
    """Whether no other event accounts for a failed check, as for a user's or oneDNN's.

    A partitioner's refusal leads to a fallback, and a verifier's or kernel's to a failure.
    """
    return check.component != check.backend and check.values is not None


@dataclass(frozen=True)
class Findings:
    """All that `why`, its table, the summary and the page's first screen say of a run."""

    run: Run
    compiled: Run
    stops: list[Stop]
    failures: list[Repeated[Failure]]
    warnings: list[Repeated[RunWarning | ProbeUnavailable]]
    accuracy: Accuracy
    time: RunTime
    answer: FallbackAnswer

    @classmethod
    def of(cls, run: Run, compiled: Run) -> "Findings":
        """`compiled` is the run that compiled what `run` executed, and is often the same."""
        time = RunTime.of(run)
        return cls(
            run,
            compiled,
            stops(run),
            repeats.failures_of(run),
            repeats.warnings_of(run),
            Accuracy.of(run),
            time,
            FallbackAnswer.of(compiled, time),
        )

    @classmethod
    def about(cls, run: Run, method: str | None = None) -> "Findings":
        """Looks for the compiling run. Raises InputError if neither run has `method`."""
        compiled = compile_run(run)
        known = run.methods | compiled.methods
        if method is not None and method not in known:
            meant = f"; did you mean {nearest(method, known)!r}?" if known else ""
            raise InputError(f"there is no method {method!r}{meant}")
        return cls.of(run.about(method), compiled.about(method))

    @property
    def has_crashed(self) -> bool:
        """Whether a process of the run is known to have died."""
        return any(stop.has_died for stop in self.stops)

    @property
    def ends_in_failure(self) -> bool:
        """Whether the script got no further than its last failure."""
        if not self.failures:
            return False
        last = parse_time(self.failures[-1].events[-1].time)
        return not any(start_ns(span) > last and span.status == "ok" for span in self.run.spans)

    @property
    def checks(self) -> Counter[str]:
        """How often each standalone check failed, by its component and reason."""
        checks = filter(is_standalone, self.run.events(CheckFailure))
        return Counter(f"{each.component}: {each.reason}" for each in checks)

    @property
    def line_notes(self) -> list[str]:
        """The note on lines that may be callers', if any line here is such."""
        places = [each.place for each in self.run.events(Failure)]
        places += [each.place for each in self.run.events(RunWarning)]
        places += [each.place for each in self.accuracy.mismatches]
        places += [each.place for each in self.answer.fallbacks.fallbacks]
        return blocks.caller_notes([*places, *(each.timing.place for each in self.time.ops)])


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
        lines += blocks.failure_block(failure.first, tally=failure.tally)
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
        lines += blocks.warning_block(warning.first, tally=warning.tally)
    if hidden := len(warnings) - len(shown):
        lines.append(_quiet(f"{text.plural(hidden, 'more warning')}; --all shows them."))
    return lines


def why_page(found: Findings, everything: bool = False) -> list[Text]:
    """What `passlight why` prints: about one screen, unless `everything` is asked for."""
    accuracy, answer, time = found.accuracy, found.answer, found.time
    lines = [each for mismatch in accuracy.mismatches for each in blocks.mismatch_block(mismatch)]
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


def why_table(found: Findings) -> Table:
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
    return Table(_COLUMNS, rows, _SHOWN, lead, notes, missing=answer.missing)
