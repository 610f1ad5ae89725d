"""A run says how its script ended and what it warned of, and no more than is so."""

import sys
from pathlib import Path

import pytest
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower

from tests.support import models
from tests.support.runs import cli, command, only_run, rows, script, tracing


def test_a_script_that_imports_pytest_and_raises_has_failed():
    script("import passlight, pytest; passlight.event('x'); 1 / 0")
    assert [row["state"] for row in rows("runs")] == ["failed"]


@pytest.mark.slow
def test_an_exception_that_pytest_caught_does_not_end_the_run():
    Path("test_it.py").write_text("import passlight\ndef test(): passlight.event('x'); 1 / 0")
    done = command(sys.executable, "-m", "pytest", "test_it.py", PASSLIGHT_VERBOSE="1")
    assert "1 failed" in done.stdout
    assert only_run().one("span.end", kind="run")["status"] == "ok"


def test_each_method_keeps_its_own_warning():
    model = models.Calls(lambda m, x: x.sin())
    with tracing() as run:
        methods = {name: models.exported(model, models.ROWS) for name in ("encode", "decode")}
        to_edge_transform_and_lower(methods).to_executorch()
    warned = [row["method"] for row in rows("why", run.folder) if row["code"] == "no_partitioner"]
    assert sorted(warned) == ["decode", "encode"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "words"), [(KeyboardInterrupt, "was interrupted"), (Exception, "failed")]
)
def test_a_to_executorch_that_broke_is_not_said_to_be_uncalled(error, words):
    def breaks(graph_module):
        raise error

    with pytest.raises(error), tracing("1,numerics") as run:
        lowered = models.lowered(models.Calls(lambda m, x: x.relu()), models.ROWS)
        lowered.to_executorch(ExecutorchBackendConfig(passes=[breaks]))
    assert f"to_executorch {words}" in cli("numerics", run.folder).stdout
    for name in ("size", "memory"):
        done = cli(name, run.folder)
        assert "stopped in" in done.stdout + done.stderr
    cli("check", run.folder, status=1)
