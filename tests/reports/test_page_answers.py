"""What the report says, in Chromium: it must not mislead, and a problem must have a next step."""

from pathlib import Path

import pytest
import torch

from passlight.events import (
    Diagnosis,
    Evaluation,
    Failure,
    Mismatch,
    NumericsCompared,
    OpsCounted,
    QuantizationSite,
    Trial,
)
from passlight.store.sourcemap import InstructionSource, SourceMap
from tests.reports import built, pages
from tests.reports.pages import HOSTILE, is_on_screen, seen
from tests.support import models
from tests.support.runs import cli, tracing

browser, report_of, visit = pages.browser, pages.report_of, pages.visit
NUMERICS = (*built.WORDS, "numerics")
TURN_ON = "run again with PASSLIGHT_VERBOSE=diagnose"


def failure(reason):
    return Failure(failed_in="to_edge", reason=reason, exception_type="E", exception_message="")


def test_the_error_is_in_running_order_even_after_the_script_has_called_its_model(visit):
    same = {"source": "kernel", "verdict": "same", "method": "forward"}
    run = built.write_run(
        "run",
        built.span("serialize", "stage", fingerprint="f", program=1),
        *(QuantizationSite(name="x", sqnr_db=50.0 + n, place=built.at(n)) for n in (1, 5, 9)),
        NumericsCompared(name=".pte", subject="program", program=1, **same),
        NumericsCompared(name="call 1", subject="call", **same),
        words=NUMERICS,
    )
    assert "by file and line" in visit(run).inner_text("#error-chart")
    ordered = Path(run).rename("ordered")
    (ordered / "maps").mkdir()
    sources = [InstructionSource("erf", place=built.at(line)) for line in (9, 1, 5)]
    SourceMap("f", {"forward": sources}, "a" * 32, built.ROOT_ID, "ordered").save(ordered)
    page = visit(ordered)
    assert seen(page, ".error-bar .number") == ["59 dB", "51 dB", "55 dB"]
    assert "first to last." in page.inner_text("#error-chart")


def test_a_crowd_of_short_passes_does_not_look_like_one_slow_pass(visit):
    page = visit(built.crowded_run())
    assert seen(page, ".bar.bar-pass") == ["384 short ones", "Slow"]
    crowd = page.locator(".bar.many")
    assert "gradient" in crowd.evaluate("bar => getComputedStyle(bar).backgroundImage")
    assert "Only 20 of the 300 calls have a bar" in page.inner_text("#timeline")


@pytest.mark.slow
def test_a_bare_pte_has_no_stage_that_it_did_not_reach_and_no_option_of_another_command(
    visit, small_run
):
    page = visit(small_run.pte)
    assert seen(page, "#ops th") == ["op", "final"]
    assert "did not reach" not in page.inner_text("main")
    assert "(passlight size --map)" in page.inner_text("#size")
    assert "stem.weight" in cli("size", small_run.pte, "--map", small_run.folder).stdout


@pytest.mark.slow
def test_no_change_has_a_blank_diff(visit, small_run):
    page = visit(small_run)
    assert all(words.strip() for words in page.locator("#passes .change").all_text_contents())
    page.fill("#passes input >> nth=1", "run_decompositions")
    page.locator("#passes summary:visible").last.click()
    assert "prints the same before and after" in seen(page, "#passes .change")[0]


def test_same_at_a_low_sqnr_is_explained_and_figures_sort_as_numbers(visit):
    figures = [(9.5, [-1, 30]), (200.0, [0, 2]), (-3.0, [-100, 5]), (76.0, [0.5, 0.6])]
    run = built.write_run(
        "run",
        NumericsCompared(
            source="delegate", name=".pte", subject="program", verdict="same", sqnr_db=4.7
        ),
        QuantizationSite(name="unmeasured"),
        *(QuantizationSite(name="x", output_sqnr_db=db, range=span) for db, span in figures),
        words=NUMERICS,
    )
    page = visit(run)
    (row,) = seen(page, "#numbers tbody tr")
    assert "4.7 dB" in row and "within what rounding can explain" in row
    page.click("#sites summary")
    page.click("#sites th:has-text('output')")
    assert seen(page, "#sites td:first-child") == ["exact", "76 dB", "9.5 dB", "-3.0 dB", ""]
    page.click("#sites th:has-text('range')")
    page.click("#sites th:has-text('range')")
    assert seen(page, "#sites td:last-child") == [
        "0.5 to 0.6",
        "0 to 2",
        "-1 to 30",
        "-100 to 5",
        "",
    ]


def test_a_run_of_two_programs_says_so(visit):
    counts = [
        OpsCounted(stage="lowered", method="forward", program=n, counts={"erf": 1}) for n in (1, 2)
    ]
    page = visit(built.write_run("run", *built.lowering(), *counts))
    assert is_on_screen(page.get_by_text("This run lowered 2 programs"))


def test_a_pass_that_raises_shows_its_line_and_its_own_exception_and_no_useless_word(visit):
    page = visit(pages.failed_run("1"))
    assert "raise KeyError(HOSTILE)" in page.inner_text(".own-line")
    assert is_on_screen(page.locator(".own-line"))
    assert "Start at the marked line" in page.inner_text(".failure")
    for part in ("answers", "graph", "runtime", "size", "memory", "source"):
        assert "PASSLIGHT_VERBOSE" not in page.inner_text(f"#{part}")
    page.click("summary:text('Traceback')")
    assert page.inner_text(".failure pre").splitlines()[-1] == f"KeyError: {HOSTILE}"


def test_fallbacks_are_filtered_by_any_of_their_modules(visit):
    erfs = [built.fallback("erf", built.at(1, module=f"layers.{n}.gate")) for n in range(5)]
    tan = built.fallback("tan", built.at(2, module="head"))
    page = visit(built.write_run("run", *built.lowering(), *erfs, tan))
    page.fill("#fallbacks input", "layers.4")
    assert [title.split()[0] for title in seen(page, "#fallbacks h3")] == ["erf"]


def test_at_400_px_the_first_screen_has_every_part_and_the_costliest_fallback(visit, small_run):
    page = visit(small_run, width=400)
    for link in page.locator("nav a").all():
        frame = link.bounding_box()
        assert is_on_screen(link) and frame["x"] + frame["width"] <= 400
    card = page.locator("#fallback-0")
    for words in (card.locator("code").first, card.locator("> p:not([class])").first):
        start = words.inner_text().split(" aten.")[0]
        assert is_on_screen(page.locator(".overview").get_by_text(start).first)


def test_a_cure_can_be_copied_and_says_what_else_was_tried(visit):
    page = visit(built.cured_run(), permissions=["clipboard-read", "clipboard-write"])
    assert is_on_screen(page.locator(".failure .remedy")) and TURN_ON not in page.inner_text("main")
    page.click(".failure .copy")
    page.wait_for_selector("text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == built.CURE
    page.click("summary:text('Tried 1 other change')")
    assert seen(page, ".trials li") == ["Call eval(). still fails"]
    assert visit("cured", width=400).evaluate("document.documentElement.scrollWidth") == 400


def test_trials_for_speed_are_shown_even_if_none_gained(visit):
    trial = Trial(about="speed", remedy="broadcast", snippet="", outcome="worse", reason="slower")
    run = built.write_run("run", trial, Diagnosis(about="speed", extent="whole"))
    assert "none helped: broadcast" in visit(run).inner_text("#answers")


def test_diagnose_is_offered_once_for_many_failures_and_for_wrong_numbers(visit):
    failures = [failure(f"fault {letter}") for letter in "abcdefghijklmnopqrstuvwxy"]
    page = visit(built.write_run("failed", *built.lowering(), *failures))
    assert "These are the last of 25 failures" in page.inner_text("#answers")
    assert len(seen(page, ".failure")) == 20 and page.inner_text("main").count(TURN_ON) == 1
    mismatch = Mismatch(source="kernel", reason="all 0")
    page = visit(built.write_run("wrong", *built.lowering(), mismatch, words=NUMERICS))
    assert TURN_ON in page.inner_text(".failure")


@pytest.mark.slow
def test_a_devices_log_has_its_cause_its_advice_and_its_own_words(visit):
    Path("log.txt").write_text("E/ExecuTorch(25390): Backend XnnpackBackend is not registered.\n")
    page = visit(cli("ingest", "log.txt").stdout.strip())
    assert is_on_screen(page.locator(".failure .hint"))
    page.click("text=What the device logged")
    assert "Backend XnnpackBackend is not registered." in page.inner_text(".failure pre")
    for words in ("Traceback", "stderr", "PASSLIGHT_VERBOSE"):
        assert words not in page.inner_text("#answers")


def test_a_devices_outputs_show_where_they_first_go_wrong(visit):
    step = {"source": "device", "subject": "instruction"}
    wrong = {"verdict": "differs", "sqnr_db": 3.0}
    run = built.write_run(
        "run",
        NumericsCompared(name="#0", verdict="same", sqnr_db=90.0, place=built.at(8), **step),
        NumericsCompared(name="#1", place=built.at(2), **wrong, **step),
        NumericsCompared(source="device", subject="device", name="output 0", **wrong),
        Mismatch(source="device", reason="erf is off", sqnr_db=3.0, place=built.at(2)),
        ingested="values",
    )
    page = visit(run)
    assert page.inner_text("main").startswith("Wrong numbers on the device")
    assert seen(page, ".error-bar .number") == ["90 dB", "3.0 dB, wrong"]
    assert "The device differs from PyTorch in output 0" in page.inner_text(".overview")
    assert "The device against PyTorch" in page.inner_text("#numbers")
    assert "PASSLIGHT_VERBOSE" not in page.inner_text("#answers")


@pytest.mark.slow
def test_a_table_past_its_limit_says_where_it_is_cut(visit):
    counts = {f"op{number}": 1 for number in range(2100)}
    page = visit(built.write_run("run", OpsCounted(stage="edge", method="forward", counts=counts)))
    assert "These are the first 2000 of 2100 rows" in page.inner_text("#ops")
    assert len(seen(page, "#ops .item")) == 5


class Branches(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.erf(), lambda x: x.tan(), (x,))


@pytest.mark.slow
def test_each_method_has_its_graph_and_a_branch_has_its_fallbacks(visit):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    with tracing("all") as run:
        methods = {"pick": Branches(), "norm": torch.nn.LayerNorm(8)}
        exported = {name: torch.export.export(m, models.ROWS) for name, m in methods.items()}
        to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
    page = visit(run)
    assert "Summed over" in page.inner_text("#fallbacks")
    page.click("#graph .tools a:text('norm')")
    assert seen(page, ".way") == ["norm"]
    page.fill("#fallbacks input", "aten.tan")
    page.click("#fallbacks .card:visible >> text=show in the graph")
    assert seen(page, ".way")[0].startswith("pick") and "aten.tan" in page.inner_text(".box.chosen")
    page.go_back()
    assert seen(page, ".way") == ["norm"]


@pytest.mark.parametrize("ingested", [None, "evaluation"])
def test_the_calls_are_plotted_with_the_worst_and_those_that_disagree(visit, ingested):
    figures = [23.0 if call == 17 else 28.0 + call * 7 % 6 for call in range(1, 37)]
    record = Evaluation(
        method=HOSTILE,
        calls=36,
        sqnr_db=23,
        median_sqnr_db=31,
        worst_call=17,
        agreement=32 / 36,
        rows=36,
        plotted_calls=list(range(1, 37)),
        plotted_sqnr_db=figures,
        disagreeing_calls=[3, 17, 20, 31],
    )
    page = visit(built.write_run("run", record, words=NUMERICS, ingested=ingested))
    assert "89% (32 of 36)" in page.inner_text(".calls")
    assert page.locator(".calls .disagrees").count() == 4
    assert page.text_content(".calls .worst") == "worst: call 17"
    boxes = {dot.text_content(): dot.bounding_box() for dot in page.locator(".calls .dot").all()}
    assert len(boxes) == 36
    assert max(boxes, key=lambda title: boxes[title]["y"]) == "call 17: 23.0 dB"
    assert max(boxes, key=lambda title: boxes[title]["x"]).startswith("call 36:")
