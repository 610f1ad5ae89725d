"""The annotated source as people read it: the lines that matter, with some context."""

import dataclasses
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rich.text import Text

from passlight import text
from passlight.events import Failure, Fallback, Mismatch
from passlight.reports import problem_blocks
from passlight.reports.screen import line
from passlight.reports.tables import ReportTable
from passlight.views import coverage
from passlight.views.annotations import AnnotatedFunction, Annotations, LineFacts
from passlight.views.closeness import decibels
from passlight.views.rows import Row

TWO_SCREENS = 48
_NOTABLE_SHARE = 0.01
_NOTABLE_SITES = 5
_MOST_LINES = 8
_CODE_WIDTH = 72
HEADINGS = {
    "share": "share",
    "per_call": "per call",
    "own": "self",
    "bytes": "weights",
    "sqnr": "error",
    "runs_in": "runs in",
}
_COLUMNS = ["model_file", "model_line", "function", "model_code", "line_from", "share"]
_COLUMNS += ["per_call_ns", "total_ns", "self_per_call_ns", "self_ns", "bytes", "self_bytes"]
_COLUMNS += ["runs_in", "fallbacks", "reason", "hint", "sqnr_db", "mismatch"]


@dataclass(frozen=True)
class ListedLine:
    """A line of a listing. One that is only context has no facts."""

    number: int
    code: str
    facts: LineFacts | None = None


def _matters(view: Annotations, facts: LineFacts) -> bool:
    worst_sites = view.found.accuracy.sites[:_NOTABLE_SITES]
    return bool(
        facts.faults
        or (facts.fallbacks and not view.time.ops)
        or view.share(facts.ns) >= _NOTABLE_SHARE
        or facts.bytes > _NOTABLE_SHARE * view.size.total
        or any(site in worst_sites for site in facts.sites)
    )


def _key_lines(view: Annotations, function: AnnotatedFunction) -> list[LineFacts]:
    """None of a function that only hands its call on, as decorators do."""
    if len(function.lines) == 1 and not function.lines[0].is_own:
        return []
    lines = [each for each in function.lines if _matters(view, each)]
    lines.sort(key=lambda f: (f.faults, f.ns, len(f.fallbacks), f.bytes), reverse=True)
    return lines[:_MOST_LINES]


def listed(function: AnnotatedFunction, key: Sequence[LineFacts], context: int) -> list[ListedLine]:
    """The key lines, and this many on each side of them, without their common indentation."""
    facts = {each.frame.line or 0: each for each in function.lines}
    numbers = {each.frame.line or 0 for each in key}
    if source := function.source.lines:
        inside = range(function.function.first + 1, function.function.last + 1)
        near = {number + step for number in numbers for step in range(-context, context + 1)}
        numbers |= {number for number in near if number in inside and source[number - 1].strip()}
        codes = [source[number - 1].expandtabs(4) for number in sorted(numbers)]
    else:
        codes = [(facts[n].frame.code or "…").partition("\n")[0] for n in sorted(numbers)]
    codes = textwrap.dedent("\n".join(codes)).split("\n") if codes else []
    return [
        ListedLine(n, code, facts.get(n)) for n, code in zip(sorted(numbers), codes, strict=True)
    ]


def cells(view: Annotations, facts: LineFacts | None) -> dict[str, str]:
    """A line's figures, by the keys of `HEADINGS`. `own` is empty where it is all of the time."""
    found = dict.fromkeys(HEADINGS, "")
    if facts is None:
        return found
    if facts.ops:
        found["share"] = f"{view.share(facts.ns):.1%}"
        found["per_call"] = text.duration(view.time.per_call_ns(facts.ops) or 0)
    if len(facts.own_ops) < len(facts.ops):
        own = view.time.per_call_ns(facts.own_ops)
        found["own"] = text.duration(own) if own else "-"
    found["bytes"] = text.size(facts.bytes) if facts.bytes else ""
    found["sqnr"] = decibels(facts.sqnr_db)
    found["runs_in"] = "+".join(sorted(each.removesuffix("Backend") for each in facts.runs_in))
    return found


class Remark(NamedTuple):
    """What is wrong with a line, in the words that stand under it."""

    kind: Literal["mismatch", "failure", "fallback"]
    words: str
    event: Mismatch | Failure | Fallback


def remarks(facts: LineFacts, everything: bool = False) -> list[Remark]:
    """Its fallbacks share one remark, unless `everything` is asked for."""
    found = [Remark("mismatch", f"wrong numbers: {each.reason}", each) for each in facts.mismatches]
    for failure in facts.failures:
        found.append(Remark("failure", f"failed in {failure.failed_in}: {failure.reason}", failure))
    groups = facts.fallbacks.by_reason()
    for group in groups if everything else groups[:1]:
        count = text.plural(len(group if everything else facts.fallbacks), "fallback")
        such_as = "" if everything or len(groups) == 1 else ", such as"
        words = f"{count}{text.caveat(group.place.line_from)}{such_as}: {group.verdicts()[0]}"
        found.append(Remark("fallback", words, group.first))
    return found


def title(view: Annotations, function: AnnotatedFunction) -> tuple[str, str, str]:
    """A function's name, its file, and its share of run time without what it calls."""
    share = f"{view.share(function.own_ns):.1%} of run time" if function.own_ns else ""
    return function.function.name or "(function unknown)", os.path.basename(function.path), share


def notes(view: Annotations) -> list[str]:
    """What the figures mean, and what the run could not put beside any line."""
    found, time, run = [], view.time, view.found.run
    if time.ops:
        lines = (facts for function in view.functions for facts in function.lines)
        if any(len(each.own_ops) < len(each.ops) for each in lines):
            found.append("A line's figures include what it calls; self does not.")
        unplaced = view.share(sum(op.ns for op in time.ops if not op.timing.place.model_line))
        if unplaced >= _NOTABLE_SHARE:
            found.append(f"{unplaced:.1%} of run time has no line.")
        if len(time.latencies) > 1:
            found.append("Times mix methods or input shapes; --method and --shape pick one.")
    else:
        found.append(str(coverage.from_executing(run, "op timings", "runtime")))
    missing = (view.found.answer.missing, view.size.missing)
    found += [str(each) for each in missing if each is not None]
    if view.size.programs > 1:
        found.append(f"The weights are those of the last of {view.size.programs} programs.")
    if view.found.accuracy.sites or view.found.accuracy.mismatches:
        found.append(
            "error is the output's SQNR under the line's worst mismatch or quantizer site."
        )
    return found + view.found.line_notes


def _height(lines: Sequence[ListedLine], function: AnnotatedFunction) -> int:
    said = sum(len(remarks(each.facts)) for each in lines if each.facts)
    return 1 + len(lines) + said + (function.source.note is not None)


def _chosen(view: Annotations, room: int) -> list[tuple[AnnotatedFunction, list[ListedLine]]]:
    """All of a small model. Of any other, the lines that matter, for as long as there is room.

    The hottest functions get context until half of the room is used, and the rest go without.
    """
    whole = [(each, listed(each, each.lines, context=1)) for each in view.functions]
    if sum(_height(lines, function) for function, lines in whole) <= room:
        return whole
    chosen, left = list[tuple[AnnotatedFunction, list[ListedLine]]](), room
    for function in view.functions:
        if not (key := _key_lines(view, function)):
            continue
        lines = listed(function, key, context=1)
        if _height(lines, function) > left - room // 2 and chosen:
            lines = listed(function, key, context=0)
        if (left := left - _height(lines, function)) < 0 and chosen:
            break
        chosen.append((function, lines))
    return chosen or [(whole[0][0], whole[0][1][:_MOST_LINES])]


def _margin(figures: dict[str, str], widths: dict[str, int]) -> str:
    return "  ".join(
        figures[key].ljust(width) if key == "runs_in" else figures[key].rjust(width)
        for key, width in widths.items()
    )


def _function_lines(
    view: Annotations, lines: Sequence[ListedLine], widths: dict[str, int], everything: bool
) -> list[Text]:
    shown, blank = [], _margin(cells(view, None), widths)
    for each in lines:
        code = each.code if everything else text.shorten(each.code, _CODE_WIDTH)
        figures, style = _margin(cells(view, each.facts), widths), "" if each.facts else "dim"
        shown.append(line(figures, (f" {each.number:>5} │ ", "dim"), (code, style), width=None))
        for kind, words, _ in remarks(each.facts, everything) if each.facts else ():
            said = words if everything else text.shorten(words, _CODE_WIDTH + 20)
            colour = "yellow" if kind == "fallback" else "red"
            shown.append(line(blank, (f" {'':>5} └ ", "dim"), (said, colour), width=None))
    return shown


def _left_out(view: Annotations, shown: Sequence[ListedLine]) -> list[str]:
    known = {id(each.facts) for each in shown}
    rest = [facts for each in view.functions for facts in each.lines if id(facts) not in known]
    if not rest:
        return []
    costs = [f"{view.share(ns):.1%} of run time"] if (ns := sum(f.own_ns for f in rest)) else []
    if fallbacks := sum(len(facts.fallbacks) for facts in rest):
        costs.append(text.plural(fallbacks, "fallback"))
    having = f", with {' and '.join(costs)}" if costs else ""
    return [f"{text.plural(len(rest), 'more line')}{having}; --all shows them."]


def why_empty(view: Annotations) -> coverage.Missing:
    """Why the run knows nothing of any line."""
    if view.time.ops or view.size.parts:
        return coverage.cannot_tell("model lines need the source map of a traced compile")
    return coverage.from_compiling(view.found.compiled, "model lines", "check", "lowering an op")


def annotated_page(view: Annotations, everything: bool = False) -> list[Text]:
    """What `passlight annotate` prints: two screens at most, unless `everything` is asked for."""
    if not view.functions:
        return [line(str(why_empty(view)), width=None)]
    lead, last = view.time.lines(3), notes(view)
    if everything:
        chosen = [(each, listed(each, each.lines, context=2)) for each in view.functions]
    else:
        chosen = _chosen(view, TWO_SCREENS - len(lead) - len(last) - 2)
    every_line = [each for _, lines in chosen for each in lines]
    figures = [cells(view, each.facts) for each in every_line]
    longest = {key: max(len(each[key]) for each in figures) for key in HEADINGS}
    widths = {key: max(width, len(HEADINGS[key])) for key, width in longest.items() if width}
    shown = [line((each, "bold"), width=None) for each in lead]
    shown.append(line((_margin(HEADINGS, widths) + "  line", "dim")))
    noted = set[str | None]([None])
    for function, lines in chosen:
        name, file, share = title(view, function)
        shown.append(line((name, "bold"), (f"  {file}", "cyan"), f"  {share}", width=None))
        if (note := function.source.note) not in noted:
            shown.append(problem_blocks.detail("note", str(note), "yellow"))
            noted.add(note)
        shown += _function_lines(view, lines, widths, everything)
    return shown + [line((each, "dim"), width=None) for each in _left_out(view, every_line) + last]


def _row(view: Annotations, function: AnnotatedFunction, facts: LineFacts) -> Row:
    reasons = facts.fallbacks.by_reason()
    return {
        "model_file": function.path,
        "model_line": facts.frame.line,
        "function": function.function.name,
        "model_code": listed(function, [facts], context=0)[0].code,
        "line_from": facts.line_from,
        "share": view.share(facts.ns) if facts.ops else None,
        "per_call_ns": view.time.per_call_ns(facts.ops),
        "total_ns": facts.ns if facts.ops else None,
        "self_per_call_ns": view.time.per_call_ns(facts.own_ops),
        "self_ns": facts.own_ns if facts.ops else None,
        "bytes": facts.bytes or None,
        "self_bytes": facts.own_bytes or None,
        "runs_in": " ".join(sorted(facts.runs_in)),
        "fallbacks": len(facts.fallbacks) or None,
        "reason": reasons[0].first.reason if reasons else None,
        "hint": reasons[0].hint if reasons else None,
        "sqnr_db": facts.sqnr_db,
        "mismatch": facts.mismatches[0].reason if facts.mismatches else None,
    }


def annotated_table(view: Annotations) -> ReportTable:
    """A row for every line that the run knows something of."""
    rows = [_row(view, function, facts) for function in view.functions for facts in function.lines]
    shown = ["line", "share", "per_call_ns", "bytes", "runs_in", "reason", "mismatch", "model_code"]
    files = dict.fromkeys(each.source.note for each in view.functions if each.source.note)
    table = ReportTable(_COLUMNS, rows, shown, view.time.lines(3), [*files, *notes(view)])
    if rows:
        return table
    return dataclasses.replace(table, notes=(), missing=why_empty(view))
