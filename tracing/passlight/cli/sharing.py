"""The commands that take a run elsewhere: to a collector, a page or a CI gate."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from passlight import settings, text
from passlight.cli.opening import find_run, open_for_gate, open_run
from passlight.cli.options import (
    ABOUT_RUN,
    PATH,
    all_option,
    format_option,
    load_settings,
    program_option,
    progress_bar,
    run_argument,
)
from passlight.errors import InputError
from passlight.reports import tables
from passlight.reports.tables import Format
from passlight.store.records import RecordCounts, count_records

if TYPE_CHECKING:
    from passlight.delivery.destinations import Route

_SEND_PATIENCE = 10.0
"""The seconds that `send` waits for a collector that accepts nothing."""


def _routes(folder: Path, loaded: settings.Settings) -> "list[Route]":
    """Sets up the way to each collector. Raises InputError if there is none, or one is wrong."""
    from passlight.delivery import courier, destinations

    if courier.is_disabled():
        raise InputError("OTEL_SDK_DISABLED is true, so nothing may be sent")
    forwards = loaded.export & courier.FORWARDS
    exports = forwards or settings.default_exports(os.environ)
    routes, notes = destinations.routes(folder, exports, loaded.export_chosen and bool(forwards))
    if notes:
        raise InputError("; ".join(notes))
    if not routes:
        raise InputError(
            "no collector is set: set OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_ZIPKIN_ENDPOINT"
        )
    return routes


def _what_was_sent(routes: "list[Route]", counts: RecordCounts) -> str:
    where = " and ".join(dict.fromkeys(route.destination for route in routes))
    signals = {route.signal for route in routes}
    sent = []
    if "traces" in signals:
        sent.append(text.plural(counts.spans, "span"))
    if signals != {"metrics"}:
        sent.append(text.plural(counts.facts, "event"))
    return f"Sent {' and '.join(sent) or 'metrics'} to {where}."


@click.command()
@run_argument
def send(run: Path | None) -> None:
    """Sends a saved run to the collector. Its ids and times stay as they are."""
    import logging

    from passlight.delivery import lanes
    from passlight.delivery.outcome import report_outcome
    from passlight.store import deliveries, following

    folder = find_run(run)
    loaded = load_settings()
    logging.disable()
    routes = _routes(folder, loaded)
    patience = _SEND_PATIENCE
    if "PASSLIGHT_EXIT_TIMEOUT" in os.environ:
        patience = loaded.exit_timeout
    counts = count_records(folder)
    due = {"traces": counts.spans, "logs": counts.facts}
    total = sum(due.get(route.signal, 0) for route in routes)
    with progress_bar("Sending") as progress:
        delivery = lanes.Delivery(folder, routes)
        outcome = delivery.finish(patience, patience, lambda sent: progress(sent, total))
    if not report_outcome(outcome, folder):
        sys.exit(1)
    if deliveries.load(folder) is not None and not following.is_being_written(folder):
        deliveries.save(folder, outcome)
    print(_what_was_sent(routes, counts))


def _say_for_programs(form: Format, lines: list[str]) -> None:
    """Prints a gate's verdict on stderr, if the format has rows only."""
    if form not in (Format.TABLE, Format.MARKDOWN):
        text.say(" ".join(lines))


@click.command(epilog="NEW is judged against OLD. Each is a run or a .pte.")
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option(
    "--fail-on",
    multiple=True,
    help="Exit 1 if any of fallback, partitions, size, memory, latency or accuracy "
    "regressed. Each may have a threshold: size=5%, latency=2ms, accuracy=1dB.",
)
@click.option(
    "--strict/--no-strict",
    default=None,
    help="Whether a gate for which a run lacks the data fails. By default it does.",
)
@program_option
@format_option
@all_option
def diff(
    old: Path,
    new: Path,
    fail_on: tuple[str, ...],
    strict: bool | None,
    form: Format,
    everything: bool,
) -> None:
    """Shows what changed between two runs. With --fail-on, it is a gate for CI."""
    from passlight.reports.diff_tables import diff_table
    from passlight.views.gates import parse_gates
    from passlight.views.run_diff import Diff

    gates = parse_gates(",".join(fail_on)) if fail_on else {}
    if strict and not gates:
        raise InputError("--strict goes with --fail-on, which names the gates")
    if gates:
        (before, old_ingested), (after, new_ingested) = open_for_gate(old), open_for_gate(new)
        changes = Diff(before, after, gates, strict is not False, (old_ingested, new_ingested))
    else:
        changes = Diff(open_run(old), open_run(new), gates)
    tables.write(diff_table(changes), form, everything)
    _say_for_programs(form, [changes.verdict(), changes.origin])
    # On a terminal, the table's first lines have just said this.
    if form is not Format.TABLE or not sys.stdout.isatty():
        for gap in changes.gaps:
            text.say(f"warning: {gap}")
    if changes.has_failed:
        sys.exit(1)


@click.command(epilog=ABOUT_RUN)
@click.argument("run", metavar="[RUN or FILE]", type=PATH, required=False)
@click.option("--max-size", metavar="SIZE", help="The most bytes in a program, such as 25MB.")
@click.option("--max-memory", metavar="SIZE", help="The most memory that a program may plan.")
@click.option("--max-fallbacks", metavar="N", help="The most ops outside delegates.")
@click.option("--max-partitions", metavar="N", help="The most delegate calls.")
@click.option("--max-latency", metavar="TIME", help="The longest median call, such as 20ms.")
@click.option("--min-sqnr", metavar="DB", help="The lowest SQNR of the outputs. Needs numerics.")
@click.option(
    "--min-agreement",
    metavar="SHARE",
    help="The least agreement with the float model on the top class, such as 90%.",
)
@click.option(
    "--fail-on", metavar="CODES", multiple=True, help="Rules whose findings fail the run."
)
@click.option("--allow", metavar="CODES", multiple=True, help="Rules whose findings fail nothing.")
@program_option
@format_option
def check(
    run: Path | None,
    fail_on: tuple[str, ...],
    allow: tuple[str, ...],
    form: Format,
    **limits: str | None,
) -> None:
    """Exits 1 on a failure, a mismatch or a broken limit. A limit that cannot be checked fails."""
    from passlight.reports.check_table import check_table
    from passlight.views.limits import Limits
    from passlight.views.run_check import RunCheck

    parsed = Limits.parse(limits, fail_on, allow)
    judged, ingested = open_for_gate(run)
    answer = RunCheck.of(judged, parsed, ingested=ingested)
    tables.write(check_table(answer), form, everything=True)
    _say_for_programs(form, [answer.verdict, *answer.origins])
    if answer.has_failed:
        sys.exit(1)


@click.command(epilog=ABOUT_RUN)
@run_argument
@click.option(
    "--output",
    "-o",
    type=PATH,
    default="report.html",
    show_default=True,
    help="Write this file: an .html page, or a .json trace for Perfetto.",
)
@program_option
def report(run: Path | None, output: Path) -> None:
    """Writes one offline page, or a trace for Perfetto."""
    suffix = output.suffix.lower()
    if suffix == ".json":
        import orjson

        from passlight.reports.perfetto import chrome_trace

        output.write_bytes(
            orjson.dumps(chrome_trace(open_run(run, skip_kinds=(), keep_lines=True)))
        )
    elif suffix in (".html", ".htm"):
        from passlight.reports.html.build import render

        output.write_text(render(open_run(run, skip_kinds=())), "utf-8")
    else:
        raise InputError(f"{output} must end in .html for a page, or .json for a Perfetto trace")
    text.say(f"wrote {output} ({text.size(output.stat().st_size)})")
