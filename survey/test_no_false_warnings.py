"""Real models that are compiled and called in the right way get no warning of a mistake."""

import runpy

import pytest

from survey import models
from survey.mistakes import MISTAKES
from tests.support.models import execute
from tests.support.runs import DATA, ROOT, tracing


def minilm():
    model, inputs = models.encoder()
    execute(models.compiled(model, inputs), inputs)


def resnet_in_float():
    model, inputs = models.resnet50()
    execute(models.compiled(model, inputs), inputs)


def resnet_in_int8():
    model, inputs = models.resnet50()
    execute(models.compiled(models.int8(model, inputs), inputs), inputs)


def llama():
    runpy.run_path(str(ROOT / "benchmarks" / "workloads" / "llama.py"))


def assert_no_mistake(run):
    assert run.spans(name="serialize") and not run.events("probe.unavailable")
    assert [each["reason"] for each in run.events("warning") if each["code"] in MISTAKES] == []


@pytest.mark.parametrize("work", [minilm, resnet_in_float, resnet_in_int8, llama])
def test_a_right_script_gets_no_warning_of_a_mistake(work):
    with tracing("1") as run:
        work()
    assert_no_mistake(run)


def test_a_qat_model_gets_no_warning_and_no_filter_that_leaves_nothing_quantized():
    with tracing("1,numerics") as run:
        runpy.run_path(str(DATA / "answers" / "qat_filter.py"))
    assert_no_mistake(run)
    assert run.events("quantization.site", name="the fused weight of conv2d")
    hints = [record.get("hint", "") for record in run.records]
    assert not any("'conv2d'" in hint and "'linear'" in hint for hint in hints)
