"""The scripts in data/answers, on which an answer is easy to get wrong."""

import pytest

from tests.support.runs import DATA, cli, only_run, write_script
from tests.support.warm import run_script

pytestmark = pytest.mark.slow


def fallbacks_of(name):
    done = run_script(DATA / "answers" / f"{name}.py", PASSLIGHT_VERBOSE="1")
    assert done.returncode == 0, done.stderr
    return only_run().events("op.fallback")


def test_an_op_in_a_helper_has_its_own_line_and_its_caller():
    cumsum, erf = fallbacks_of("helper_line")
    assert (cumsum["model_line"], erf["model_line"]) == (9, 10) and "line_from" not in erf
    frames = [frame.rpartition("/")[2] for frame in erf["model_stack"]]
    assert frames == ["helper_line.py:13 in forward", "helper_line.py:10 in squash"]


def test_the_partitioner_that_came_closest_decides():
    (mean,) = fallbacks_of("two_partitioners")
    assert mean["cause"] == "constraint" and "rank 3" in mean["reason"]
    assert [verdict["cause"] for verdict in mean["verdicts"]] == ["excluded", "constraint"]
    assert "config_precisions" not in cli("why").stdout


def test_no_condition_is_misread():
    reasons = {each["model_line"]: each["reason"] for each in fallbacks_of("misread_conditions")}
    assert reasons[9].startswith("Only dim-order preserving") and "[0, 2, 3, 1]" in reasons[9]
    assert "length is dynamic" in reasons[10] and "length is dynamic" in reasons[11]
    assert "100 is cast" in reasons[12]
    assert not any("must" in reason or "dtype" in reason for reason in reasons.values())


def test_work_on_constants_is_named_and_the_hint_folds_it():
    found = fallbacks_of("constant_work")
    assert len(found) == 70 and all(each["constant"] for each in found)
    (hint,) = {each["hint"] for each in found}
    code, _, module = hint.partition(": ")[2].rstrip(".").partition(", from ")
    source = (DATA / "answers" / "constant_work.py").read_text()
    folding = f"\nfrom {module} import constant_prop_pass\n{code}\nto_edge_"
    script = write_script(source.replace("\nto_edge_", folding))
    run_script(script, PASSLIGHT_VERBOSE="1", PASSLIGHT_DIR="folded")
    assert only_run("folded").one("ops.counted", stage="final")["counts"] == {}
