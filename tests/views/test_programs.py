"""Runs that have several programs: which one is which, `--program`, and the latest compile."""

import contextlib
import json
import os
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import torch
from torch import nn

import passlight
from tests.support import models
from tests.support.collectors import wait_for
from tests.support.models import ROWS
from tests.support.runs import Saved, cli, refusal, rows, tracing
from tests.support.servers import Jaeger


class Net(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.head, self.finish = nn.Linear(8, 4), finish

    def forward(self, x):
        return self.finish(self.head(x))


class Other(Net):
    pass


def branches_on_data(x):
    return x if x.sum() > 0 else -x


@pytest.fixture(scope="module")
def mended(tmp_path_factory):
    """`Net` fails to export, then has a fallback, and then has none. `Other` keeps its own."""
    folder = tmp_path_factory.mktemp("mended")
    with contextlib.chdir(folder), tracing() as run:
        with pytest.raises(Exception, match="data-dependent"):
            models.exported(Net(branches_on_data), ROWS)
        Path("net.pte").write_bytes(models.compiled(Net(torch.erf), ROWS))
        models.execute("net.pte", ROWS)
        os.makedirs("a/b/c")
        models.lowered(Other(torch.sinh), ROWS).to_executorch().save("a/b/c/other.pte")
        with open("net.pte", "wb") as file:
            file.write(models.compiled(Net(torch.relu), ROWS))
        models.execute("net.pte", ROWS, times=2)
    run.home = folder
    return run


def test_each_program_has_its_class_and_its_file(mended):
    written = [(r["program"], r["file.path"]) for r in mended.events("program.written")]
    files = [str(mended.home / name) for name in ("net.pte", "a/b/c/other.pte", "net.pte")]
    assert written == list(enumerate(files, 1))
    assert [span["model"] for span in mended.spans(name="to_executorch")] == ["Net", "Other", "Net"]
    (listed,) = rows("runs", mended.folder.parent)
    assert (listed["models"], listed["files"]) == (["Net", "Other"], ["net.pte", "other.pte"])
    assert "Net, Other" in cli("runs", mended.folder.parent).stdout


def test_why_leads_with_the_latest_compile_and_says_what_it_leaves_out(mended):
    latest = cli("why", mended.folder)
    assert "sinh" in latest.stdout and "erf" not in latest.stdout and "failed" not in latest.stdout
    assert "Left out: program 1 and 1 earlier problem (--program all)" in latest.stderr
    whole = cli("why", mended.folder, "--program", "all").stdout
    assert "erf" in whole and "failed in export" in whole


def test_a_program_is_picked_by_its_number_or_its_file(mended):
    def fallbacks(which):
        return [row["origin"] for row in rows("why", mended.folder, "--program", which)]

    assert (fallbacks(1), fallbacks("other.pte"), fallbacks("net.pte")) == (["erf"], ["sinh"], [])
    calls = [rows("profile", mended.folder, "--program", n, "--by", "shape") for n in (1, 3)]
    assert [[row["calls"] for row in table] for table in calls] == [[1], [2]]
    assert "1 (Net, net.pte), 2 (Other, other.pte)" in refusal("why", mended.folder, "--program", 4)


@pytest.mark.parametrize(
    "command", ["ops", "passes", "graph", "memory", "numerics", "annotate", "size", "report"]
)
def test_each_command_that_reads_a_run_takes_a_program(mended, command):
    assert "erf" not in cli(command, mended.folder, "--program", 3).stdout.replace("perf", "")
    assert "there is no program 9" in refusal(command, mended.folder, "--program", 9)


def test_a_gate_covers_every_program_unless_it_is_told_one(mended):
    cli("check", mended.folder, status=1)
    cli("check", mended.folder, "--program", 3, "--max-fallbacks", 0)
    cli("check", mended.folder, "--program", "latest", "--max-fallbacks", 0, status=1)
    cli("check", mended.folder, "--program", "latest", "--max-fallbacks", 1)


def test_a_warning_that_still_holds_is_in_the_latest_compile_too():
    with passlight.trace() as run:
        assert "yet" in run.why() and "stopped" not in run.why()
        for _ in range(2):
            program = torch.export.export(Net(nn.Dropout()).train(), ROWS)
            models.to_edge_transform_and_lower(program).to_executorch()
        assert "training mode" in run.why() and "Left out: program 1 " in run.why()
        assert "still going" not in run.why()
        live = cli("profile", run.folder).stdout
        assert "yet" in live and "stopped" not in live


def test_a_script_that_only_runs_a_program_counts_as_traced(mended):
    with tracing(PASSLIGHT_DIR=mended.folder.parent.parent / "served") as served:
        models.execute(str(mended.home / "a/b/c/other.pte"), ROWS)
    statuses = {row["check"]: row["status"] for row in rows("check", served.folder)}
    assert statuses["failure"] == "passed"
    assert rows("profile", served.folder, "--program", "other.pte")


@pytest.mark.slow
def test_jaeger_finds_the_run_by_its_model_file_and_revision(mended):
    root = Saved(mended.folder).spans(kind="run")[0]
    revision = {"OTEL_RESOURCE_ATTRIBUTES": f"vcs.ref.head.revision={'a' * 40}"}
    with Jaeger() as jaeger:
        cli("send", mended.folder, **jaeger.environment, **revision)
        jaeger.spans(root["trace_id"], len(mended.spans()))

        def search(tag, value):
            query = urlencode({"service": "passlight", "tags": json.dumps({tag: value})})
            return [
                one["traceID"]
                for one in json.load(urlopen(f"{jaeger.url}/api/traces?{query}"))["data"]
            ]

        tags = [("passlight.model", "Net"), ("passlight.model", "Other"), ("file.name", "net.pte")]
        for tag in [*tags, ("vcs.ref.head.revision", "a" * 40)]:
            assert wait_for(lambda tag=tag: search(*tag)) == [root["trace_id"]]
        assert search("passlight.model", "Unknown") == []
