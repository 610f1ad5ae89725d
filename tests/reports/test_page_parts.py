"""The report's parts below the overview, in Chromium: timeline, source, size, graph and passes."""

import re

import pytest
import torch  # noqa: F401 (--without-torch leaves out a file that imports it)

from tests.reports import built, pages
from tests.reports.pages import seen
from tests.support.runs import DATA, cli, rows

browser, report_of, visit, stack_run = pages.browser, pages.report_of, pages.visit, pages.stack_run
pytestmark = pytest.mark.slow
VULKAN = DATA / "vulkan"


def test_the_timeline_says_for_how_many_calls_it_draws_ops(visit):
    dump = VULKAN / "two_delegates.etdump"
    page = visit(cli("ingest", dump).stdout.strip())
    assert "Ops are drawn for only 3 of these 5 calls" in page.inner_text("#timeline")
    page = visit(cli("ingest", dump, PASSLIGHT_RUNTIME_SPANS="all").stdout.strip())
    assert "Ops are drawn for only" not in page.inner_text("#timeline")


def test_no_figure_of_the_timeline_is_clipped_at_any_width(visit):
    page = visit(built.crowded_run())
    labels = set()
    for width in range(220, 460, 20):
        page.set_viewport_size({"width": width, "height": 800})
        page.click("#timeline >> text=Everything")
        overhangs = page.locator(".tick, .many span").evaluate_all(
            """figures => figures.map(figure => figure.getBoundingClientRect().right
                - figure.parentElement.getBoundingClientRect().right)"""
        )
        assert max(overhangs) <= 0
        labels.add(page.inner_text(".bar-pass.many"))
    assert labels == {"", "384 short ones"}


def test_the_source_is_filtered_by_file_and_line(visit, stack_run):
    page = visit(stack_run)
    for wanted, function in (("stack.py:12", "Block.forward"), ("stack.py:22", "Stack.forward")):
        page.fill("#source input", wanted)
        assert [title.split()[0] for title in seen(page, "#source h3")] == [function]
    page.fill("#source input", "stack.py:337")
    assert "No matches" in page.inner_text("#source")


def test_size_has_its_total_and_a_label_on_every_row(visit):
    pte = VULKAN / "two_delegates.pte"
    page = visit(pte)
    assert seen(page, "#size > p")[0].startswith(f"{pte.stat().st_size / 1024:.1f} KiB: ")
    page.click("#size-by-module summary")
    page.click("#size-by-delegate summary")
    assert seen(page, "#size-by-module tbody tr")[0].endswith("weight\t(root, or unknown)")
    assert any("(outside delegates)" in row for row in seen(page, "#size-by-delegate tbody tr"))
    for row in seen(page, "#size tbody tr"):
        assert re.search("[a-z]", row.partition("%")[2])


def test_at_400_px_a_nodes_details_begin_at_their_top(visit, stack_run):
    page = visit(stack_run, width=400)
    page.set_viewport_size({"width": 400, "height": 320})
    details = page.locator(".viewer aside")
    for box in page.locator(".box.fallback:visible").all()[:2]:
        box.click()
        assert details.evaluate("details => details.scrollTop") == 0
        assert details.evaluate("details => (details.scrollTop = 999, details.scrollTop)") > 0


def test_a_double_click_on_a_module_only_opens_it(visit, stack_run):
    page = visit(stack_run)
    page.click(".box.repeated")
    module = page.locator(".box.module:visible").first
    target = module.get_attribute("href")
    steps = page.evaluate("history.length")
    module.dblclick()
    assert page.url.endswith(target) and page.evaluate("history.length") == steps + 1
    assert seen(page, ".node") == []
    # A box does lie under the pointer now, and a click of its own chooses it.
    page.mouse.down()
    page.mouse.up()
    assert len(seen(page, ".node")) == 1


def test_a_failed_pass_is_first_and_is_not_like_one_that_changed_nothing(visit):
    idle = [built.span(f"Idle{n}", "pass", changed=False, duration_ns=9000) for n in range(9)]
    run = built.write_run("run", *idle, built.span("Breaks", "pass", status="error"))
    page = visit(run)
    failed, *others = seen(page, "#passes tbody tr")
    assert failed.startswith("Breaks") and "failed" in failed
    assert others and not any("failed" in row for row in others)
    assert [row["name"] for row in rows("passes", run) if row["outcome"]] == ["Breaks"]
