"""The script never waits for us, and what time we do take is no stage's."""

import os
import time
from pathlib import Path

import pytest

from passlight.observers.program.memory_plans import MemoryPlans
from passlight.store.runs import Run
from passlight.views.stage_times import time_by_stage
from tests.support import models
from tests.support.runs import only_run, tracing, write_script
from tests.support.warm import run_script

SORTS = """
import os, pathlib, sys, time, torch
from executorch.exir import to_edge

class Sorts(torch.nn.Module):
    def forward(self, x):
        return x.sort().values

to_edge(torch.export.export(Sorts(), (torch.ones(4),))).to_executorch()
pathlib.Path("compiled").touch()
while not list(pathlib.Path().glob(sys.argv[1])):
    time.sleep(0.05)
assert not any("pybindings" in name for name in sys.modules)
"""


def test_a_slow_observer_is_not_counted_in_a_stage(monkeypatch):
    monkeypatch.setattr(MemoryPlans, "after", lambda _, s: s.name == "serialize" and time.sleep(1))
    with tracing("1") as run:
        models.compiled(models.Calls(lambda m, x: x + x), models.ROWS, [])
    (serialize,), (outer,) = run.spans(name="serialize"), run.spans(name="to_executorch")
    assert 1e9 <= serialize["own_ns"] <= outer["own_ns"] <= outer["duration_ns"]
    assert time_by_stage(Run(run.folder))["serialize"] <= serialize["duration_ns"] - 1e9


@pytest.mark.slow
def test_the_runtime_is_asked_in_the_background_and_a_late_answer_still_counts():
    """The other process is held up until the script has compiled, so waiting would never end."""
    Path("held").mkdir()
    Path("held/sitecustomize.py").write_text(
        "import os, time\nwhile not os.path.exists('compiled'): time.sleep(0.05)\n"
    )
    path = os.pathsep.join(filter(None, [str(Path("held").absolute()), os.getenv("PYTHONPATH")]))
    variables = {"XDG_CACHE_HOME": Path("cache").absolute(), "PYTHONPATH": path}
    done = run_script(write_script(SORTS), "cache/*/*.json", PASSLIGHT_VERBOSE="1", **variables)
    assert done.returncode == 0, done.stderr
    assert (
        only_run().one("warning", code="missing_kernel")["model_code"] == "return x.sort().values"
    )


@pytest.mark.slow
def test_without_a_cache_the_answer_goes_to_the_run():
    Path("cache").touch()
    variables = {"XDG_CACHE_HOME": Path("cache").absolute(), "PASSLIGHT_VERBOSE": "1"}
    run_script(write_script(SORTS), "passlight-runs/*/runtime-*.json", **variables)
    assert only_run().one("warning", code="missing_kernel")["method"] == "forward"
