"""The scripts in data/wrong_output, each run unmodified."""

import json

import pytest

from tests.support.runs import DATA, cli, only_run
from tests.support.warm import run_script

pytestmark = pytest.mark.slow

CASES = DATA / "wrong_output"
TRUTH = json.loads((CASES / "truth.json").read_text())


@pytest.mark.parametrize("name", TRUTH)
def test_case_gives_its_root_cause_once(name):
    truth, done = TRUTH[name], run_script(CASES / f"{name}.py", PASSLIGHT_VERBOSE="1,numerics")
    assert done.returncode == 0, done.stderr
    found = only_run().one("mismatch")
    assert found["source"] in truth["source"]
    assert truth.get("op", "") in found.get("op", "") and found.get("pass") == truth.get("pass")
    assert found.get("model_line") in truth.get("lines", [None])
    words = f"{found['reason']} {found.get('hint')}"
    assert any(keyword in words for keyword in truth.get("keywords", [""]))
    assert cli("why").stdout.startswith("wrong numbers") and "  wrong  " in done.stderr
    assert not only_run().events("warning", code="uncounted_executions")
