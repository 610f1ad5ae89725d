"""Takes the manual's screenshots: the demo's run in a real Jaeger, and its classifier's report.

Run it from the repository's root, as `python -m docs.screenshots`.
"""

import contextlib
import tempfile
from pathlib import Path

from playwright.sync_api import Page

from tests.support.runs import Saved, cli, only_run
from tests.support.servers import Jaeger, browser_page

IMAGES = Path(__file__).absolute().parent / "images"
CLASSIFY = """
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

from passlight.demo.model import Classifier

sample = (torch.randn(1, 3, 64, 64),)
exported = torch.export.export(Classifier().eval(), sample)
lowered = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(lowered.to_executorch().buffer)
forward = program.load_method("forward")
for _ in range(20):
    forward.execute(sample)
"""
"""The demo makes two programs. The report's pictures are of this one alone."""


def jaeger_picture(page: Page, jaeger: Jaeger, run: Saved) -> None:
    """The span that a fallback belongs to, opened down to that fallback's reason."""
    fallback = run.events("op.fallback")[0]
    (span,) = run.spans(span_id=fallback["span_id"])
    jaeger.spans(span["trace_id"], len(run.spans()))
    page.goto(f"{jaeger.url}/trace/{span['trace_id']}")
    page.click(f".endpoint-name:text-is('{span['name']}')")
    page.click(".AccordianLogs--header")
    page.locator(".AccordianLogs .AccordianKeyValues--header", has_text="op.fallback").first.click()
    reason = page.locator(".KeyValueTable").get_by_text(fallback["reason"]).first
    reason.wait_for()
    # Where the package is installed is of no use to a reader.
    path = page.locator(".KeyValueTable").get_by_text(fallback["model_file"]).first
    path.evaluate(
        "span => span.innerText = span.innerText.replace(/[^\"]*(?=.passlight.demo)/, '…')"
    )
    page.screenshot(path=IMAGES / "jaeger.png")


def report_pictures(page: Page) -> None:
    """The first screen, and the graph with a fallback chosen."""
    Path("classify.py").write_text(CLASSIFY)
    cli("run", "classify.py", PASSLIGHT_VERBOSE="all,numerics", PASSLIGHT_DIR="classified")
    cli("report", "classified", "-o", "report.html")
    page.goto(Path("report.html").absolute().as_uri())
    page.screenshot(path=IMAGES / "report.png")
    page.click("text=show in the graph")
    page.locator("#graph").screenshot(path=IMAGES / "report-graph.png")


def main() -> None:
    """Writes every picture in `images`."""
    IMAGES.mkdir(exist_ok=True)
    with Jaeger() as jaeger, browser_page(1280, 900) as page:
        cli("demo", PASSLIGHT_VERBOSE="all,filter=Legalize|ToOutVar|Xnnpack", **jaeger.environment)
        run = only_run()
        jaeger_picture(page, jaeger, run)
        report_pictures(page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
