"""Gathers what the page shows, and fills the templates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jinja2

from passlight import text
from passlight.events import MemoryPlanned
from passlight.reports import numerics_tables, problem_blocks, tables
from passlight.reports.experiment_blocks import gain_title
from passlight.reports.generation_lines import generation_rows
from passlight.reports.html import charts, failure_context, links, table_cells
from passlight.reports.html.graph import box_layout, drawings
from passlight.reports.html.pass_diffs import MAX_CHANGES, PassDiff, changes_of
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
from passlight.views.commands import command_on
from passlight.views.experiment_results import TURN_ON, cost_of
from passlight.views.gains import TIMED_APART, gain_for, gains_of
from passlight.views.hot_spot import hot_spot
from passlight.views.op_totals import counted
from passlight.views.overview import Overview
from passlight.views.pass_costs import model_passes
from passlight.views.saved_programs import program_or_run

MAX_ROWS = 2000
MAX_FAILURES = 20


def _sentence(words: str) -> str:
    """Gives the words a capital first letter, and leaves the others as they are."""
    return words[:1].upper() + words[1:]


def _environment() -> jinja2.Environment:
    """Sets up Jinja with escaping on, and with the filters that the templates use."""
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
        "command": command_on,
        "cost": cost_of,
        "counted": text.counted,
        "gain_for": gain_for,
        "gain_title": gain_title,
        "heading": tables.heading,
        "mismatch_title": problem_blocks.mismatch_title,
        "model_line": text.model_line,
        "plural": text.plural,
        "script_lines": problem_blocks.script_lines,
        "sentence": _sentence,
        "size": text.size,
        "some": text.some,
        "sort_value": table_cells.sort_value,
        "sorts_by_number": table_cells.sorts_by_number,
        "uncut": table_cells.uncut_text,
        "warning": problem_blocks.warning_text,
    }
    return environment


def _versions(run: Run) -> list[str]:
    """Lists the versions that the run used.

    A run made from a file gets none, because it has the versions of the host and not of the device.
    """
    resource = run.root.resource if run.root else None
    if not resource or (coverage.is_ingested(run) and not coverage.has_compiled(run)):
        return []
    versions = {
        name: resource.get(f"{name}.version") for name in ("executorch", "torch", "passlight")
    }
    return [f"{name} {version}" for name, version in versions.items() if version]


def _profiles(overview: Overview) -> dict[str, ReportTable]:
    """Builds the profile tables, by title. A grouping with one nameless row is left out."""
    time = overview.time
    places = [op.timing.place for op in overview.time.ops]
    has_lines = any(place.model_line for place in places)
    wanted = {
        "line": has_lines,
        "shape,line": has_lines and any(len(method.shapes) > 1 for method in time.methods),
        "module": any(place.module for place in places),
    }
    groupings = [by for by, is_wanted in wanted.items() if is_wanted]
    profiles = {f"By {by.replace(',', ' and ')}": profile_table(time, by) for by in groupings}
    return profiles | {"By op": profile_answer(time, "op", overview.run)}


def _tensors(run: Run) -> ReportTable:
    """Builds the memory table without the arenas and the peak, which stand beside the chart."""
    table = memory_table(run)
    rows = [row for row in table.rows if row["kind"] == "tensor"]
    return replace(table, rows=rows, for_people=[c for c in table.for_people if c != "kind"])


def _passes(run: Run) -> ReportTable:
    """Builds the table of passes with the failed ones first, since the page folds all but a few."""
    table = passes_table(run)
    return replace(table, rows=sorted(table.rows, key=lambda row: row["outcome"] is None))


def _pass_ids(run: Run, changes: Sequence[PassDiff], bars: Mapping[str, str]) -> dict[str, str]:
    """Returns the id that each pass's name links to: its first diff, or else its longest bar."""
    longest_last = sorted(model_passes(run), key=lambda span: span.duration_ns)
    ids = {span.name: bars[span.span_id] for span in longest_last if span.span_id in bars}
    return ids | {change.span.name: change.id for change in reversed(changes)}


def render(run: Run) -> str:
    """Returns the whole page, with its style, scripts and data inline."""
    overview = Overview.about(run)
    compiled = overview.compiled
    program = program_or_run(compiled)
    view = Annotations.of(overview)
    timeline = Timeline.of(run)
    changes = changes_of(compiled)
    graphs = drawings.method_graphs(overview)
    fallbacks = overview.answer.fallbacks.by_subject()
    bar_ids = timeline.ids
    targets = links.Links(
        links.line_ids(view.functions),
        links.card_ids(fallbacks),
        drawings.node_ids(graphs),
        _pass_ids(compiled, changes, bar_ids),
    )
    shown_failures = overview.failures[-MAX_FAILURES:]
    evaluated = overview.accuracy.evaluated
    environment = _environment()
    # Macros see only globals. The note on callers' lines is said once, at the top.
    environment.globals |= {"links": targets, "said_once": CALLERS_LINES}
    environment.globals |= {"max_rows": MAX_ROWS, "max_changes": MAX_CHANGES, "turn_on": TURN_ON}
    return environment.get_template("templates/report.html").render(
        run=run,
        title=run.root.name if run.root else run.folder.name,
        versions=_versions(run),
        is_program=coverage.is_program(run),
        is_ingested=coverage.is_ingested(run),
        overview=overview,
        hot_spot=hot_spot(overview.time),
        gains=gains_of(overview.experiments),
        timed_apart=TIMED_APART,
        programs=len({(ops.process, ops.program) for ops in counted(compiled, "lowered")}),
        answer=overview.answer,
        failures=[
            (shown_failure, failure_context.context_of(run, shown_failure.first))
            for shown_failure in shown_failures
        ],
        error_bars=charts.error_bars(overview),
        evaluated=[(each, charts.CallChart.of(each.record)) for each in evaluated],
        boundaries=numerics_tables.boundaries_table(overview.accuracy),
        sites=numerics_tables.sites_table(overview.accuracy),
        fallbacks=fallbacks,
        source=AnnotatedSource.of(view),
        graphs=graphs,
        no_graph=None if graphs else drawings.why_no_graph(compiled),
        box_size=(box_layout.WIDTH, box_layout.HEIGHT),
        generations=generation_rows(run),
        shapes=profile_answer(overview.time, "shape", run),
        profiles=_profiles(overview),
        size=view.size,
        sizes={by: size_table(view.size, by) for by in (None, "module", "delegate")},
        plans=list(map(charts.MemoryChart.of, program.events(MemoryPlanned))),
        tensors=_tensors(program),
        timeline=timeline,
        bars=timeline.bars({change.span.span_id: change.id for change in changes}, targets),
        bar_ids=bar_ids,
        passes=_passes(compiled),
        changes=changes,
        ops=ops_table(program),
    )
