"""Gathers what the page shows, and fills the template."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import jinja2

from passlight import text
from passlight.events import (
    Fallback,
    GraphDumped,
    MemoryPlanned,
    Span,
)
from passlight.reports import blocks, coverage, graphs, memory, tables
from passlight.reports.html import drawing
from passlight.reports.ops import ops_table
from passlight.reports.passes import model_passes, pass_row, passes_table
from passlight.reports.profile import profile_table
from passlight.reports.tables import Row, Table
from passlight.reports.why import Findings
from passlight.store import layout
from passlight.store.runs import Run, method_key
from passlight.store.spans import start_ns

MAX_SPANS = 8000
MAX_CHANGES = 1000
_DIFF_LINES, _DIFF_LINE_WIDTH, _DIFF_BUDGET = 120, 240, 2_000_000


def _bar_style(span: Span) -> str:
    if span.status == "error":
        return "error"
    return "internal" if span.internal else span.kind


def _timeline(run: Run) -> Row:
    """The longest spans, as [start ms, length ms, depth, name, style, details]."""
    spans = sorted(run.spans, key=lambda span: -span.duration_ns)[:MAX_SPANS]
    zero_ns, bars = min(map(start_ns, spans), default=0), []
    for span in sorted(spans, key=start_ns):
        style = _bar_style(span)
        about = [span.place.op, span.method, text.model_line(span.place), span.exception_type]
        times = [round(ns / 1e6, 4) for ns in (start_ns(span) - zero_ns, span.duration_ns)]
        details = " · ".join(filter(None, [text.duration(span.duration_ns), style, *about]))
        bars.append([*times, len(run.ancestry(span)) - 1, span.name, style, details])
    return {"bars": bars, "left_out": len(run.spans) - len(bars)}


def _dumps_at_hand(run: Run) -> list[GraphDumped]:
    """A run may have been shared without its dumps."""
    return graphs.dumps(run) if (run.folder / layout.GRAPHS).is_dir() else []


def _changes(run: Run) -> Iterator[Row]:
    dumps = {dump.span_id: dump for dump in _dumps_at_hand(run) if dump.before}
    budget = _DIFF_BUDGET
    for span in [each for each in model_passes(run) if each.changed][:MAX_CHANGES]:
        dump = dumps.get(span.span_id)
        lines = graphs.diff_lines(run, dump)[2:] if dump and budget > 0 else []
        shown = [text.shorten(each, _DIFF_LINE_WIDTH) for each in lines[:_DIFF_LINES]]
        budget -= sum(len(each) + 40 for each in shown)
        cut = dump is not None and (len(lines) > len(shown) or budget <= 0)
        yield pass_row(run, [span]) | {
            "diff": shown,
            "more": dump.path if dump and cut else None,
        }


def _drawings(run: Run, fallbacks: list[Fallback]) -> Iterator[tuple[str, drawing.Drawing | None]]:
    lowered = (d for d in _dumps_at_hand(run) if d.format == "fx-json" and d.name == "lowered")
    for key, dump in {method_key(dump): dump for dump in lowered}.items():
        reasons = {f.place.node or "": f.reason for f in fallbacks if method_key(f) == key}
        yield dump.method or "", drawing.draw(graphs.as_data(run, dump)["nodes"], reasons)


@dataclass(frozen=True)
class _MemoryChart:
    headline: str
    steps: int | None
    top: int
    outline: str
    """The SVG path of the live bytes over time, in a box of 1000 by 100."""


def _memory_chart(plan: MemoryPlanned) -> _MemoryChart:
    live, top = plan.live_bytes or [0], max(sum(plan.arenas), plan.peak_bytes, 1)
    edges = (
        f"V{100 - 100 * size / top:.1f}H{1000 * (i + 1) / len(live):.1f}"
        for i, size in enumerate(live)
    )
    return _MemoryChart(memory.headline(plan), plan.steps, top, f"M0,100{''.join(edges)}V100Z")


def _why_no_dump(run: Run, what: str) -> coverage.Missing:
    if graphs.dumps(run) and not _dumps_at_hand(run):
        return coverage.cannot_tell(f"{what} need the run's {layout.GRAPHS} folder, which is gone")
    if not run.recorded("graph"):
        return coverage.not_recorded(what, "graph")
    return coverage.Missing("Not recorded", f"{what} of this step, though graph was on")


def _why_no_drawing(run: Run) -> coverage.Missing:
    what = "dumps of a lowered graph"
    if any(dump.name == "lowered" for dump in graphs.dumps(run)):
        return _why_no_dump(run, what)
    return coverage.from_compiling(run, what, "graph", "lowering a program")


def _without_line_note(table: Table) -> Table:
    """The page says once, at its top, that lines may be callers'."""
    return replace(table, notes=[note for note in table.notes if note != blocks.CALLERS_LINES])


def render(run: Run) -> str:
    """The whole page, with its style, scripts and data inline."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": text.duration,
        "size": text.size,
        "model_line": text.model_line,
    }
    environment.filters |= {"heading": tables.heading, "plural": text.plural}
    environment.filters |= {"caveat": text.caveat, "counted": text.counted}
    environment.filters |= {"caller": blocks.nearest_caller, "warning": blocks.warning_text}
    environment.filters |= {"mismatch_title": blocks.mismatch_title}
    found = Findings.about(run)
    compiled, time, fallbacks = found.compiled, found.time, found.answer.fallbacks
    groupings = ["shape"] if time.methods else []
    groupings += ["line", "module", "op"] if time.ops else []
    return environment.get_template("report.html").render(
        run=run,
        found=found,
        answer=found.answer,
        fallbacks=fallbacks.by_origin_and_line(),
        constant=fallbacks.where(lambda each: each.constant),
        timeline=_timeline(run),
        passes=passes_table(compiled),
        changes=list(_changes(compiled)),
        ops=ops_table(compiled),
        drawings=list(_drawings(compiled, fallbacks.fallbacks)),
        no_diff=_why_no_dump(compiled, "diffs"),
        no_drawing=_why_no_drawing(compiled),
        box=(drawing.WIDTH, drawing.HEIGHT),
        profiles={by: _without_line_note(profile_table(time, by)) for by in groupings},
        no_profile=None if time.ops else coverage.from_executing(run, "op timings", "runtime"),
        plans=list(map(_memory_chart, compiled.events(MemoryPlanned))),
        memory=_without_line_note(memory.memory_table(compiled)),
    )
