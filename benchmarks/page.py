"""How long a report takes to become usable in Chromium."""

import tempfile
import time
from pathlib import Path

from benchmarks.measure import PASSLIGHT, run
from tests.support.servers import browser_page

_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def seconds_until_usable(folder: Path, rounds: int = 5) -> list[float]:
    """For each round, from opening the run's report in a new tab until it has answered a search.

    That is until every script has run, a word was typed into the last filter of the page, and the
    result is painted. Starting the browser and writing the report are not counted.
    """
    with tempfile.TemporaryDirectory() as scratch, browser_page() as first_tab:
        report, browser = Path(scratch, "report.html"), first_tab.context.browser
        assert browser is not None
        run(PASSLIGHT, "report", folder, "-o", report)
        times = []
        for _ in range(rounds):
            page = browser.new_page(viewport=first_tab.viewport_size)
            began = time.perf_counter()
            page.goto(report.as_uri())
            tools = page.locator(".list .tools:visible").last
            tools.locator("input").fill("aten")
            tools.get_by_text("match").wait_for()
            page.evaluate(_PAINTED)
            times.append(time.perf_counter() - began)
            page.close()
        return times
