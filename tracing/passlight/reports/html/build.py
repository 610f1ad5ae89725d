"""Gathers what the page shows, and fills the templates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jinja2

from passlight import text
from passlight.events import MemoryPlanned
from passlight.reports import numerics_tables, problem_blocks, tables
from passlight.reports.generation_lines import generation_rows
from passlight.reports.html import charts, failure_context, links
from passlight.reports.html.graph import box_layout, drawings
from passlight.reports.html.pass_diffs import MAX_CHANGES, Change, changes_of
from passlight.reports.html.source_listing import AnnotatedSource
from passlight.reports.html.timeline import Timeline
from passlight.reports.memory_tables import memory_table
from passlight.reports.op_tables import ops_table
from passlight.reports.pass_tables import passes_table
from passlight.reports.profile_tables import profile_answer, profile_table
from passlight.reports.size_tables import size_table
from passlight.reports.tables import ReportTable
from passlight.store.runs import Run
from passlight.views import coverage
from passlight.views.annotations import Annotations
from passlight.views.caller_lines import CALLERS_LINES
from passlight.views.pass_costs import model_passes
from passlight.views.rows import Row
from passlight.views.run_findings import Findings

MAX_ROWS = 2000
MAX_FAILURES = 20


def _uncut(table: ReportTable, row: Row) -> str:
    """What a row's cells leave out, for the filter: they cut lists of ops, and code."""
    words = []
    for column in table.for_people or table.columns:
        value = row.get(column)
        if isinstance(value, dict):
            words += list(value)
        elif isinstance(value, str) and table.cell(row, column).endswith("…"):
            words.append(value)
    return " ".join(words)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {
        "caller": problem_blocks.nearest_caller,
        "caveat": text.caveat,
        "counted": text.counted,
        "heading": tables.heading,
        "mismatch_title": problem_blocks.mismatch_title,
        "model_line": text.model_line,
        "plural": text.plural,
        "size": text.size,
        "uncut": _uncut,
        "warning": problem_blocks.warning_text,
    }
    return environment


def _versions(run: Run) -> list[str]:
    """A run that was made of a file has the versions of the host that read it, not the device's."""
    resource = run.root.resource if run.root else None
    if not resource or (coverage.is_ingested(run) and not coverage.has_compiled(run)):
        return []
    versions = {
        name: resource.get(f"{name}.version") for name in ("executorch", "torch", "passlight")
    }
    return [f"{name} {version}" for name, version in versions.items() if version]


def _profiles(found: Findings) -> dict[str, ReportTable]:
    """By title. A grouping that would be one nameless row is left out."""
    time, places = found.time, [each.timing.place for each in found.time.ops]
    has_lines = any(each.model_line for each in places)
    wanted = {
        "line": has_lines,
        "shape,line": has_lines and any(len(each.shapes) > 1 for each in time.methods),
        "module": any(each.module for each in places),
    }
    groupings = [by for by, is_wanted in wanted.items() if is_wanted]
    profiles = {f"By {by.replace(',', ' and ')}": profile_table(time, by) for by in groupings}
    return profiles | {"By op": profile_answer(time, "op", found.run)}


def _tensors(run: Run) -> ReportTable:
    """The memory table without the arenas and the peak, which the page has beside its chart."""
    table = memory_table(run)
    rows = [row for row in table.rows if row["kind"] == "tensor"]
    return replace(table, rows=rows, for_people=[c for c in table.for_people if c != "kind"])


def _pass_ids(run: Run, changes: Sequence[Change], bars: Mapping[str, str]) -> dict[str, str]:
    """A pass's name leads to its first diff, or else to a bar that says it changed nothing."""
    longest_last = sorted(model_passes(run), key=lambda span: span.duration_ns)
    ids = {span.name: bars[span.span_id] for span in longest_last if span.span_id in bars}
    return ids | {change.span.name: change.id for change in reversed(changes)}


def render(run: Run) -> str:
    """The whole page, with its style, scripts and data inline."""
    found = Findings.about(run)
    compiled, view = found.compiled, Annotations.of(found)
    timeline, changes = Timeline.of(run), changes_of(compiled)
    graphs, fallbacks = drawings.method_graphs(found), found.answer.fallbacks.by_subject()
    bar_ids = timeline.ids
    targets = links.Links(
        links.line_ids(view.functions),
        links.card_ids(fallbacks),
        drawings.node_ids(graphs),
        _pass_ids(compiled, changes, bar_ids),
    )
    shown_failures = found.failures[-MAX_FAILURES:]
    environment = _environment()
    # Macros see only globals. The note on callers' lines is said once, at the top.
    environment.globals |= {"links": targets, "said_once": CALLERS_LINES}
    environment.globals |= {"max_rows": MAX_ROWS, "max_changes": MAX_CHANGES}
    return environment.get_template("templates/report.html").render(
        run=run,
        title=run.root.name if run.root else run.folder.name,
        versions=_versions(run),
        is_program=coverage.is_program(run),
        found=found,
        answer=found.answer,
        failures=[(each, failure_context.context_of(run, each.first)) for each in shown_failures],
        error_bars=charts.error_bars(found),
        boundaries=numerics_tables.boundaries_table(found.accuracy),
        sites=numerics_tables.sites_table(found.accuracy),
        fallbacks=fallbacks,
        source=AnnotatedSource.of(view),
        graphs=graphs,
        no_graph=None if graphs else drawings.why_no_graph(compiled),
        box_size=(box_layout.WIDTH, box_layout.HEIGHT),
        generations=generation_rows(run),
        shapes=profile_answer(found.time, "shape", run),
        profiles=_profiles(found),
        size=view.size,
        sizes={by: size_table(view.size, by) for by in (None, "module", "delegate")},
        plans=list(map(charts.MemoryChart.of, compiled.events(MemoryPlanned))),
        tensors=_tensors(compiled),
        timeline=timeline,
        bars=timeline.bars({each.span.span_id: each.id for each in changes}, targets),
        bar_ids=bar_ids,
        passes=passes_table(compiled),
        changes=changes,
        ops=ops_table(compiled),
    )
