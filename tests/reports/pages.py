"""A browser for the report's tests, and the runs that they look at."""

import runpy
from pathlib import Path

import pytest
from executorch.exir.pass_base import ExportPass

import passlight
from passlight.cli.sharing import report
from tests.support import models
from tests.support.runs import tracing
from tests.support.servers import browser_page

HOSTILE = "'></script></pre><img src=x onerror=alert(1)>|\x1b[2J"
STACK = f"""
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.norm, self.mix = nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8)

    def forward(self, x):
        x = self.norm(self.dense(x))
        return self.mix(x).erf()  # </code><script>alert(2)</script>, and then a needle

class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.add_module({HOSTILE!r}, nn.LayerNorm(8))

    def forward(self, x):
        x = self.blocks(x)
        x = x.cumsum(0).atan().tan().sinh().cosh()
        return getattr(self, {HOSTILE!r})(x)
"""


@pytest.fixture(scope="module")
def stack_run(tmp_path_factory):
    """Four like blocks and many kinds of fallback, with markup wherever a user's text goes."""
    folder = tmp_path_factory.mktemp("stack")
    (source := folder / "<b>stack.py").write_text(STACK)
    with tracing("all", PASSLIGHT_DIR=folder) as run, passlight.span(HOSTILE):
        program = models.compiled(runpy.run_path(str(source))["Stack"](), models.ROWS)
        models.execute(program, models.ROWS, times=3)
    return run


class Breaks(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        raise KeyError(HOSTILE)


def failed_run(words="all"):
    with tracing(words) as run, pytest.raises(Exception, match="Breaks"):
        models.lowered(models.Thinner(), models.IMAGE, transform_passes=[Breaks()])
    return run


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright is open, no other test could run asyncio."""
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    """Gives the URL of a run's report, which is written once."""
    folder, urls = tmp_path_factory.mktemp("pages"), {}

    def url(run):
        path = Path(getattr(run, "folder", run)).absolute()
        if path not in urls:
            report.callback(path, page := folder / f"{len(urls)}.html")
            urls[path] = page.as_uri()
        return urls[path]

    return url


@pytest.fixture
def visit(browser, report_of):
    """Opens a run's report. A page that logs, raises, alerts or fetches anything fails its test."""
    trouble, pages = [], []

    def opened(run, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        pages.append(page)
        page.set_default_timeout(10_000)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda sent: sent.url.startswith("file:") or trouble.append(sent))
        page.goto(report_of(run))
        return page

    yield opened
    for page in pages:
        page.close()
    assert trouble == []


def seen(page, selector):
    """The text of each of these elements that is not folded away."""
    return page.locator(f"{selector} >> visible=true").all_inner_texts()


def is_on_screen(element):
    """Whether its top left corner is in the window, with nothing on top of it."""
    return element.evaluate(
        """element => {
            const { left, top } = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(left + 6, top + 6));
        }"""
    )


def tab_to(page, selector):
    """Presses Tab until such an element has the focus."""
    for _ in range(120):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab never reaches {selector}")
