"""Every `sh` and `python` block of the manual runs. A `bash` block installs or needs Docker."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from docs import generate
from tests.support.collectors import Collector
from tests.support.runs import DATA, ROOT, command, program

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.slow
def test_the_commands_run_in_the_order_of_the_pages():
    program("jq")
    shutil.copy(ROOT / "examples" / "export_my_model.py", ".")
    shutil.copy(DATA / "vulkan" / "two_delegates.querypool.txt", "logcat.txt")
    shutil.copy(DATA / "onednn" / "verbose_all.txt", "onednn.log")
    with Collector() as collector:
        endpoint = collector.environment["OTEL_EXPORTER_OTLP_ENDPOINT"]
        for block in (block for page in PAGES for block in blocks(page, "sh")):
            done = command(
                "bash", "-euo", "pipefail", "-c", block.replace("http://localhost:4318", endpoint)
            )
            assert done.returncode == 0, f"{block}\n{done.stderr}"
    assert collector.spans


@pytest.mark.slow
def test_the_python_examples_run():
    source = "\n".join(block for page in PAGES for block in blocks(page, "python"))
    Path("examples.py").write_text(source)
    done = command(sys.executable, "examples.py")
    assert done.returncode == 0, done.stderr
    assert "fuse_sines: invalid_shape" in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    assert generate.filled(page.read_text()) == page.read_text(), "run: python -m docs.generate"
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
