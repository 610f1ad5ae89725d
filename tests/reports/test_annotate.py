"""`annotate`, against the other commands and against the model's own file."""

import codecs
import os
import runpy
import time
from pathlib import Path

import pytest
import torch

from tests.reports import built
from tests.support import models
from tests.support.runs import DATA, cli, line_of, rows, tracing
from tests.support.warm import run_script

SOURCE = """import torch


class Totals(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(8, 8)

    def squash(self, x):
        running = torch.cumsum(self.mix(x), 1)
        # [bold]Markup[/bold] stays text.
        return torch.erf(running)

    def forward(self, x):
        doubled = x + x
        return self.squash(doubled).relu()
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotated")
    (folder / "totals.py").write_text(SOURCE)
    model = runpy.run_path(str(folder / "totals.py"))["Totals"]()
    with tracing("1", PASSLIGHT_DIR=folder) as run:
        models.execute(models.compiled(model, models.ROWS), models.ROWS, times=3)
    return run, folder / "totals.py"


@pytest.fixture
def totals(recorded):
    """The run, and its model's file as it was then."""
    run, path = recorded
    path.write_text(SOURCE)
    os.utime(path, (0, 0))
    return run.folder, path


def by_line(found):
    return {row["model_line"]: row for row in found if row["model_line"]}


def test_its_figures_are_those_of_profile_why_and_size(small_run):
    ours = by_line(rows("annotate", small_run.folder))
    timed = by_line(rows("profile", small_run.folder, "--by", "line"))
    assert len(timed) >= 4
    for number, row in timed.items():
        assert ours[number]["self_ns"] == row["total_ns"]
        assert ours[number]["self_per_call_ns"] == row["per_call_ns"]
    fallbacks = {
        n: (r["count"], r["reason"]) for n, r in by_line(rows("why", small_run.folder)).items()
    }
    assert fallbacks == {
        n: (r["fallbacks"], r["reason"]) for n, r in ours.items() if r["fallbacks"]
    }
    weights = by_line(rows("size", small_run.folder, "--by", "line"))
    assert {n: r["bytes"] for n, r in weights.items()} == {
        n: r["self_bytes"] for n, r in ours.items() if r["self_bytes"]
    }
    assert ours[line_of(models.Thinner, "self.stem(image)")]["runs_in"] == "XnnpackBackend"
    assert ours[line_of(models.Thinner, "::2")]["runs_in"] == "portable"


def test_a_callers_line_includes_its_helper(totals):
    found = by_line(rows("annotate", totals[0]))
    caller, helper = found[16], [found[10], found[12]]
    assert caller["total_ns"] == caller["self_ns"] + sum(each["total_ns"] for each in helper)
    assert (caller["bytes"], caller["self_bytes"]) == (4 * (64 + 8), None)
    assert [each["function"] for each in (caller, *helper)] == [
        "Totals.forward",
        *["Totals.squash"] * 2,
    ]


def test_the_hottest_function_is_first_with_its_context_and_reasons(totals):
    shown = cli("annotate", totals[0]).stdout
    own = dict.fromkeys(("Totals.squash", "Totals.forward"), 0)
    for row in rows("annotate", totals[0]):
        own[row["function"]] += row["self_ns"] or 0
    assert sorted(own, key=shown.index) == sorted(own, key=own.get, reverse=True)
    assert "11 │ # [bold]Markup[/bold] stays text." in shown
    assert shown.index("torch.erf(running)") < shown.index("1 fallback: XNNPACK has no erf")


def test_a_file_that_was_only_saved_differently_reads_the_same(totals):
    folder, path = totals
    clean = cli("annotate", folder).stdout
    path.write_bytes(codecs.BOM_UTF8 + SOURCE.replace("\n", "\r\n").encode() + b"\r\n\r\n")
    os.utime(path, (0, time.time()))
    assert cli("annotate", folder).stdout == clean


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text("# One more line.\n" + SOURCE), "has changed since the run"),
        (lambda path: path.write_text(SOURCE.replace("erf", "sin")), "has changed since the run"),
        (lambda path: path.write_text("def ("), "cannot be read as Python"),
        (Path.unlink, "is not on this machine"),
    ],
)
def test_the_recorded_lines_stand_in_for_a_file_that_is_not_what_the_run_saw(totals, spoil, words):
    spoil(totals[1])
    shown = cli("annotate", totals[0]).stdout
    assert shown.count(f"totals.py {words}") == 1
    assert "12 │ return torch.erf(running)" in shown and "Markup" not in shown


@pytest.mark.parametrize("digests", [None, ["0" * 16]])
def test_a_received_run_cannot_show_a_file_that_it_only_names(digests):
    private = Path(".env").absolute()
    private.write_text("FIRST=1\nTOKEN='made_up_for_this_test'\n")
    stack = [f"{private}:1 in <module>", "/m/model.py:3 in forward"]
    place = built.at(3, model_stack=stack, source_digests=digests)
    run = built.write_run("run", *built.lowering(), built.fallback("erf", place))
    for shown in (cli("annotate", run, "--all").stdout, built.page_of(run)):
        assert "step_3(x)" in shown
        assert "made_up_for_this_test" not in shown and "FIRST" not in shown


def test_a_run_with_a_source_map_is_not_asked_for_one():
    with tracing() as run:
        models.compiled(torch.nn.Sequential(torch.nn.Linear(8, 8)), models.ROWS)
    done = cli("annotate", run.folder)
    assert "belongs to a model line" in done.stdout + done.stderr


def test_a_large_model_gets_two_screens_and_says_what_is_left_out():
    places = [
        built.at(n, model_stack=["/m/top.py:1 in top", f"/m/model.py:{n} in f{n}"])
        for n in range(1, 81)
    ]
    timings = [built.op_timing(index, place, 1000 + index) for index, place in enumerate(places)]
    run = built.write_run("run", *built.lowering(), *timings, built.method_timing(90_000))
    shown = cli("annotate", run).stdout
    assert len(shown.splitlines()) <= 48 and "more lines, with" in shown
    assert "step_80(x)" in shown and "step_1(x)" not in shown
    assert "step_1(x)" in cli("annotate", run, "--all").stdout


def test_a_run_that_executed_nothing_says_so():
    with tracing("1"):
        models.compiled(models.Calls(lambda m, x: torch.erf(x + x)), models.ROWS)
    shown = cli("annotate").stdout
    assert "XNNPACK has no erf" in shown and "Not reached: there are no op timings" in shown


@pytest.mark.slow
def test_wrong_numbers_stand_beside_their_line():
    run_script(DATA / "wrong_output" / "bounded_throttle.py", PASSLIGHT_VERBOSE="1,numerics")
    (mismatch,) = (row for row in rows("numerics") if row["event"] == "mismatch")
    assert by_line(rows("annotate"))[mismatch["model_line"]]["sqnr_db"] == mismatch["sqnr_db"]
    assert "└ wrong numbers: hardtanh" in cli("annotate").stdout


def test_a_failure_stands_beside_its_line():
    with tracing("1"), pytest.raises(RuntimeError):
        models.exported(models.Calls(lambda m, x: x @ x), models.ROWS)
    before, _, after = cli("annotate").stdout.partition("└ failed in export")
    assert "x @ x" in before.splitlines()[-2] and "Not reached" in after
