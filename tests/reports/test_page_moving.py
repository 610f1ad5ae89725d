"""Moving about the report without losing one's place, in Chromium, and in Firefox in brief."""

import pytest
import torch  # noqa: F401 (--without-torch leaves out a file that imports it)

from tests.reports import built, pages
from tests.reports.pages import is_on_screen, seen
from tests.support import firefox

browser, report_of, visit, stack_run = pages.browser, pages.report_of, pages.visit, pages.stack_run
pytestmark = pytest.mark.slow


def move(page, steps):
    """Goes back or forward in the history, and waits until the page has followed."""
    page.evaluate(
        """steps => new Promise(done => {
            addEventListener("popstate", () => done(), { once: true });
            history.go(steps);
        })""",
        steps,
    )


def has_focus(element):
    return element.evaluate("element => element === document.activeElement")


def test_back_returns_to_the_link_and_folds_what_it_unfolded(visit, stack_run):
    page = visit(stack_run)
    page.fill("#passes input >> nth=0", "ToOutVarPass")
    link = page.locator("#passes td a:visible").first
    link.focus()
    before = link.bounding_box()
    page.keyboard.press("Enter")
    assert len(seen(page, "#passes .change")) == 1
    move(page, -1)
    assert seen(page, "#passes .change") == []
    assert link.bounding_box() == pytest.approx(before, abs=1) and has_focus(link)
    move(page, 1)
    assert is_on_screen(page.locator("#passes .change:visible"))


def test_back_closes_the_first_module_that_was_opened(visit, stack_run):
    page = visit(stack_run)
    page.click(".box.repeated")
    assert seen(page, ".way") == ["forward › blocks.0–3"]
    move(page, -1)
    assert seen(page, ".way") == ["forward"] and has_focus(page.locator(".box.repeated"))


def test_zoom_keeps_the_chosen_node_in_view(visit, stack_run):
    page = visit(stack_run)
    page.fill("#graph input", "sinh")
    page.keyboard.press("Enter")
    for button in ["Zoom in"] * 4 + ["Zoom out"] * 3:
        page.click(f"#graph >> text={button}")
        assert is_on_screen(page.locator(".box.chosen"))


def test_a_reload_keeps_the_filter_and_the_sort(visit, stack_run):
    page = visit(stack_run)
    page.fill("#ops input", "aten.c")
    unsorted = seen(page, "#ops td:first-child")
    for _ in range(2):
        page.click("#ops th >> nth=0")
    rows = seen(page, "#ops td:first-child")
    page.reload()
    assert seen(page, "#ops td:first-child") == rows != unsorted
    assert page.input_value("#ops input") == "aten.c" and is_on_screen(page.locator("#ops input"))


def test_the_timelines_keys_zoom_out_as_well_as_in(visit):
    page = visit(built.crowded_run())
    page.focus("#bars")
    for key in ("ArrowDown", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    assert page.inner_text(".bar.current") == "Short1" and "Slow" not in seen(page, ".bar")
    page.keyboard.press("ArrowUp")
    assert "Slow" in seen(page, ".bar")
    whole = seen(page, ".tick")
    page.keyboard.press("+")
    assert seen(page, ".tick") != whole
    page.keyboard.press("-")
    assert seen(page, ".tick") == whole


def test_the_main_paths_work_in_firefox(report_of, stack_run, tmp_path_factory):
    with firefox.started(tmp_path_factory.mktemp("profile")) as page:
        page.send("Navigate", url=report_of(stack_run))
        page.click(".box.repeated")
        assert page.seen(".way") == ["forward › blocks.0–3"]
        page.send("Back")
        assert page.seen(".way") == ["forward"] and page.is_on_screen(".box.repeated:focus")

        page.type("#fallbacks input", "aten.sinh")
        page.click("#fallbacks .card:not([hidden]) a[href^='#node']")
        for _ in range(4):
            page.click("#graph [data-zoom='1.25']")
        assert "sinh" in page.seen(".box.chosen")[0] and page.is_on_screen(".box.chosen")

        page.type("#ops input", "aten.c")
        page.click("#ops th button")
        rows = page.seen("#ops td:first-child")
        page.send("Refresh")
        assert page.seen("#ops td:first-child") == rows and page.is_on_screen("#ops input")

        page.send("Navigate", url=report_of(built.crowded_run()))
        page.type("#bars", firefox.DOWN + firefox.DOWN + firefox.RIGHT)
        assert page.seen(".bar.current") == ["Short1"]
        page.type("#bars", firefox.UP)
        assert "Slow" in page.seen(".bar")

        page.send("Navigate", url=report_of(built.cured_run()))
        page.click(".copy")
        page.send("SetTimeouts", implicit=10_000)
        page.send("FindElement", using="xpath", value="//button[text()='Copied']")
