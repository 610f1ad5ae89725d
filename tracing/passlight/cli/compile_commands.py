"""The commands that read what compiling did."""

import sys
from pathlib import Path

import click

from passlight import text
from passlight.cli import error_logs
from passlight.cli.opening import names_a_file, open_run
from passlight.cli.options import (
    ABOUT_RUN,
    PATH,
    all_option,
    format_option,
    map_option,
    method_option,
    program_option,
    run_argument,
)
from passlight.errors import InputError
from passlight.reports import screen, tables
from passlight.reports.tables import Format
from passlight.store import run_folder
from passlight.store.runs import Run
from passlight.views.saved_programs import program_or_run
from passlight_exporters.terminal import printable

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@click.command(
    epilog=f"{ABOUT_RUN} LOG is a device's log, - for standard input, or a code such as 0x20."
)
@click.argument("run", metavar="[RUN or LOG]", type=PATH, required=False)
@click.option("--pte", "program", type=PATH, help="With a log, the program that the device ran.")
@map_option
@method_option
@program_option
@format_option
@all_option
def why(
    run: Path | None,
    program: Path | None,
    source_map: Path | None,
    method: str | None,
    form: Format,
    everything: bool,
) -> None:
    """Explains failures, and why ops fell back. Fallbacks are ranked by run time, if known."""
    if run is not None and error_logs.is_log(run):
        return _why_of_log(run, program, source_map, method, form, everything)
    if program is not None or source_map is not None:
        if run is not None and not run.exists():
            raise InputError(f"{run} does not exist")
        raise InputError("--pte and --map go with a device's log: a text file, - or an error code")
    from passlight.reports.why import why_page, why_table
    from passlight.views.overview import Overview

    overview = Overview.about(open_run(run), method)
    if form is Format.TABLE:
        screen.show(why_page(overview, everything))
    else:
        tables.write(why_table(overview), form)


def _why_of_log(
    path: Path,
    program: Path | None,
    source_map: Path | None,
    method: str | None,
    form: Format,
    everything: bool,
) -> None:
    """Prints the answer about a device's log."""
    from passlight.reports.log_screen import log_page, log_table

    log = error_logs.read_log(path)
    if not log.failures and not log.harmless and not log.success:
        name = error_logs.log_name(path)
        raise InputError(f"{name} is not a .pte program, and as a log it has {error_logs.NO_ERROR}")
    answer = error_logs.explain_log(log, program, source_map, method)
    if form is Format.TABLE:
        screen.show(log_page(answer, everything))
    else:
        tables.write(log_table(answer), form)


@click.command(epilog=ABOUT_RUN)
@run_argument
@method_option
@click.option(
    "--selective-build",
    is_flag=True,
    help="Print the value of EXECUTORCH_SELECT_OPS_LIST that a .pte needs.",
)
@program_option
@format_option
def ops(run: Path | None, method: str | None, selective_build: bool, form: Format) -> None:
    """Counts the ops at each stage of a run, or in a .pte."""
    from passlight.explain.kernel_libraries import selection_for
    from passlight.readers import pte
    from passlight.reports.op_tables import ops_table, program_table
    from passlight.views.inspection import operators

    if run is None or not names_a_file(run):
        if selective_build:
            raise InputError("--selective-build needs a .pte file")
        table = ops_table(program_or_run(open_run(run)), method)
        return tables.write(table, form, everything=True)
    pte_program = pte.read(run)
    table = program_table(pte_program, method)
    if selective_build:
        selection = selection_for(operators(pte_program, method))
        print(printable(",".join(selection.operators)))
        for note in selection.notes:
            text.say(note)
    else:
        tables.write(table, form, everything=True)


@click.command(epilog=ABOUT_RUN)
@run_argument
@click.option("--op", help="Show the steps that added or removed this op.")
@click.option("--diff", metavar="NAME", help="Show what this pass changed in the graph.")
@click.option("--each", "each_call", is_flag=True, help="Show each time that a pass ran, in order.")
@program_option
@format_option
@all_option
def passes(
    run: Path | None,
    op: str | None,
    diff: str | None,
    each_call: bool,
    form: Format,
    everything: bool,
) -> None:
    """Shows each pass's time and changes, the slowest first."""
    from passlight.reports.pass_tables import op_history, passes_table
    from passlight.views.saved_graphs import pass_diff

    if diff is not None:
        lines = pass_diff(open_run(run), diff)
        screen.show(
            screen.line((line, _DIFF_STYLES.get(line[:1], "")), width=None) for line in lines
        )
    elif op is not None:
        tables.write(op_history(open_run(run), op), form, everything=True)
    else:
        tables.write(passes_table(open_run(run), each_call), form, everything or each_call)


def _is_program(path: Path) -> bool:
    """Whether the path names a program's file, and not a run or one of a run's dumps."""
    is_dump = path.suffix in (".txt", ".json") and path.absolute().parent.name == run_folder.GRAPHS
    return names_a_file(path) and not is_dump


def _print_method(run: Run, method: str | None, form: str) -> None:
    """Prints the instructions of one method of a `.pte`, by default `forward`."""
    from passlight.reports import graph_text
    from passlight.views import saved_graphs

    paths = {dump.method or "": dump.path for dump in saved_graphs.dumps(run)}
    if not method and "forward" in paths:
        method = "forward"
    method = method or next(iter(paths), "")
    if method not in paths:
        raise InputError(
            f"there is no graph of {method!r}; there are {text.some(paths, 8) or 'none'}"
        )
    if form not in ("text", "json", "dot"):
        raise InputError(f"--format {form} does not suit a graph; choose from text, json, dot")
    sys.stdout.write(graph_text.show(run, paths[method], form))


def _run_and_dump(argument: Path) -> tuple[Path | None, str]:
    """Reads a lone argument that is no folder: a dump's file, or a name in the newest run."""
    folder = argument.absolute().parent.parent
    if argument.is_file() and run_folder.event_files(folder):
        return folder, argument.name
    return None, str(argument)


def _checked_form(form: str | None, allowed: list[str], what: str) -> str:
    """Returns the format that was asked for, or by default the first that is allowed."""
    form = (form or allowed[0]).lower()
    if form not in allowed:
        raise InputError(f"--format {form} does not suit {what}; choose from {', '.join(allowed)}")
    return form


@click.command(epilog=f"{ABOUT_RUN} NAME is a step, or part of a dump's path.")
@run_argument
@click.argument("name", required=False)
@click.option(
    "--format",
    "-f",
    "form",
    help="Print a dump as text, json or dot, or the list in a table format.",
)
@program_option
def graph(run: Path | None, name: str | None, form: str | None) -> None:
    """Lists a run's graph dumps, or prints one. For a .pte, prints a method's instructions."""
    from passlight.reports import graph_text

    if run is not None and _is_program(run):
        return _print_method(open_run(run), name, (form or "text").lower())
    if name is None and run is not None and not run.is_dir():
        run, name = _run_and_dump(run)
    if name:
        form = _checked_form(form, ["text", "json", "dot"], "a dump")
        sys.stdout.write(graph_text.show(program_or_run(open_run(run)), name, form))
    else:
        form = _checked_form(form, list(Format), "the list of dumps")
        table = graph_text.dumps_table(program_or_run(open_run(run)))
        tables.write(table, Format(form), everything=True)


@click.command(epilog=ABOUT_RUN)
@run_argument
@program_option
@format_option
@all_option
def memory(run: Path | None, form: Format, everything: bool) -> None:
    """Shows the memory plan: arenas, the peak, and its tensors."""
    from passlight.reports.memory_tables import memory_table

    tables.write(memory_table(program_or_run(open_run(run))), form, everything)


@click.command(epilog=f"{ABOUT_RUN} KIT is a folder that PASSLIGHT_DEVICE_KIT has filled.")
@click.argument("run", metavar="[RUN or KIT]", type=PATH, required=False)
@click.argument("files", metavar="[--outputs FILE...]", type=PATH, nargs=-1)
@click.option(
    "--outputs", is_flag=True, help="Compare the files that follow, one for each output, with KIT."
)
@click.option("--etdump", type=PATH, help="Compare each instruction in this ETDump with KIT.")
@click.option("--debug-buffer", type=PATH, help="The debug buffer that goes with --etdump.")
@click.option("--method", help="The method of KIT that the device ran.")
@program_option
@format_option
@all_option
def numerics(
    run: Path | None,
    files: tuple[Path, ...],
    outputs: bool,
    etdump: Path | None,
    debug_buffer: Path | None,
    method: str | None,
    form: Format,
    everything: bool,
) -> None:
    """Shows where the numbers go wrong, in a run or on a device."""
    from passlight.reports import numerics_tables
    from passlight.views.closeness import Accuracy
    from passlight.views.ledger.book import Ledger

    if files and not outputs:
        raise InputError(f"{files[0]} is one argument too many; a device's files follow --outputs")
    is_kit = run is not None and (run / "kit.json").is_file()
    if is_kit or outputs or etdump or debug_buffer or method:
        from passlight.cli.device_values import compare_with_kit

        run = compare_with_kit(run or Path(), method, files, etdump, debug_buffer)
        text.say(f"saved as the run {text.path(run)}")
    accuracy = Accuracy.of(Ledger.of(open_run(run)))
    if form is not Format.TABLE:
        return tables.write(numerics_tables.numerics_table(accuracy), form)
    screen.show(numerics_tables.numerics_lines(accuracy))
    for table in (
        numerics_tables.boundaries_table(accuracy),
        numerics_tables.sites_table(accuracy),
    ):
        if table.rows:
            print()
            tables.write(table, form, everything)
