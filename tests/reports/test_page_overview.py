"""The report's first screen, in Chromium: gains, the hottest op, the error chart and commands."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from passlight.events import (
    Diagnosis,
    Evaluation,
    Failure,
    Mismatch,
    Place,
    QuantizationSite,
    Reproducer,
    Trial,
)
from passlight.events.diagnoses import ChangedLine
from tests.reports import built, pages
from tests.reports.pages import is_on_screen, seen
from tests.support import models
from tests.support.runs import DATA, cli, tracing

browser, report_of, visit = pages.browser, pages.report_of, pages.visit
pytestmark = pytest.mark.slow
DIAGNOSE = (*built.WORDS, "numerics", "diagnose")
LONG_CODE = "\n".join(f"step_{number}()" for number in range(34))
VULKAN = DATA / "vulkan"


def tuned_run():
    """Two rewrites that gained together, a smaller program, and a fallback that neither changes."""
    lines = {"attention": built.at(3), "layer_norm": built.at(7)}
    changed = [ChangedLine(origin=origin, place=place) for origin, place in lines.items()]
    gain = {"outcome": "improved", "snippet": LONG_CODE, "hint": "Rewrite it."}
    faster = {"about": "speed", "remedy": "all_that_gained", "reason": "56 ms to 40 ms"}
    smaller = {"about": "size", "remedy": "int8_weights", "reason": "8 MiB to 2 MiB"}
    return built.write_run(
        "tuned",
        *built.lowering(),
        *(built.fallback(origin, place) for origin, place in lines.items()),
        built.fallback("tan", built.at(7, "aten.tan.default")),
        built.method_timing(27_000_000),
        Trial(changed_lines=changed, place=built.at(3), **faster, **gain),
        Trial(place=built.at(7), **smaller, **gain),
        Diagnosis(about="speed", extent="whole"),
        words=DIAGNOSE,
    )


def overview_row(page, title):
    return page.locator(f".overview dt:has-text('{title}') + dd")


@pytest.mark.parametrize("width", [1280, 400])
def test_the_overview_comes_before_the_gains_whose_code_is_folded(visit, width):
    page = visit(tuned_run(), width=width)
    assert page.inner_text("main").startswith("Fallbacks")
    assert all(is_on_screen(overview_row(page, title)) for title in ("Gains", "Time"))
    assert seen(page, "#answers pre") == []
    page.click("#gain-0 summary:has-text('34 lines')")
    assert seen(page, "#answers pre") == [LONG_CODE]
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_each_gain_has_its_lines_and_says_that_it_was_timed_on_its_own(visit):
    page = visit(tuned_run())
    assert overview_row(page, "Gains").locator("p").all_inner_texts() == [
        "all_that_gained is faster: 56 ms to 40 ms",
        "int8_weights is smaller: 8 MiB to 2 MiB",
        "A trial is timed on its own, so its times differ from your script's.",
    ]
    assert seen(page, "#gain-0 .place") == ["At model.py:3 step_3(x)", "At model.py:7 step_7(x)"]
    assert seen(page, "#gain-1 .place") == ["First at model.py:7 step_7(x)"]
    assert "compare only the two times of one trial" in page.inner_text("#gains")


def test_a_fallbacks_card_links_to_the_gain_that_rewrites_it_and_no_other_card_does(visit):
    page = visit(tuned_run())
    linked = seen(page, "#fallbacks .card:has(.measured) h3")
    assert [title.split()[0] for title in linked] == ["attention", "layer_norm"]
    page.locator("#fallbacks .measured a").last.click()
    chosen = page.locator(".card.chosen")
    assert is_on_screen(chosen) and chosen.inner_text().startswith("Faster: 56 ms to 40 ms")


def ingested(*words):
    return cli("ingest", *words).stdout.strip()


def kernels_run(*times):
    """A run of delegated kernels, each given as its place and its time."""
    timings = [built.op_timing(n, *each, kind="kernel") for n, each in enumerate(times)]
    return built.write_run("run", *built.lowering(), *timings)


def vulkan_run():
    return ingested(VULKAN / "two_delegates.etdump", "--pte", VULKAN / "two_delegates.pte")


def onednn_run():
    return ingested(DATA / "onednn" / "verbose_all.txt")


def int8_run():
    quantize = Place(op="quantized_decomposed.quantize_per_tensor.default")
    linears = [(built.at(4, "aten.linear.default", module=f"fc{n}"), 300) for n in range(2)]
    return kernels_run((quantize, 400), *linears)


def lineless_run():
    return kernels_run((built.at(3), 8), (Place(op="Transpose"), 992))


def opaque_run():
    call = built.op_timing(0, Place(op="CoreMLBackend"), 900, kind="delegate")
    ops = [built.op_timing(n, built.at(n), 50) for n in (1, 2)]
    return built.write_run("run", replace(call, backend="CoreMLBackend"), *ops)


HOTTEST = {
    vulkan_run: "79.3% of run time is Vulkan's own overhead, outside its shaders. "
    "The slowest shader is aten.linear.default (7.7%).",
    onednn_run: "66.2% of run time goes to the op reorder, which has no model line.",
    int8_run: "60.0% of run time goes to 2 delegated layers: aten.linear.default, at model.py:4.",
    lineless_run: "99.2% of run time goes to the op Transpose, which has no model line.",
    opaque_run: "90.0% of run time is in CoreML's delegates, whose kernels were not timed.",
}


@pytest.mark.parametrize("make_run", HOTTEST)
def test_the_hottest_is_what_why_says(visit, make_run):
    run = make_run()
    assert overview_row(visit(run), "Hottest").inner_text() == HOTTEST[make_run]
    assert HOTTEST[make_run] in cli("why", run).stdout.splitlines()


@pytest.mark.parametrize("is_fault", [False, True])
def test_a_site_that_is_all_zeros_is_marked_and_has_the_longest_bar(visit, is_fault):
    zeros = {"sqnr_db": 0.0, "output_sqnr_db": 45.0, "reason": "every value rounds to 0"}
    fault = {"reason": "its scale is 2.6", "effect": "2 channels are all 0", "sqnr_db": 45.0}
    run = built.write_run(
        "run",
        QuantizationSite(name="the input", sqnr_db=45.0, output_sqnr_db=10.0, place=built.at(1)),
        QuantizationSite(name="a neighbour", sqnr_db=40.0, output_sqnr_db=20.0, place=built.at(2)),
        QuantizationSite(name="the scores", place=built.at(2), **zeros),
        *([Mismatch(source="quantization", place=built.at(2), **fault)] if is_fault else []),
        words=DIAGNOSE,
    )
    page = visit(run)
    harmless, lost = page.locator(".error-bar .meter").evaluate_all(
        """meters => meters.map(meter => getComputedStyle(meter)).map(style => (
            { length: Number(style.getPropertyValue("--part")), colour: style.getPropertyValue("--fill") }
        ))"""  # noqa: E501
    )
    assert lost["length"] > harmless["length"] and lost["colour"] != harmless["colour"]
    assert seen(page, ".error-bar .loss") == [fault["effect"] if is_fault else zeros["reason"]]


def test_a_run_ingested_with_its_pte_has_that_files_size_graph_and_memory(visit):
    pte = Path(shutil.copy(VULKAN / "two_delegates.pte", "model.pte"))
    of_the_file = {name: cli(name, pte).stdout for name in ("size", "memory")}
    run = ingested(VULKAN / "two_delegates.etdump", "--pte", pte)
    pte.unlink()
    page = visit(run)
    for part in ("size", "graph", "memory", "ops"):
        assert "Trace the script" not in page.inner_text(f"#{part}")
    assert seen(page, ".box b") == ["VulkanBackend #0", "aten.erf.out", "VulkanBackend #1"]
    for name, printed in of_the_file.items():
        assert printed.splitlines()[0] in page.inner_text(f"#{name}")
        assert cli(name, run).stdout == printed
    assert "aten.erf.out" in cli("graph", run, "final").stdout
    cli("runs", "--prune")
    assert not Path(run).exists()


def test_the_repro_command_names_its_run_and_works_as_it_is_shown(visit):
    about = {"about": "failure", "problem": "no erf"}
    run = built.write_run(
        "my run",
        *built.lowering(),
        Failure(failed_in="to_edge", reason="no erf", exception_type="E", exception_message=""),
        Reproducer(path="repro/1-1.py", ops=["erf"], verified=True, reason="1 op", **about),
        Diagnosis(extent="piece", **about),
        words=DIAGNOSE,
    )
    Path(run, "repro").mkdir()
    Path(run, "repro", "1-1.py").write_text("erf()\n")
    command = visit(run).inner_text(".repro code")
    cli(*shlex.split(command)[1:])
    assert Path("bug.py").read_text() == "erf()\n"
    assert command in cli("why", run).stdout
    assert "'my run' --program all -o bug.py" in cli("why", run, "--program", "all").stdout


def test_the_page_says_which_earlier_compile_it_leaves_out(visit):
    with tracing() as run:
        for _ in range(2):
            models.compiled(torch.nn.ReLU(), models.ROWS, [])
    assert "Left out: program 1 (--program all)" in visit(run).inner_text("#left-out")


def test_an_evaluation_has_no_lone_link_and_no_dot_under_its_label(visit):
    figures = [5.0 + call % 3 for call in range(150)]
    plotted = {"plotted_calls": list(range(1, 151)), "plotted_sqnr_db": figures}
    record = Evaluation(calls=150, sqnr_db=5, median_sqnr_db=6, worst_call=109, **plotted)
    page = visit(built.write_run("run", record, words=DIAGNOSE, ingested="evaluation"), width=400)
    label = page.locator(".calls .worst").bounding_box()
    highest = page.locator(".calls .dot").evaluate_all(
        "dots => Math.min(...dots.map(dot => dot.getBoundingClientRect().top))"
    )
    assert label["y"] + label["height"] <= highest
    assert seen(page, "nav") == []
