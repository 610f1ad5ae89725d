"""The report in Chromium, by what a person sees."""

import re
import shutil
from pathlib import Path

import pytest
import torch  # noqa: F401 (--without-torch leaves out a file that imports it)

from passlight.events import Mismatch, NumericsCompared, OpsCounted, QuantizationSite
from tests.reports import built, pages
from tests.reports.pages import HOSTILE, is_on_screen, seen, tab_to
from tests.support.runs import DATA, cli, rows, tracing

browser, report_of, visit, stack_run = pages.browser, pages.report_of, pages.visit, pages.stack_run


def ingested(file):
    return cli("ingest", DATA / file).stdout.strip()


def stays_after_reload(page, selector, words):
    target = page.locator(f"{selector} >> visible=true")
    assert words in target.inner_text() and is_on_screen(target)
    page.reload()
    assert words in target.inner_text() and is_on_screen(target)


def test_the_page_works_offline(visit, small_run):
    page = visit(small_run)
    assert "stride is 2, must be 1" in page.inner_text("#fallbacks")
    assert "maps = maps[:, :, :, ::2]" in page.inner_text("#fallbacks")
    assert len(seen(page, ".box.fallback")) == len(seen(page, ".box.delegate")) == 2
    page.fill("#ops input", "slice")
    page.click("#ops th:has-text('final')")
    first = seen(page, "#ops tbody td:first-child")
    assert first[0] == "aten.slice_copy.Tensor_out" and len(first) == 3
    page.fill("#passes input >> nth=1", "ToOutVarPass")
    page.click("#passes summary:has-text('ToOutVarPass')")
    page.wait_for_selector("#passes .diff ins")


def test_users_text_stays_text(visit, stack_run):
    page = visit(stack_run)
    assert "<script>alert(2)</script>" in page.inner_text("#source")
    assert any("<img src=x" in each for each in seen(page, ".bar"))
    page.fill("#graph input", "onerror")
    page.keyboard.press("Enter")
    assert HOSTILE in seen(page, ".node")[0] and "<b>stack.py:23" in seen(page, ".node")[0]
    assert page.locator("img").count() == 0 and re.fullmatch(r".*#node-0-\d+", page.url)
    targets = page.evaluate("[...document.links].map(link => link.getAttribute('href').slice(1))")
    ids = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
    assert {each for each in targets if not each.startswith("span-")} <= set(ids)
    assert len(ids) == len(set(ids))


def test_each_empty_part_says_why(visit):
    with tracing("error") as bare:
        pass
    page = visit(bare)
    for part in ("fallbacks", "source", "graph", "runtime", "size", "memory", "passes", "ops"):
        assert re.search("Not recorded: .* in PASSLIGHT_VERBOSE", page.inner_text(f"#{part}"))


def test_wrong_numbers_come_first_with_the_error_along_the_model(visit):
    run = built.write_run(
        "run",
        *built.lowering(),
        built.fallback("erf", built.at(2)),
        QuantizationSite(name="the last", output_sqnr_db=90.0, place=built.at(9)),
        QuantizationSite(name="the first", output_sqnr_db=40.0, place=built.at(1)),
        Mismatch(source="quantization", reason="all 0", sqnr_db=6.3, place=built.at(5)),
        NumericsCompared(source="quantization", name="quantized", verdict="differs", sqnr_db=6.0),
        words=(*built.WORDS, "numerics"),
    )
    page = visit(run)
    assert page.inner_text("main").startswith("Wrong numbers from quantization")
    assert seen(page, ".error-bar .number") == ["40 dB", "6.3 dB, wrong", "90 dB"]
    assert is_on_screen(page.locator("#error-chart")) and "differs" in page.inner_text("#numbers")
    page.click(".error-bar.wrong a")
    stays_after_reload(page, ".chosen", "wrong numbers: all 0")
    assert "model.py is not on this machine" in page.inner_text("#source")


def test_shapes_caveats_and_rounding_are_those_of_why(visit):
    counts = {"counts": {"aten.erf.default": 3}, "delegated": {"aten.mm.default": 8}}
    built.write_run(
        "compiled",
        *built.lowering(),
        OpsCounted(stage="lowered", method="forward", **counts),
        built.fallback("copy", built.at(1, line_from="neighbour")),
    )
    run = built.write_run(
        "served",
        built.span("load_method", "load", compile_run="compiled"),
        built.method_timing(2000, 20),
        built.shape_timing("[1, 1]", 1000),
        built.shape_timing("[1, 100]", 3000),
    )
    page, why = visit(run), cli("why", run).stdout
    for words in (
        "8 of 11 ops (72%). Compiled in compiled.",
        "model.py:1 (its neighbour's line)",
        "forward [1, 100]: 10 calls, median 3.0 µs",
    ):
        assert words in why and words in page.inner_text("main")
    assert seen(page, "#by-shape td:nth-child(2)") == ["[1, 100]", "[1, 1]"]


def test_source_size_and_memory_have_the_commands_figures(visit, small_run):
    page = visit(small_run)
    for row in (each for each in rows("annotate", small_run.folder) if each["share"]):
        shown = page.inner_text(f"#line-0-{row['model_line']}")
        assert f"{row['share']:.1%}" in shown and row["model_code"] in shown
    assert cli("size", small_run.folder).stdout.splitlines()[0] in page.inner_text("#answers")
    assert "stem.weight" in page.inner_text("#size")
    plan = small_run.one("memory.planned")
    chart, peak = (page.locator(each).bounding_box() for each in (".memory svg", ".peak"))
    step = (peak["x"] - chart["x"]) / chart["width"] * plan["steps"]
    assert int(step) == plan["peak_step"] and "peak: " in page.inner_text(".peak")


def test_a_devices_log_has_its_checks_and_none_of_this_hosts_versions(visit, small_run):
    page = visit(ingested("onednn/verbose_all.txt"))
    assert "89 checks failed" in page.inner_text("#checks")
    assert "unused primitive execution argument" in seen(page, "#checks tr")[0]
    assert "Cannot be told" in page.inner_text("#timeline")
    assert "torch" not in page.inner_text("header")
    assert "executorch" in visit(small_run).inner_text("header")


def test_a_fallback_leads_to_its_node_and_its_line_and_back(visit, stack_run):
    page = visit(stack_run)
    page.fill("#fallbacks input", "erf")
    page.click("#fallbacks .card:visible >> text=show in the graph")
    stays_after_reload(page, ".box.chosen", "aten.erf.default")
    assert seen(page, ".way") == ["forward › blocks.0–3 › blocks.0"]
    page.click(".node:visible .place a")
    stays_after_reload(page, ".row.chosen", "self.mix(x).erf()")
    page.click(".row.chosen .remark a")
    stays_after_reload(page, ".card.chosen", "has no erf")
    page.go_back()
    assert is_on_screen(page.locator(".row.chosen"))


def test_a_failure_offers_its_traceback_and_its_dump(visit):
    page = visit(pages.failed_run())
    assert page.inner_text("main").startswith("Failed in Breaks")
    page.click("summary:text('Traceback')")
    stays_after_reload(page, ".failure pre", "> Breaks\nRaised in your own code")
    page.click("summary:text('The graph that went in')")
    stays_after_reload(page, "#failure-0-dump pre", "aten.slice_copy.Tensor(")
    page.click("text=Show in the timeline")
    stays_after_reload(page, "#bar-details", "Breaks · ")


def test_a_passes_bar_shows_its_diff_or_that_it_changed_nothing(visit, small_run):
    page, passes = visit(small_run), rows("passes", small_run.folder)
    for changed, words in ((True, "changed the graph"), (False, "changed nothing")):
        name = next(p["name"] for p in passes if p["changed"] == changed and p["calls"] == 1)
        page.click("#timeline >> text=Compiling")
        bar = page.locator(f".bar-pass[title='{name}']")
        bar.scroll_into_view_if_needed()
        bar.click()
        stays_after_reload(page, "#bar-details", words)
        assert name in page.inner_text("#bar-details b")
        assert bool(seen(page, "#bar-details .diff :is(ins, del)")) == changed


def test_the_graph_folds_repeats_and_labels_its_delegates(visit, stack_run):
    page = visit(stack_run)
    assert "8 delegates, 8 portable ops" in page.inner_text(".box:has-text('blocks.0–3 ×4')")
    page.click(".box.repeated")
    page.click(".box:visible:has-text('blocks.2')")
    stays_after_reload(page, ".way", "blocks.2")
    title, modules, cost = seen(page, ".box.delegate")[1].split("\n")
    assert title.startswith("XnnpackBackend #5 ") and modules == "mix"
    timed = rows("profile", stack_run.folder, "--by", "instruction")
    (call,) = {row["instruction"] for row in timed if row["module"] == "blocks.2.mix"}
    assert f"{sum(r['share'] for r in timed if r['instruction'] == call):.1%} of run" in cost
    arrows = page.locator(".drawing:not([hidden]) path")
    assert arrows.count() == 3
    assert "arrowhead" in arrows.first.evaluate("path => getComputedStyle(path).markerEnd")
    box = page.locator(".box.delegate:visible").last
    width = box.bounding_box()["width"]
    page.click("#graph >> text=Zoom in")
    assert box.bounding_box()["width"] == pytest.approx(1.25 * width, abs=1)
    page.fill("#graph input", "blocks.3 layer_norm")
    assert len(seen(page, ".matches li")) == 1
    page.fill("#graph input", "blocks.9")
    assert "No matches" in page.inner_text("#graph")


def test_filters_see_every_item_every_word_and_cut_text_but_not_across_cells(visit, stack_run):
    page = visit(stack_run)
    assert len(seen(page, "#fallbacks .card")) == 3
    for row in rows("why", stack_run.folder):
        page.fill("#fallbacks input", f"{row['op']} {row['origin'].upper()} stack.py")
        assert row["origin"] in {each.split()[0] for each in seen(page, "#fallbacks h3")}
        assert len(seen(page, "#fallbacks .card")) <= 2
    page.fill("#profile-0 input", "needle")
    (found,) = seen(page, "#profile-0 .item")
    assert "stack.py:12" in found and "needle" not in found
    page.fill("#ops input", "erf.default 4")
    assert len(seen(page, "#ops .item")) == 1
    page.fill("#ops input", "erf.default4")
    assert seen(page, "#ops .item") == [] and "No matches" in page.inner_text("#ops")


def test_the_timeline_has_a_legend_and_leaves_the_wheel_to_the_page(visit, small_run):
    page = visit(small_run)
    assert {"stage", "pass", "call", "portable op"} <= set(
        map(str.strip, seen(page, ".legend > *"))
    )
    whole = seen(page, ".tick")
    page.click("#timeline >> text=Zoom in")
    zoomed = seen(page, ".tick")
    page.hover("#bars")
    top = page.evaluate("scrollY")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function("was => bars.innerText != was", arg="\n".join(zoomed))
    closer = page.inner_html("#bars")
    page.mouse.wheel(0, -100)
    page.wait_for_function("top => scrollY < top", arg=top)
    assert whole != zoomed and page.inner_html("#bars") == closer


def test_a_devices_timeline_is_of_its_kernels_and_works_by_touch(visit):
    page = visit(ingested("vulkan/two_delegates.querypool.txt"), width=400, has_touch=True)
    assert seen(page, ".tick")[-1].endswith(" µs") and "end to end" in page.inner_text("#timeline")
    widths = [each.bounding_box()["width"] for each in page.locator(".bar-kernel").all()]
    assert sum(widths) > 300
    page.tap(".bar[title=conv2d_clamp_float]")
    assert page.inner_text("#bar-details").startswith("conv2d_clamp_float · 5.6 µs")
    page.tap("#timeline >> text=Zoom in")
    before, frame = seen(page, ".tick"), page.locator("#bars").bounding_box()
    touch = page.context.new_cdp_session(page)
    for kind, xs in (("Start", [330]), ("Move", [200]), ("Move", [40]), ("End", [])):
        points = [{"x": x, "y": frame["y"] + 30} for x in xs]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    assert seen(page, ".tick") != before


def test_every_part_works_by_keyboard(visit, stack_run):
    page = visit(stack_run)
    press = page.keyboard.press
    tab_to(page, "#fallbacks .all")
    press("Enter")
    assert len(seen(page, "#fallbacks .card")) == 7
    tab_to(page, ".box.repeated")
    for key in ("Enter", "ArrowDown", "Enter", "ArrowDown", "Enter"):
        press(key)
    assert "has no layer_norm" in seen(page, ".node")[0] and "blocks.1" in seen(page, ".way")[0]
    press("Escape")
    assert seen(page, ".way") == ["forward › blocks.0–3"]
    tab_to(page, "#size th button")
    press("Enter")
    press("Enter")
    sizes = page.locator("#size tbody >> nth=0").locator("tr:visible td:first-child")
    assert int(sizes.first.get_attribute("data-value")) == min(
        row["bytes"] for row in rows("size", stack_run.folder)
    )
    tab_to(page, "#bars")
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        press(key)
    assert page.inner_text("#bar-details b") == "to_edge_transform_and_lower"
    assert page.locator(".bar.current").bounding_box()["width"] > 1100
    tab_to(page, "#passes summary")
    press("Enter")
    assert page.wait_for_selector("#passes .diff ins").is_visible()


def test_at_400_px_nothing_sticks_out_or_hides_under_the_header(visit, stack_run):
    page = visit(stack_run, width=400)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    for link in page.locator("nav a").all()[1:]:
        link.click()
        assert is_on_screen(page.locator(f"{link.get_attribute('href')} > h2"))


def test_a_pte_a_released_run_and_one_that_lost_a_dump_all_open(visit, small_run):
    for run in (small_run.pte, DATA / "runs" / "v1" / "run"):
        assert any("Backend #1" in each for each in seen(visit(run), ".box.delegate"))
    shutil.copytree(small_run.folder, "run")
    for path in Path("run/graphs").glob("*-lowered.json"):
        path.write_text('{"nodes": [1]}')
    next(Path("run/graphs").glob("*-ToOutVarPass.txt")).unlink()
    page = visit("run")
    assert "is damaged" in page.inner_text("#graph")
    assert "is not a file in" in page.text_content("#passes")
