"""The scripts in data/cases, each run unmodified under the one variable."""

import json
from collections import Counter

import pytest

from tests.support.runs import DATA, cli, only_run
from tests.support.warm import run_script

pytestmark = pytest.mark.slow

TRUTH = json.loads((DATA / "cases" / "truth.json").read_text())


@pytest.mark.parametrize("name", TRUTH)
def test_case_gives_its_known_answers(name):
    truth, path = TRUTH[name], DATA / "cases" / f"{name}.py"
    done = run_script(path, PASSLIGHT_VERBOSE="1")
    run = only_run()

    assert done.returncode == truth["exit_code"], done.stderr
    assert len({record["trace_id"] for record in run.records}) == 1
    assert not run.events("probe.unavailable")
    if truth["undelegated"] is not None:
        assert Counter(r["op"] for r in run.events("op.fallback")) == truth["undelegated"]
    if truth["error_type"]:
        record = run.one("failure")
        assert record["exception.type"] == truth["error_type"]
        assert record["failed_in"] == truth["failed_in"]
        assert record.get("op") == truth["culprit_op"]
        assert done.stderr.count(f"passlight: failed in {truth['failed_in']}") == 1
        assert "wrappers.py" not in done.stderr
        failed = run.spans(status="error")
        assert all(each["status"] == "error" for span in failed for each in run.ancestors(span))
        assert truth["failed_in"] in {span["name"] for span in failed}
    else:
        record = run.events("op.fallback", op=truth["culprit_op"])[0]
        assert not run.events("failure") and not run.spans(status="error")
    assert record.get("model_line") == truth["culprit_line"]
    assert record.get("model_file", str(path)) == str(path)
    for words in (f"{record['reason']} {record.get('hint')}", cli("why").stdout):
        assert any(keyword in words.lower() for keyword in truth["cause_keywords"])
