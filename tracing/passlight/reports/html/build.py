"""Gathers what the page shows, and fills the template."""

from collections.abc import Iterator
from typing import Any

import jinja2

from passlight import text
from passlight.reports import fallbacks, graphs, memory, tables, why
from passlight.reports.html import drawing
from passlight.reports.ops import Delegation, ops_table
from passlight.reports.passes import model_passes, pass_row, passes_table
from passlight.reports.profile import delegated_share, own_ns, profile_table
from passlight.store.runs import Record, Run, method_key, start_ns

MAX_SPANS = 8000
MAX_CHANGES = 1000
_DIFF_LINES, _DIFF_LINE_WIDTH, _DIFF_BUDGET = 120, 240, 2_000_000


def _timeline(run: Run) -> dict[str, Any]:
    """The longest spans, as [start ms, length ms, depth, name, kind, details]."""
    spans = sorted(run.spans, key=lambda span: -span["duration_ns"])[:MAX_SPANS]
    origin, bars = min(map(start_ns, spans), default=0), []
    for span in sorted(spans, key=start_ns):
        kind = (
            "error"
            if span["status"] == "error"
            else "internal"
            if span.get("internal")
            else span["kind"]
        )
        about = [span.get("op"), span.get("method"), text.place(span), span.get("exception.type")]
        times = [round(ns / 1e6, 4) for ns in (start_ns(span) - origin, span["duration_ns"])]
        details = " · ".join(filter(None, [text.duration(span["duration_ns"]), kind, *about]))
        bars.append([*times, len(run.ancestry(span)) - 1, span["name"], kind, details])
    return {"bars": bars, "left_out": len(run.spans) - len(bars)}


def _dumps_at_hand(run: Run) -> list[Record]:
    """A run may have been shared without its dumps."""
    return graphs.dumps(run) if (run.folder / "graphs").is_dir() else []


def _changes(run: Run) -> Iterator[dict[str, Any]]:
    dumps = {dump["span_id"]: dump for dump in _dumps_at_hand(run) if dump.get("before")}
    budget = _DIFF_BUDGET
    for span in [each for each in model_passes(run) if each.get("changed")][:MAX_CHANGES]:
        dump = dumps.get(span["span_id"])
        lines = graphs.diff_lines(run, dump)[2:] if dump and budget > 0 else []
        shown = [text.shorten(each, _DIFF_LINE_WIDTH) for each in lines[:_DIFF_LINES]]
        budget -= sum(len(each) + 40 for each in shown)
        cut = dump is not None and (len(lines) > len(shown) or budget <= 0)
        yield pass_row(run, [span]) | {
            "diff": shown,
            "more": dump["path"] if dump and cut else None,
        }


def _drawings(run: Run, records: list[Record]) -> Iterator[tuple[str, drawing.Drawing | None]]:
    lowered = (
        d for d in _dumps_at_hand(run) if d["format"] == "fx-json" and d.get("name") == "lowered"
    )
    for key, dump in {method_key(dump): dump for dump in lowered}.items():
        reasons = {each["node"]: each["reason"] for each in records if method_key(each) == key}
        yield dump.get("method", ""), drawing.draw(graphs.as_data(run, dump)["nodes"], reasons)


def _plan(plan: Record) -> dict[str, Any]:
    """The plan, with the outline of its bytes over time in a box of 1000 by 100."""
    live, top = plan.get("live_bytes") or [0], max(sum(plan["arenas"]), plan["peak_bytes"], 1)
    steps = (
        f"V{100 - 100 * size / top:.1f}H{1000 * (i + 1) / len(live):.1f}"
        for i, size in enumerate(live)
    )
    return plan | {
        "headline": memory.headline(plan),
        "top": top,
        "outline": f"M0,100{''.join(steps)}V100Z",
    }


def render(run: Run) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": text.duration, "size": text.size, "place": text.place}
    environment.filters |= {"heading": tables.heading, "plural": text.plural}
    compiled, timings = fallbacks.compile_run(run), run.events("op.timing")
    records = fallbacks.timed_fallbacks(compiled, timings)
    return environment.get_template("report.html").render(
        run=run,
        stops=why.stops(run),
        failures=run.events("failure")[:20],
        warnings=run.events("warning")[:20],
        delegation=Delegation.of(compiled),
        time_share=delegated_share(timings),
        run_ns=sum(map(own_ns, timings)),
        methods=run.events("method.timing")[:4],
        checked=compiled.recorded("check"),
        headline=why.headline(records) if records else None,
        fallbacks=fallbacks.fallbacks_table_rows(records),
        timeline=_timeline(run),
        passes=passes_table(compiled),
        changes=list(_changes(compiled)),
        ops=ops_table(compiled),
        drawings=list(_drawings(compiled, records)),
        box=(drawing.WIDTH, drawing.HEIGHT),
        profiles={by: profile_table(timings, by) for by in ("line", "module", "op")}
        if timings
        else {},
        plans=list(map(_plan, compiled.events("memory.planned"))),
        memory=memory.memory_table(compiled),
        how_to_record=tables.how_to_record,
    )
